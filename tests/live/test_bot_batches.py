"""The service's decisions, and when it makes them, with no clock and no socket."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sparring.agents.agent import Agent
from sparring.core.vec_env import EXTERNAL
from sparring.games.towerfall import state as s
from sparring.games.towerfall.remote import Remote
from sparring.live.bots import batches
from sparring.live.bots.batches import Batches
from sparring.live.bots.latencies import MINUTES, Latencies
from sparring.live.bots.pacer import Pacer
from sparring.live.bots.party import RoomBot
from sparring.live.interface import load_wire
from sparring.live.towerfall.bots.lookout import GRACE_SECONDS, Lookout
from sparring.live.towerfall.mirror import Player

WIRE = load_wire("towerfall")


def party_of(number, bots, people):
    party = Lookout((800, 600), lambda *_: None)
    party.cells = {(25, column) for column in range(10 + number % 3)}
    party.layout = party.to_map("live", (800, 600))
    for key, agent in bots.items():
        party.bots.append(RoomBot(key, "CODE", agent, SimpleNamespace(id=key, connected=True)))
    rng = np.random.default_rng(number)
    for key in (*people, *bots):
        motion = tuple(rng.uniform(0, 400, 4))
        party.players[key] = Player(0, motion, key, False, None, 0, 4)
    party.newest = party._offset = 0
    return party


def memory_alone(party, policy, memory):
    """After one more decision, by the plain way: one room in a batch of its own."""
    remote, memory = Remote(1, len(party.ids), 0), tuple(part.clone() for part in memory)
    remote.begin(0, party.layout)
    party.write(party.ids, 0, *(tensor[0].numpy() for tensor in remote.snapshot[:2]))
    policy.assess(remote.observe().named(), torch.tensor([False]), memory)
    return memory


def test_a_room_remembers_the_same_in_any_company(model, monkeypatch):
    monkeypatch.setattr(batches, "PLAYERS_IN_A_BATCH", 9)
    neural, chaser = Agent("neural", EXTERNAL, model), Agent("chaser", 1)
    lineups = [{"a": neural}, {"a": chaser, "b": neural}, {"a": chaser}]
    parties = [party_of(n, lineups[n % 3], "xy"[: 1 + n // 7]) for n in range(12)]
    decider = Batches(WIRE, seed=0)
    for some in (parties, parties[::-2], parties[3:]):
        assert all(party.take_seats() for party in some)
        users = [party for party in some if party.states]
        expected = [memory_alone(party, model, party.states[model]) for party in users]
        moves = decider.decide(some, 0)
        assert all([move[0] for move in moves[party]] == party.bots for party in some)
        torch.testing.assert_close([party.states[model] for party in users], expected)
    since_shot = parties[5].bots[0].private_F[s.SINCE_SHOT]  # of a chaser, which has not released
    assert since_shot == pytest.approx(s.RESPAWN_SECONDS + 3 * s.DECISION_SECONDS)


def test_memory_follows_a_player_to_its_new_seat(model):
    party = party_of(0, {"a": Agent("neural", EXTERNAL, model)}, "xy")
    party.take_seats()
    Batches(WIRE, seed=0).decide([party], 0)
    before, players = party.states[model], party.players
    players["z"] = players.pop("x")
    party.take_seats()
    assert party.ids == ["a", "y", "z"]
    for old, new in zip(before, party.states[model], strict=True):
        assert old[2].any() and torch.equal(new[:2], old[[0, 2]]) and not new[2].any()


@pytest.mark.parametrize(("people", "seats"), [(0, 1), (40, s.MAX_PLAYERS)])
def test_a_bot_decides_alone_and_in_a_crowd(model, people, seats):
    party = party_of(0, {"a": Agent("neural", EXTERNAL, model)}, map(str, range(people)))
    party.take_seats()
    ((_, _, events),) = Batches(WIRE, seed=0).decide([party], 0)[party]
    assert (party.ids[0], len(party.ids)) == ("a", seats) and np.isfinite(events).all()


def state(stamp, players="a", full=False, speed=1):
    llut = datetime.fromtimestamp(1_600_000_000 + stamp, UTC).isoformat()
    fields = {"objectType": "player", "llut": llut, "dead": False, "jc": 0, "ac": 4}
    objects = dict.fromkeys(players, fields | dict.fromkeys(("x", "y", "dx", "dy"), 0))
    payload = {"fullUpdate": full, "objectStates": objects}
    payload["trainingInfo"] = {"tickMultiplier": speed}
    return json.dumps({"type": "GameState", "payload": payload}, separators=(",", ":"))


@pytest.mark.parametrize("speed", [0.25, 1, 4])
def test_a_room_decides_every_fourth_tick_of_its_own_clock(speed):
    pacer, decided = Pacer(WIRE, seed=0), []
    party = Lookout((800, 600), pacer.on_state)
    party.bots.append(
        RoomBot("a", "CODE", Agent("chaser", 1), SimpleNamespace(id="a", connected=True))
    )
    pacer.add(party)
    for tick in (*range(10), *range(21, 29)):
        now = 0.02 * tick / speed
        party.read(state(0.02 * tick + 0.01, full=not tick, speed=speed), now)
        assert party.age(now + 0.005) == pytest.approx(0.005, abs=1e-4)
        decided += [tick] * len(pacer.take_turns(now))
    assert (decided, pacer.missed) == ([0, 4, 8, 21, 24, 28], 2)
    assert not pacer.take_turns(now + 0.07) and pacer.take_turns(now + 0.09)  # as when all are dead


def test_silence_after_a_rejoin_means_that_nobody_watches():
    lookout = Lookout((800, 600), lambda *_: None)
    watchers = '{"type":"Spectators","payload":{"spectators":["eye"]}}'
    lookout.read(state(0, "ax", full=True), 0)
    assert not lookout.should_ask("a", 0)
    lookout.read(state(1, "a", full=True), 1)  # x has left
    assert lookout.should_ask("a", 1)
    assert lookout.deserted(50) is None  # a server that has not answered may only be slow
    for text in (watchers, state(50, "a", full=True)):
        lookout.read(text, 50)
    assert not lookout.should_ask("a", 60) and lookout.deserted(60) is None
    lookout.read(state(60, "a", full=True), 60)  # the spectator has left
    assert lookout.should_ask("a", 60)
    lookout.read(state(61, "a", full=True), 61)
    assert [lookout.deserted(60 + GRACE_SECONDS + t) for t in (-0.1, 0.1)] == [None, "deserted"]


def test_percentiles_round_up_and_forget():
    latencies = Latencies()
    for ms in range(100):
        latencies.add((ms + 0.05) / 1000, now=30)
    expected = {"count": 100, "p50": 49.1, "p90": 89.1, "p99": 98.1, "max": 99.0}
    assert latencies.summary(now=60) == pytest.approx(expected, abs=0.11)
    latencies.add(7.0, now=60)
    assert latencies.summary(60 * MINUTES) == dict.fromkeys(expected, 7000) | {"count": 1}
    assert latencies.summary(1e6) == dict.fromkeys(expected) | {"count": 0}
