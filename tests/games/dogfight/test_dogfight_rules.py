import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from sparring.core.devices import CPU
from sparring.core.vec_env import DEMONSTRATOR, SimulatorConfig
from sparring.errors import SparringError
from sparring.games.dogfight import state as s
from sparring.games.dogfight.traces import play, read_traces
from sparring.games.interface import FINISHED, RUNNING, TIME_LIMIT
from sparring.games.registry import load_game

GAME = load_game("dogfight")
TRACES = Path(__file__).parents[2] / "fixtures" / "dogfight-traces.jsonl.gz"
EXPERT, TERMS = GAME.spec.scripted.index("expert"), GAME.spec.reward_terms


def simulate(matches=1, seed=0, **settings):
    environment = replace(GAME.default_environment(), **settings)
    return GAME.simulator(
        environment, GAME.maps(environment, 0, False), SimulatorConfig(matches, seed)
    )


def staged(*ships, **settings):
    """Ships as (x, y, health), flying right at 100 px/s with guns that do not spread."""
    simulator = simulate(max_ships=len(ships), **settings)
    players = simulator.snapshot.players[0]
    players[:, [s.X, s.Y, s.HEALTH]] = torch.tensor(ships, dtype=torch.float32)
    players[:, s.VX : s.HY + 1] = torch.tensor([100.0, 0, 1, 0])
    simulator.table.world.noise.zero_()
    return simulator


def shoot(simulator, *seats):
    actions = torch.zeros_like(simulator.outcome.actions)
    actions[0, seats, s.FIRE] = 1
    simulator.step(actions)
    return {name: simulator.outcome.terms[0, :, at].tolist() for at, name in enumerate(TERMS)}


def test_every_recording_replays_whole():
    replay = GAME.replay(TRACES, CPU)
    assert (replay.ticks, replay.ticks_matched, replay.differences) == (2384, 2384, [])


def test_the_expert_chooses_as_recorded():
    wrong = [(play(trace, CPU).expert != trace.expert).any(axis=2) for trace in read_traces(TRACES)]
    assert sum(each.size for each in wrong) == 12_778
    assert sum(each.sum() for each in wrong) == 0


def first_match():
    with gzip.open(TRACES) as file:
        return json.loads(file.readline())


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda tick: tick["ships"][1].__setitem__(8, 1.0), "tick 40: ship 1, power"),
        (lambda tick: tick["rewards"].__setitem__(0, 0.002), "tick 40: ship 0, reward"),
        (lambda tick: tick.update(bullets=17), "tick 40: bullets: recorded 17"),
        (lambda tick: tick.update(done=True), "tick 40: done"),
    ],
)
def test_a_difference_is_named(tmp_path, change, named):
    match = first_match()
    change(match["ticks"][40])
    (tmp_path / "one.jsonl").write_text(json.dumps(match))
    replay = GAME.replay(tmp_path / "one.jsonl", CPU)
    assert replay.ticks_matched == replay.ticks - 1 and named in replay.differences[0]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda match: match.pop("start"), "no field 'start'"),
        (lambda match: match["config"].update(dt=0.02), "dt must be 1/60"),
        (lambda match: match["config"].update(teams=[0, 2]), "a team is 0 or 1"),
        (lambda match: match["config"].update(world=[0, 1024]), "size is out of range"),
        (lambda match: match["start"][0].__setitem__(0, float("nan")), "start must be 2 by 10"),
        (lambda match: match["ticks"][3].update(actions=[[0, 7, 0]] * 2), "unknown action"),
        (lambda match: match["ticks"][3].update(noise=[[2, 0, 0]]), "names no ship"),
        (lambda match: match["ticks"][3].update(ships="none"), "ships must be"),
    ],
)
def test_a_bad_recording_is_refused(tmp_path, change, named):
    match = first_match()
    change(match)
    (tmp_path / "one.jsonl").write_text(json.dumps(match))
    with pytest.raises(SparringError, match=f"line 1: .*{named}"):
        GAME.replay(tmp_path / "one.jsonl", CPU)


def test_one_bullet_hits_friend_and_enemy_across_the_wrap_of_any_world():
    simulator = staged(
        (1990, 5, 100), (15, 2, 100), (15, 8, 10), (900, 900, 100), world_size=[2000, 1000]
    )
    terms = shoot(simulator, 0)
    assert terms["hit"] == terms["friendly_hit"] == terms["kill"] == terms["shot"] == [1, 0, 0, 0]
    assert (terms["hurt"], terms["death"]) == ([0, 1, 1, 0], [0, 0, 1, 0])
    assert simulator.snapshot.players[0, :, s.HEALTH].tolist() == [100, 90, 0, 100]
    assert not simulator.snapshot.projectiles.any() and not simulator.outcome.rewards.any()
    assert simulator.observation.masks[0, :, 0].tolist() == [True, True, False, True]


def test_the_last_kill_wins_for_the_whole_team_and_both_wiped_out_is_a_draw():
    simulator = staged((100, 100, 100), (500, 500, 0), (120, 100, 10), (700, 700, 0))
    shoot(simulator, 0)
    outcome = simulator.outcome
    assert (outcome.ended.item(), outcome.results.tolist()) == (FINISHED, [[1, 1, -1, -1]])
    assert outcome.rewards[0].tolist() == pytest.approx([1.001, 1, -1, -1])
    assert outcome.kills.tolist() == [[1, 0, 0, 0]]
    shoot(simulator)
    assert outcome.ended.item() == RUNNING and not outcome.kills.any() and not outcome.results.any()

    simulator = staged((100, 100, 10), (125, 100, 10))
    simulator.snapshot.players[0, 1, [s.VX, s.HX]] *= -1
    shoot(simulator, 0, 1)
    assert simulator.outcome.ended.item() == FINISHED and not simulator.outcome.results.any()


def test_the_time_limit_is_a_draw_whoever_leads():
    simulator = staged((100, 100, 100), (500, 500, 10), match_seconds=1)
    for _ in range(simulator.decisions):
        shoot(simulator)
    assert simulator.outcome.ended.item() == TIME_LIMIT and not simulator.outcome.results.any()


def test_a_gun_never_needs_more_slots_than_it_has():
    simulator, most = staged((100, 100, 100), (500, 600, 100)), 0
    for _ in range(50):
        simulator.snapshot.players[0, 0, s.POWER] = 100
        shoot(simulator, 0)
        ages = simulator.snapshot.projectiles[0, :, s.TICKS_LEFT]
        assert set(ages[ages > 0].sort().values.diff().tolist()) <= {7}
        most = max(most, int(ages.count_nonzero()))
    assert most == s.BULLETS_PER_SHIP


def test_starts_and_spread_have_their_distributions():
    simulator = simulate(2000, max_ships=5, world_size=[2000, 500])
    ships, noise = simulator.snapshot.players, simulator.table.world.noise.flatten(0, 1)
    assert ships[0, :, s.TEAM].tolist() == GAME.teams(5) == [0, 0, 1, 1, 1]
    assert ships[..., :2].mean(dim=(0, 1)).tolist() == pytest.approx([1000, 250], rel=0.02)
    assert ships[..., s.HX : s.HY + 1].mean(dim=(0, 1)).abs().max() < 0.02
    torch.testing.assert_close(ships[..., s.VX : s.VY + 1].norm(dim=2), ships[..., s.POWER])
    assert noise.mean(dim=0).abs().max() < 0.4 and noise.std(dim=0).tolist() == pytest.approx(
        [12, 12], rel=0.02
    )
    assert (noise.abs() > 24).float().mean() == pytest.approx(0.0455, abs=0.005)
    assert noise.t().corrcoef()[0, 1].abs() < 0.03


def test_spells_have_their_lengths_and_follow_the_expert_as_often_as_skill_says():
    simulator = simulate(1000)
    simulator.drivers.fill_(DEMONSTRATOR)
    simulator.skills.fill_(0.7)
    simulator.step()
    left, values = simulator.table.noise.flatten(0, 2).t()
    drawn = np.maximum(1, (64 * np.random.default_rng(0).beta(2, 6, 200_000)).astype(int))
    lengths = (left + s.TICKS_PER_DECISION).float()
    assert [lengths.mean(), lengths.std()] == pytest.approx([drawn.mean(), drawn.std()], rel=0.02)
    assert (values < 0).float().mean() == pytest.approx(0.7, abs=0.01)
    outcome = simulator.outcome
    assert torch.equal(
        outcome.actions.flatten(), outcome.expert_actions.flatten().where(values < 0, values).int()
    )


def test_observations_do_not_depend_on_place_direction_or_side():
    simulator = simulate(32)
    simulator.drivers.fill_(EXPERT)
    for _ in range(60):
        simulator.step()
    ships, bullets = simulator.snapshot.players.clone(), simulator.snapshot.projectiles.clone()
    for bodies, vectors in ((ships, (s.X, s.VX, s.HX)), (bullets, (s.X, s.VX))):
        for x in vectors:  # a quarter turn
            bodies[..., [x, x + 1]] = torch.stack((-bodies[..., x + 1], bodies[..., x]), dim=-1)
        bodies[..., :2] = (bodies[..., :2] + 300) % s.WORLD_SIDE
    ships[..., s.TEAM] = 1 - ships[..., s.TEAM]
    maps = GAME.maps(GAME.default_environment(), 0, False)
    turned = GAME.observe(simulator.snapshot._replace(players=ships, projectiles=bullets), maps)
    assert turned.edges[:, :, 8:, 0].sum() > 20
    torch.testing.assert_close(turned, simulator.observation, atol=2e-3, rtol=0)


def test_the_chance_that_a_seat_is_shown_foretells_its_hits():
    simulator, totals = simulate(128), 0
    simulator.drivers.fill_(DEMONSTRATOR)
    for _ in range(300):
        simulator.step()
        totals += simulator.outcome.terms.sum(dim=(0, 1))
    assert 0.5 < totals[s.AIM] / (totals[s.HIT] - totals[s.FRIENDLY_HIT]) < 2
    assert totals[s.HURT] == totals[s.HIT] + totals[s.FRIENDLY_HIT]
