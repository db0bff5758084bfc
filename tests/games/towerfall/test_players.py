import math
from dataclasses import replace
from itertools import pairwise

import pytest
import torch

from sparring.agents.agent import load_agent
from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.evaluation.matches import play_matches
from sparring.evaluation.results import summarize
from sparring.games.towerfall import controller as c
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.maps import Map

EMPTY, FLOOR = "." * 40, "B" * 40
FLAT = (EMPTY,) * 29 + (FLOOR,)
LADDER = ("chaser", "beginner", "intermediate", "advanced", "expert")


def staged(game, rows, first, second, driver="expert", matches=64):
    """`driver` against a player that does nothing."""
    layout = Atlas([Map("staged", (800, 600), tuple(rows), (first,))])
    simulator = game.simulator(game.default_environment(), layout, SimulatorConfig(matches, 0))
    simulator.snapshot.players[:, 1, :2] = torch.tensor(second)
    simulator.drivers[:] = torch.tensor([game.spec.scripted.index(driver), EXTERNAL])
    return simulator


def share_that_kill(simulator, seconds):
    for _ in range(round(seconds / 0.08)):
        simulator.step()
    return (simulator.outcome.kills[:, 0] > 0).float().mean()


@pytest.mark.parametrize(
    ("weaker", "stronger", "least"),
    [("chaser", "expert", 0.9), *((*pair, 0.65) for pair in pairwise(LADDER))],
)
def test_each_level_beats_the_one_below(game, maps, tmp_path, weaker, stronger, least):
    teams = tuple(load_agent(name, game.spec, tmp_path) for name in (stronger, weaker))
    results = finish(
        play_matches(
            EnvFactory(game, game.default_environment(), maps), teams, SimulatorConfig(400, 0)
        )
    )
    assert summarize(results).win_rate >= least


def test_the_expert_climbs_to_an_enemy_without_wasting_an_arrow_on_the_ledge(game):
    rows = [*FLAT[:16], "." * 10 + "B" * 20 + "." * 10, *FLAT[17:]]
    simulator = staged(game, rows, (400, 559), (400, 299))
    first_shot_hit = torch.zeros(64, dtype=torch.bool)
    for _ in range(100):
        simulator.step()
        one_shot = simulator.snapshot.players[:, 0, s.ARROWS] == 3
        first_shot_hit |= (simulator.outcome.rewards[:, 0] == 1) & one_shot
    assert (simulator.outcome.kills[:, 0] > 0).all() and first_shot_hit.float().mean() > 0.7


def test_the_expert_fetches_an_arrow_from_behind_a_wall(game):
    rows = [*FLAT[:22], *["." * 20 + "BB" + "." * 18] * 7, FLOOR]
    simulator = staged(game, rows, (300, 559), (100, 559))
    simulator.snapshot.players[:, 0, s.ARROWS] = 0
    simulator.snapshot.projectiles[:, 0, :5] = torch.tensor([500, 570, 0, 0, s.GROUNDED])
    simulator.table.world.counters[:, s.ARROW_COUNT] = 1
    assert share_that_kill(simulator, 8) > 0.95


def test_the_expert_leaves_a_wall_that_it_has_leaked_into(game):
    rows = [*FLAT[:22], *["." * 20 + "B" + "." * 19] * 7, FLOOR]
    assert share_that_kill(staged(game, rows, (418, 559), (100, 559)), 15) > 0.9


@pytest.mark.parametrize(("driver", "deaths"), [("expert", [0]), ("chaser", range(60, 65))])
def test_the_expert_dodges_an_arrow_that_kills_the_chaser(game, driver, deaths):
    simulator = staged(game, FLAT, (400, 559), (700, 559), driver)
    simulator.snapshot.players[:, 0, s.VX] = 300
    simulator.snapshot.projectiles[:, 0, :6] = torch.tensor([680, 555, -600, -60, s.FLYING, 1])
    simulator.table.world.counters[:, s.ARROW_COUNT] = 1
    for _ in range(8):
        simulator.step()
    assert simulator.outcome.kills[:, 1].sum().item() in deaths


@pytest.mark.parametrize(
    ("me", "enemy", "charge", "events"),
    [
        ((400, 300), (415, 300), None, (0, 0, 0)),  # within 20 px across, and too near to draw
        ((400, 300), (445, 300), None, (s.PRESS_D, 0, 0)),
        ((400, 300), (360, 250), None, (s.PRESS_A, s.PRESS_W, s.DRAW)),  # above: jump
        ((400, 300), (600, 300), None, (s.PRESS_D, s.PRESS_W, s.DRAW)),  # stopped: jump
        ((45, 300), (10, 300), None, (s.PRESS_D, 0, 0)),  # turns round at the side
        ((100, 20), (100, 540), None, (0, 0, 0)),  # out of range
        ((100, 100), (100, 450), 1.19, (0, 0, 0)),  # power 0.6 at 350 px
        ((100, 100), (100, 450), 1.21, (0, 0, s.RELEASE)),
    ],
)
def test_the_chaser_follows_its_description(game, me, enemy, charge, events):
    simulator = staged(game, FLAT, me, enemy, "chaser", matches=1)
    if charge:
        simulator.snapshot.players[0, 0, s.DRAWING : s.CHARGE + 1] = torch.tensor([1, charge])
    simulator.step()
    assert tuple(simulator.table.seats.events[0, 0, :3].tolist()) == events


def test_the_chaser_leads_its_target_and_lifts_its_aim(game):
    simulator = staged(game, FLAT, (100, 300), (416, 300), "chaser", matches=1)
    simulator.snapshot.players[0, 0, s.DRAWING : s.CHARGE + 1] = torch.tensor([1, 2])
    simulator.snapshot.players[0, 1, s.VX] = 300
    simulator.step()
    x, y = simulator.table.seats.events[0, 0, s.TARGET_X :].tolist()
    lead = 316 + 300 * 0.5
    assert math.atan2(y - 300, x - 100) == pytest.approx(
        math.atan2(-200 * (lead / 632) ** 2, lead), abs=1e-4
    )


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("rank", [0, 1])
def test_an_aim_is_a_lift_above_the_chosen_target_on_either_side(game, side, rank):
    layout = Atlas([Map("flat", (800, 600), FLAT, ((400, 300),))])
    simulator = game.simulator(
        replace(game.default_environment(), max_ships=3), layout, SimulatorConfig(1, 0)
    )
    players = simulator.snapshot.players[0]
    players[1:, s.X] = torch.tensor([400 - 200 * side, 400 + 100 * side])
    players[0, s.DRAWING] = 1
    simulator.step(torch.tensor([0, 0, c.LET_GO, rank, c.LIFT_DEGREES.index(16)]).expand(1, 3, 5))
    x, y = simulator.table.seats.events[0, 0, s.TARGET_X :].tolist()
    toward = -side if rank else side
    assert math.degrees(math.atan2(300 - y, (x - 400) * toward)) == pytest.approx(16, abs=0.01)
