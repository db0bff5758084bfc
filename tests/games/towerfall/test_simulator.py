import hashlib
from dataclasses import replace

import pytest
import torch

from sparring.core.vec_env import SimulatorConfig
from sparring.games.simulator import AIM_STEPS, FREE_AIM
from sparring.games.towerfall import controller as c
from sparring.games.towerfall import state as s


def start(game, environment, maps, batch, driver="expert"):
    simulator = game.simulator(environment, maps, batch)
    simulator.drivers.fill_(game.spec.scripted.index(driver))
    return simulator


def played(simulator, steps):
    for _ in range(steps):
        simulator.step()
    return simulator


def same(ours, theirs):
    return all(torch.equal(one, other) for one, other in zip(ours, theirs, strict=True))


def test_a_restart_fills_the_quivers_and_clears_the_arrows(game, environment, maps):
    ended = played(start(game, environment, maps, SimulatorConfig(64, 0)), 50)
    assert ended.outcome.kills.any()
    fresh = ended.snapshot
    assert (fresh.players[..., s.ARROWS] == 4).all() and not fresh.players[
        ..., s.VX : s.ARROWS
    ].any()
    assert not fresh.projectiles.any()


@pytest.mark.parametrize("seats", [2, 5, 16])
def test_rewards_results_and_observations_hold_for_any_number_of_players(
    game, environment, maps, seats
):
    simulator = start(
        game, replace(environment, max_ships=seats), maps, SimulatorConfig(32, 0), "beginner"
    )
    rewards = torch.zeros(32, seats)
    for _ in range(49):
        outcome = played(simulator, 1).outcome
        rewards += outcome.rewards
        assert all(part.float().abs().max() < 8 for part in simulator.observation)
        dead = simulator.snapshot.players[..., s.DEAD] == 1
        assert not simulator.observation.masks[dead].any()
    assert outcome.kills.any() and not rewards.sum(dim=1).any()
    assert torch.equal(rewards.int(), outcome.kills - simulator.table.world.kills.sum(dim=1))
    best, second = outcome.kills.topk(2).values.split(1, dim=1)
    assert torch.equal(outcome.results == 1, (outcome.kills == best) & (best > second))
    assert same(game.observe(simulator.snapshot, maps), simulator.observation)


def test_private_state_and_spawn_points_stay_out_of_public_features(game, environment, maps):
    simulator = played(start(game, environment, maps, SimulatorConfig(64, 0)), 20)
    private = simulator.snapshot.private.clone()
    private[:, 0] = 2 - private[:, 0]
    documents = [replace(each, spawns=each.spawns[:1]).to_json() for each in maps.maps]
    other = game.observe(
        simulator.snapshot._replace(private=private), game.read_maps(documents, "")
    )
    assert same(other[:2], simulator.observation[:2])
    assert torch.equal(other.private[:, 1], simulator.observation.private[:, 1])
    assert not torch.equal(other.private[:, 0], simulator.observation.private[:, 0])


def test_inputs_arrive_zero_to_three_ticks_late(game, environment, maps):
    simulator = game.simulator(environment, maps, SimulatorConfig(400, 0))
    before = simulator.snapshot.players[..., s.X].clone()
    actions = torch.zeros_like(simulator.outcome.actions)
    actions[..., c.MOVE_HEAD] = c.RIGHT
    simulator.step(actions)
    ticks_run = (simulator.snapshot.players[..., s.X] - before) / 6
    delays = simulator.table.delays
    assert delays.unique().tolist() == [0, 1, 2, 3]
    medians = [float(ticks_run[delays == delay].median()) for delay in range(4)]
    assert medians == pytest.approx([3.5, 2.5, 1.5, 0.5], abs=0.15)


def test_actions_of_another_shape_are_refused(game, environment, maps):
    with pytest.raises(ValueError, match=r"\(2, 5\), not \(3, 2, 5\)"):
        game.simulator(environment, maps, SimulatorConfig(3, 0)).step(torch.zeros(2, 5))


def test_a_free_aim_sends_the_arrow_at_any_lift_above_the_target(game, environment, maps):
    simulator = game.simulator(environment, maps, SimulatorConfig(64, 0))
    simulator.drivers.fill_(FREE_AIM)
    actions = torch.zeros_like(simulator.outcome.actions)
    actions[:, 0, c.BOW_HEAD] = c.HOLD
    simulator.step(actions)
    ours, theirs = simulator.snapshot.players[..., : s.VX].clone().unbind(dim=1)
    half_turns = torch.linspace(-1, 1, 64)
    actions[:, 0, c.BOW_HEAD], actions[:, 0, c.AIM_HEAD] = c.LET_GO, half_turns * AIM_STEPS
    simulator.step(actions)
    dx, dy = (theirs - ours).t()
    angles = torch.atan2(dy, dx) + torch.where(dx >= 0, -1, 1) * torch.pi * half_turns
    clicks = simulator.table.seats.events[:, 0, s.TARGET_X :] - ours
    expected = torch.stack((angles.cos(), angles.sin()), dim=1)
    assert torch.allclose(clicks / float(c.CLICK_DISTANCE), expected, atol=1e-4)


def test_chosen_matches_restart_while_the_others_play_on(game, environment, maps):
    plain, cut = (
        played(start(game, environment, maps, SimulatorConfig(6, 0)), 30) for _ in range(2)
    )
    chosen = torch.tensor([True, True, False, True, False, True])
    cut.restart(chosen.numpy())
    assert (cut.snapshot.players[chosen][..., s.ARROWS] == 4).all()
    assert not cut.snapshot.projectiles[chosen].any()
    assert same(game.observe(cut.snapshot, maps), cut.observation)
    assert torch.equal(played(cut, 20).outcome.ended != 0, ~chosen)
    assert same(*([t[~chosen] for t in each.snapshot] for each in (cut, played(plain, 20))))
    assert torch.equal(played(cut, 30).outcome.ended != 0, chosen)


@pytest.mark.parametrize(("seats", "digest"), [(2, "85878a84e5375dd2"), (16, "2d460d0d34182e75")])
def test_matches_and_observations_keep_the_bits_that_bots_were_trained_on(game, seats, digest):
    """The digests come from rules that took no shortcuts. Only a new rules version changes them."""
    usual = game.default_environment()
    environment = replace(usual, max_ships=seats, match_seconds=12, generated_maps=4)
    simulator = game.simulator(
        environment, game.maps(environment, 0, False), SimulatorConfig(256 // seats, 0)
    )
    simulator.drivers.copy_(torch.arange(256).view(-1, seats) // 3 % 8 - 2)
    simulator.skills.fill_(0.5)
    seen = hashlib.sha256()
    for _ in range(200):
        simulator.step()
        for part in (*simulator.snapshot, *simulator.observation, *simulator.outcome):
            seen.update(part.numpy())
    assert seen.hexdigest()[:16] == digest
