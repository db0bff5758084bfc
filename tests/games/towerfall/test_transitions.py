from dataclasses import replace

import pytest
import torch

from sparring.core.vec_env import DEMONSTRATOR, SimulatorConfig
from sparring.games.interface import Snapshot
from sparring.games.towerfall import state as s
from sparring.games.towerfall import surroundings
from sparring.games.transitions import Forecast


@pytest.fixture(scope="module")
def transitions(game, maps):
    return game.transitions(maps, torch.device("cpu"))


@pytest.fixture(scope="module", params=[2, 4])
def played(request, game, environment, maps):
    """The states before and after many decisions, and the actions between them."""
    environment = replace(environment, max_ships=request.param, match_seconds=60)
    simulator = game.simulator(environment, maps, SimulatorConfig(128, 0))
    simulator.drivers.fill_(DEMONSTRATOR)
    simulator.skills.fill_(0.8)
    states, actions = [], []
    for _ in range(150):
        states.append([part.clone() for part in simulator.snapshot])
        simulator.step()
        actions.append(simulator.outcome.actions.clone())
    before, after = (
        Snapshot._make(map(torch.cat, zip(*some, strict=True)))
        for some in (states[:-1], states[1:])
    )
    return before, torch.cat(actions[:-1]), after


def test_targets_follow_a_player_across_the_wrap_and_skip_a_respawn(game, transitions):
    old, new = torch.zeros(2, 1, 3, len(s.PLAYER_FIELDS))
    old[0, 0, s.X], new[0, 0, s.X] = 830, -26
    old[0, 1, s.DEAD] = new[0, 2, s.DEAD] = 1
    changes = transitions.player_changes(old, new, torch.zeros(1, dtype=torch.int32))
    assert changes.motion[0, 0].tolist() == [1, 0, 0, 0]
    assert changes.motion_valid.tolist() == [[True, False, False]]
    assert changes.events_valid.tolist() == [[True, False, True]]
    assert changes.events[0, :, game.spec.player_events.index("hit")].tolist() == [0, 0, 1]
    assert transitions.respawned(old, new).tolist() == [[False, True, False]]


def test_arrow_targets_follow_the_simulators_hits_and_walls(transitions, played):
    before, actions, after = played
    flights = transitions.flights(before, actions)
    changes = transitions.flight_changes(flights, before, after)
    grounded, spent = (changes.events * changes.events_valid[:, None]).unbind(1)
    events = transitions.player_changes(before.players, after.players, before.map_ids).events
    hit, picked_up = events[flights.rows, flights.seats, 2], events[flights.rows, :, 3].amax(dim=1)
    assert 200 < 0.97 * spent.sum() < (torch.maximum(hit, picked_up) * spent).sum()
    assert (grounded * flights.features[:, 7:13].amax(dim=1)).sum() > 0.85 * grounded.sum() > 0
    launched = (flights.slots >= before.projectiles.shape[1]) & changes.motion_valid
    aimed, moved = flights.states[launched, 2:4], changes.motion[launched, :2]
    assert (torch.cosine_similarity(aimed, moved) > 0.7).float().mean() > 0.7


def test_the_true_changes_rebuild_the_true_next_state(transitions, played):
    before, actions, after = played
    flights = transitions.flights(before, actions)
    players, arrows = (
        Forecast(changes.motion, changes.events > 0)
        for changes in (
            transitions.player_changes(before.players, after.players, before.map_ids),
            transitions.flight_changes(flights, before, after),
        )
    )
    rebuilt = transitions.apply(before, actions, players, flights, arrows, torch.Generator())
    error = transitions.difference(after.players, rebuilt.players, before.map_ids).abs()
    error = error[~transitions.respawned(before.players, after.players)]
    tolerance = torch.full([len(s.PLAYER_FIELDS)], 0.01)
    tolerance[[s.RESPAWN_IN, s.CHARGE]] = 0.045  # when in a decision a thing happens is not told
    assert ((error <= tolerance).float().mean(dim=0) > 0.995).all()
    assert torch.equal(rebuilt.private[..., : s.BOW + 1], after.private[..., : s.BOW + 1])

    def positions(arrows, kind):
        """Slots may differ, so compare the arrows in order of x."""
        wanted = (arrows[..., s.KIND] == float(kind)) & (arrows[..., s.SPENT] == 0)
        return (arrows[..., s.X] * wanted).sort(dim=1).values

    for kind in (s.FLYING, s.GROUNDED):  # a forecast picks up one arrow at most
        apart = positions(rebuilt.projectiles, kind) - positions(after.projectiles, kind)
        assert (apart.abs().amax(dim=1) < 0.01).float().mean() > 0.97


def test_probes_measure_the_gap_to_the_nearest_wall(maps, transitions):
    generator = torch.Generator().manual_seed(0)
    players = torch.zeros(60, 1, len(s.PLAYER_FIELDS))
    players[..., :2] = torch.rand(60, 1, 2, generator=generator) * torch.tensor([880, 680]) - 40
    found = transitions.player_features(players, torch.full([60], 3, dtype=torch.int32))
    offsets = torch.cartesian_prod(torch.arange(-3, 4) * 13.0, torch.arange(-2, 3) * 11.0).flip(1)
    points, walls = (players[..., :2] + offsets)[:, :, None], torch.tensor(maps.scenery(3).walls)
    nearest = points.clamp(walls[:, :2], walls[:, :2] + walls[:, 2:])
    gaps = (nearest - points).norm(dim=3).amin(dim=2).clamp(max=32) - 20
    assert gaps.min() == -20 and gaps.max() == 12
    expected = 2 * gaps / (gaps.abs() + 10)
    torch.testing.assert_close(found[:, 0, surroundings.PROBES_AT :], expected, atol=1e-4, rtol=0)


def test_coasting_is_the_games_free_flight_and_leaves_the_dead(transitions, played):
    before, _, after = played
    coasted = transitions.coast(before.players)
    dead = before.players[..., s.DEAD] != 0
    assert dead.any() and torch.equal(coasted[dead], before.players[dead])
    error = transitions.difference(after.players, coasted, before.map_ids)[~dead]
    assert (error[:, :4].abs().median(dim=0).values < torch.tensor([0.5, 0.7, 0.01, 1])).all()
