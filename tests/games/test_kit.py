from dataclasses import replace

import pytest
import torch

from sparring.core.vec_env import DEMONSTRATOR, SimulatorConfig
from sparring.games.interface import FINISHED, Snapshot
from sparring.games.registry import load_game
from sparring.games.transitions import Forecast

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plugins")]


def start(name, driver, **changes):
    game = load_game(name)
    environment = replace(game.default_environment(), **changes)
    maps = game.maps(environment, 0, False)
    simulator = game.simulator(environment, maps, SimulatorConfig(256, 1))
    simulator.drivers.fill_(driver)
    return simulator, game.transitions(maps, torch.device("cpu"))


def test_actions_are_held_to_their_heads():
    simulator, _ = start("dodgeball", DEMONSTRATOR)
    simulator.drivers[:, 0] = -1
    simulator.step(torch.tensor([-5, 9, 1]).expand(256, 4, 3))
    assert (simulator.outcome.actions[:, 0] == torch.tensor([0, 1, 1])).all()
    assert (simulator.snapshot.players[..., 2] == torch.tensor([-100, 100, 100, 100])).all()


@pytest.mark.parametrize("skill", [0, 0.5, 1])
def test_a_demonstrator_follows_the_expert_as_often_as_its_skill_says(skill):
    simulator, _ = start("dodgeball", DEMONSTRATOR)
    simulator.skills.fill_(skill)
    simulator.step()
    agrees = simulator.outcome.actions == simulator.outcome.expert_actions
    assert float(agrees[..., 0].float().mean()) == pytest.approx(skill + (1 - skill) / 3, abs=0.05)


def test_points_add_up_over_a_match_and_the_team_with_more_is_ahead():
    simulator, _ = start("dodgeball", DEMONSTRATOR)
    simulator.skills.fill_(0.3)
    outcome = simulator.outcome
    for _ in range(2):
        rewards, throws = torch.zeros(256, 4), torch.zeros(256, 4)
        balls = simulator.snapshot.private[..., 0].clone()
        for _ in range(simulator.decisions):
            simulator.step()
            rewards, throws = rewards + outcome.rewards, throws + outcome.terms[..., 0]
        assert torch.equal(outcome.kills, rewards.int()) and torch.equal(throws, balls)
        lead = (outcome.kills[:, :2].sum(1) - outcome.kills[:, 2:].sum(1)).sign()
        assert torch.equal(outcome.results, lead[:, None] * torch.tensor([1, 1, -1, -1]).int())
        assert lead.unique().tolist() == [-1, 0, 1]


def test_each_level_beats_the_one_below_it():
    for level in range(1, len(load_game("sumo").spec.scripted)):
        simulator, _ = start("sumo", level)
        simulator.drivers[:, 1] = level - 1
        lead = 0
        for _ in range(600):
            simulator.step()
            lead += int(simulator.outcome.results[simulator.outcome.ended == FINISHED, 0].sum())
        assert lead > 50


@pytest.mark.parametrize("name", ["sumo", "dodgeball"])
def test_true_changes_lead_to_the_true_next_state(name):
    simulator, transitions = start(name, DEMONSTRATOR, max_ships=4)
    simulator.skills.fill_(0.3)
    for _ in range(15):
        old = Snapshot(*map(torch.clone, simulator.snapshot))
        simulator.step()
    new, actions = simulator.snapshot, simulator.outcome.actions
    players = transitions.player_changes(old.players, new.players, old.map_ids)
    flights = transitions.flights(old, actions)
    flown = transitions.flight_changes(flights, old, new)
    ours, theirs = (Forecast(each.motion, each.events > 0) for each in (players, flown))
    applied = transitions.apply(old, actions, ours, flights, theirs, torch.Generator())
    assert transitions.difference(applied.players, new.players, old.map_ids).abs().max() < 1e-3
    assert players.motion_valid[simulator.outcome.ended == 0].all()
    if name == "dodgeball":
        kept = flights.rows[flown.motion_valid], flights.slots[flown.motion_valid]
        torch.testing.assert_close(applied.projectiles[kept], new.projectiles[kept])
        assert 0 < flown.events.sum() < len(flown.events) / 2
        assert applied.projectiles.any(dim=2).sum() == len(kept[0])


def test_a_jump_is_a_respawn_but_a_wrap_is_not():
    _, transitions = start("dodgeball", 0)
    old = torch.tensor([[[795.0, 0, 100, 0], [100, 0, 100, 0]]])
    new = torch.tensor([[[5.0, 0, 100, 0], [300, 0, 100, 0]]])
    assert transitions.respawned(old, new).tolist() == [[False, True]]
