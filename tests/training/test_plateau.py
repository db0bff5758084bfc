import itertools

import numpy as np
import torch

from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.training.ppo.plateau import Patience, Plateau

UPDATE, PATIENCE = 1000, 16_000


def follow(game, quality, duel=None, resume_at=None):
    """The policy's every weight is the step. Returns each update's rate, and the best's step."""
    policy, rng, rates = Mlp(game.spec, ModelConfig(16, 1)), np.random.default_rng(0), []
    plateau = Plateau(policy, Patience(PATIENCE), duel)
    for done in itertools.islice(itertools.count(UPDATE, UPDATE), 500):
        torch.nn.init.constant_(next(policy.parameters()), done)
        plateau.note(done, rng.normal(quality(done), 1, 40).tolist())
        if done == resume_at:
            state, plateau = plateau.state(), Plateau(policy, Patience(PATIENCE), duel)
            plateau.load(state)
        rates.append(plateau.rate)
        if not plateau.rate:
            break
    return rates, step_of(plateau.best)


def step_of(policy):
    return next(policy.parameters()).max().item()


def test_the_rate_falls_twice_and_the_run_ends_once_it_is_level(game):
    rates, best = follow(game, lambda done: min(done, 30_000) / 100)
    assert [rate for rate, _ in itertools.groupby(rates)] == [1, 0.3, 0.1, 0]
    assert 2 * PATIENCE <= len(rates) * UPDATE - 30_000 < 3 * PATIENCE and best >= 30_000


def test_a_run_that_keeps_improving_goes_on(game):
    assert set(follow(game, lambda done: done / 100)[0]) == {1}


def test_the_weights_from_before_a_collapse_are_kept_across_a_resume(game):
    def collapsing(done):
        return done / 100 if done <= 20_000 else 0

    assert 16_000 <= follow(game, collapsing)[1] <= 20_000
    assert follow(game, collapsing, resume_at=25_000) == follow(game, collapsing)


def test_where_seats_compete_only_beating_the_best_counts(game):
    def duel(policy, best):
        return min(step_of(policy), 20_000) - step_of(best), 0.1

    rates, best = follow(game, lambda done: done, duel)
    assert (rates[-1], best) == (0, 20_000)


def test_a_run_that_learnt_nothing_says_so(game):
    plateau = Plateau(Mlp(game.spec, ModelConfig(16, 1)), Patience(PATIENCE), None)
    for done in itertools.takewhile(lambda _: plateau.rate, itertools.count(UPDATE, UPDATE)):
        plateau.note(done, [0.0] * 40)
    assert plateau.conclusion().startswith("training never bettered its start")


def test_episodes_that_do_not_end_count_as_well_as_the_failures_that_do(game):
    plateau = Plateau(Mlp(game.spec, ModelConfig(16, 1)), Patience(8, 2, recovers=True), None)
    windows = [plateau.note(10 * at, [-1.0, -3.0], 10.0 * at**2) for at in range(1, 9)]
    assert windows[:2] == [[4, 2], [14, 12]] and plateau.rate == 1 and plateau.has_improved
