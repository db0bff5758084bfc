import importlib
import math
import random
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import sparring
from sparring.agents.agent import load_agent
from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.evaluation.matches import play_matches
from sparring.games.controls import Hands
from sparring.games.registry import load_game
from sparring.games.tankroyale import events
from sparring.games.tankroyale.arena import Arena, Player
from sparring.games.tankroyale.bot import controls, senses
from sparring.games.tankroyale.bot.terms import STATE
from sparring.games.tankroyale.remote import Crew
from sparring.games.tankroyale.scripted import EXPERT, LEVELS
from sparring.games.tankroyale.state import Setup
from sparring.live.tankroyale.export.files import bot_files
from sparring.model.delay import Delayed
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.registry import new_policy

GAME = load_game("tankroyale")


def factory(seats=2):
    environment = replace(GAME.default_environment(), max_ships=seats)
    return EnvFactory(GAME, environment, GAME.maps(environment, 0, True))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Imports a module of an exported bot."""
    root, policy = tmp_path_factory.mktemp("bots"), new_policy("mlp", GAME.spec, ModelConfig(16, 1))
    for path, content in bot_files(policy, "Bot").items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_bytes(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root / "Bot")
        yield importlib.import_module
    for path in root.glob("Bot/*.py"):
        sys.modules.pop(path.stem, None)


def test_an_exported_level_keeps_its_delay():
    policy, prompt, late = new_policy("mlp", GAME.spec, ModelConfig(16, 1)), {}, {}
    for actor, network in ((policy, prompt), (Delayed(policy, 2), late)):
        exec(bot_files(actor, "Bot")["Bot/network.py"], network)
    seen = [{"token": [1.0], "private": [n] * len(GAME.spec.private_features)} for n in range(5)]
    for _ in range(2):
        assert [*map(late["logits"], seen)] == [prompt["logits"](seen[n]) for n in (0, 0, 0, 1, 2)]
        late["forget"]()


def test_the_trigonometry_is_the_librarys(exported):
    angles, rng = exported("angles"), random.Random(0)
    for degrees in [*range(-720, 721, 45), *(rng.uniform(-2000, 2000) for _ in range(2000))]:
        true = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        assert angles.unit(degrees) == pytest.approx(true, abs=3e-16, rel=0)
        assert abs(angles.relative(angles.bearing(*true) - degrees)) < 1e-9


def test_a_person_drives_and_takes_over_the_gun():
    hands = GAME.view().controls()

    def press(*keys):
        return hands.action(None, 0, Hands(frozenset(keys), frozenset(), (0, 0)))

    drive, turn, gun, _, fire = press("down", "left", "space", "left shift")
    assert (controls.SPEEDS[drive], controls.TURN_RATES[turn], controls.POWERS[fire]) == (-8, 10, 3)
    assert gun >= controls.FIRST_GUN
    assert [controls.GUN_RATES[press(*keys)[2]] for keys in ("d", "")] == [-6, 0]
    assert press("s")[2] == gun


@pytest.mark.slow
@pytest.mark.parametrize("seats", [2, 4, 6])
def test_a_bot_knows_from_its_own_ticks_all_that_it_does_in_the_simulator(exported, seats):
    """So the simulator shows it nothing hidden. Its export, in plain Python, knows the same."""
    simulator = factory(seats)(SimulatorConfig(1, seats)).simulator
    simulator.drivers.fill_(EXPERT)
    teams, places = GAME.teams(seats), {seat: seat for seat in range(seats)}
    arena = Arena(Setup(), [Player(*each) for each in enumerate(teams)])
    arena.start(0)
    for ours, theirs in zip(arena.world, simulator.table.world, strict=True):
        ours[:] = theirs[0].numpy()
    crew, tracking = Crew(Setup(), teams, range(seats), EXPERT), exported("tracking")
    memory, features = [0.0] * exported("layout").memory_size(seats), [0.0] * len(senses.FEATURES)
    tracking.begin(memory, 800, 600, 0.1, 0)
    for mate in (seat for seat in range(1, seats) if teams[seat] == teams[0]):
        tracking.befriend(memory, mate)
    waves = 0
    while not arena.is_over and arena.states().get(0, {"energy": -1})["energy"] >= 0:
        told, turn = arena.events(), arena.turn
        ticks = {
            seat: (state, events.to_rows(events.sent_to(seat, told), places))
            for seat, state in arena.states().items()
        }
        crew.hear(turn, ticks)
        tracking.note_state(memory, turn, [ticks[0][0][name] for name in STATE])
        for row in ticks[0][1]:
            tracking.note_event(memory, row)
        intents = crew.answer(controls.decides(turn))
        if controls.decides(turn):
            exported("senses").sense(memory, features)
            exported("controls").give_orders(memory, crew.choices_BH[0].tolist())
            for known in (crew.features_BF[0], torch.tensor(features)):
                torch.testing.assert_close(
                    known, simulator.snapshot.private[0, 0], atol=1e-5, rtol=0
                )
            waves += features[senses.WAVES_AT]
            simulator.step()
        exported("controls").write_intent(memory, intent := [0.0] * 5)
        assert intent == pytest.approx(list(intents[0].values())[:5])
        for seat, each in enumerate(intents):
            arena.intend(seat, each)
        arena.step()
    assert arena.turn > 100 and waves > 10


@pytest.mark.slow
def test_the_expert_beats_every_other_level(tmp_path):
    expert, *others = (load_agent(name, GAME.spec, tmp_path) for name in reversed(LEVELS))
    for other in others:
        results = finish(play_matches(factory(), (expert, other), SimulatorConfig(64, 0)))
        assert sum(each.result > 0 for each in results) >= 58, other.name


@pytest.mark.slow
def test_the_expert_locks_its_radar_and_dodges_what_it_cannot_see():
    env = factory()(SimulatorConfig(64, 0))
    env.drivers[:] = torch.tensor([EXPERT, LEVELS.index("beginner")])
    terms, seen = 0, []
    for _ in range(300):
        private = env.step(None).observation["private"][:, 0]
        seen.append(private[:, senses.TARGET_AT] * (private[:, senses.TARGET_AT + 1] == 0))
        terms = terms + env.terms.sum(0)
    hits, shots = (terms[:, GAME.spec.reward_terms.index(name)] for name in ("hit", "shot"))
    assert np.mean(seen) > 0.95 and hits[1] / shots[1] < 0.08 and hits[0] / shots[0] > 0.18


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["flat", "tokens"])
def test_the_champion_wins_through_an_environment(kind):
    gymnasium = pytest.importorskip("gymnasium")
    env = gymnasium.make(
        "sparring.envs:sparring/Tankroyale-v0", observation=kind, opponent="beginner"
    )
    bot, (seen, _), over = (
        sparring.load("champion", game="tankroyale", seed=0),
        env.reset(seed=0),
        False,
    )
    assert (seen if kind == "flat" else seen["tokens"][0])[0] == 1
    while not over:
        seen, reward, over, *_ = env.step(bot.act(seen))
    assert reward == 1
