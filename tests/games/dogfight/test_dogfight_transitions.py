import pytest
import torch

from sparring.core.devices import CPU
from sparring.core.vec_env import DEMONSTRATOR, SimulatorConfig
from sparring.games.dogfight import state as s
from sparring.games.interface import RUNNING, Snapshot
from sparring.games.registry import load_game
from sparring.games.transitions import Forecast

GAME = load_game("dogfight")


@pytest.fixture(scope="module")
def decision():
    """The transitions, and the state before, the actions and the state after, of many matches."""
    environment = GAME.default_environment()
    maps = GAME.maps(environment, 0, False)
    simulator = GAME.simulator(environment, maps, SimulatorConfig(512, 0))
    simulator.drivers.fill_(DEMONSTRATOR)
    simulator.skills.fill_(0.8)
    for _ in range(80):
        simulator.step()
    before = Snapshot._make(part.clone() for part in simulator.snapshot)
    simulator.step()
    going = simulator.outcome.ended == RUNNING
    before, after = (
        Snapshot._make(p[going] for p in each) for each in (before, simulator.snapshot)
    )
    return GAME.transitions(maps, CPU.device), before, simulator.outcome.actions[going], after


def test_the_true_changes_give_the_true_next_state(decision):
    transitions, before, actions, after = decision
    flights = transitions.flights(before, actions)
    ships = transitions.player_changes(before.players, after.players, before.map_ids)
    bullets = transitions.flight_changes(flights, before, after)
    ships, bullets = (
        Forecast(
            each.motion * each.motion_valid[..., None],
            (each.events > 0) & each.events_valid[..., None],
        )
        for each in (ships, bullets)
    )
    made = transitions.apply(before, actions, ships, flights, bullets, torch.Generator())
    errors = transitions.difference(after.players, made.players, before.map_ids).abs()
    assert errors[..., [s.X, s.Y, s.VX, s.VY, s.TURN_RATE, s.POWER]].max() < 1e-2
    powered = before.players[..., s.POWER] > 6  # or else a shot may wait a tick for power
    assert not errors[powered][:, [s.FIRED, s.RELOAD, s.TEAM]].any()
    assert errors[..., s.HX : s.HY + 1].mean() < 0.02
    hurt = after.players[..., s.HEALTH] < before.players[..., s.HEALTH]
    assert hurt.sum() > 50 and errors[..., s.HEALTH].count_nonzero() < 0.3 * hurt.sum()
    ages = (each.projectiles[..., s.TICKS_LEFT].sort().values for each in (made, after))
    assert torch.eq(*ages).all(dim=1).float().mean() > 0.9


def test_targets_are_of_the_size_that_a_network_gives(decision):
    transitions, before, actions, after = decision
    ships = transitions.player_changes(before.players, after.players, before.map_ids)
    assert ships.motion.std(dim=(0, 1)).min() > 0.03 and ships.motion.abs().max() < 10
    flights = transitions.flights(before, actions)
    bullets = transitions.flight_changes(flights, before, after)
    flying = bullets.motion_valid & (flights.slots < before.projectiles.shape[1])
    assert bullets.motion[flying].abs().max() < 1e-2
    assert (bullets.motion_valid & ~flying).sum() > 50 and bullets.motion[
        bullets.motion_valid
    ].abs().max() < 10
