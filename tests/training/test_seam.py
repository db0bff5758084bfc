"""Every stage, on games that have nothing but what the VecEnv seam asks for."""

import copy
import functools
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

from sparring.agents.agent import Agent
from sparring.agents.registry import Registry
from sparring.config.compose import load_config
from sparring.core.progress import finish
from sparring.core.provenance import Provenance
from sparring.core.source import EnvFactory, EnvironmentConfig, Maps, Source
from sparring.core.spaces import EnvSpec, Head, Vector
from sparring.core.vec_env import EXTERNAL, SimulatorConfig, Step
from sparring.data.corpus import Corpus
from sparring.errors import SparringError
from sparring.evaluation.matches import play_episodes, play_matches
from sparring.evaluation.results import Returns, summarize
from sparring.model.distribution import LOG_DEVIATIONS, ActionDistribution
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import Actor, ModelConfig
from sparring.model.networks.world_model import WorldModel
from sparring.training.collect.collection import SkillConfig, collect
from sparring.training.distributed.collection import collect_together
from sparring.training.league.league import League
from sparring.training.optimizer import Means, Optimizer
from sparring.training.ppo.loss import loss_terms
from sparring.training.ppo.rollout import RolloutWorker
from sparring.training.ppo.trainer import Trainer, fine_tune
from sparring.training.pretrain.trainer import pretrain
from sparring.training.ranks import Ranks


@pytest.fixture(scope="module")
def settings():
    return load_config("config", [])


@pytest.fixture
def config(settings):
    sizes = {"steps": 500, "matches": 4, "segment": 12, "minibatches": 2}
    return replace(settings.train.rl.ppo(), opponents={"self": 1}, **sizes)


def small(kind, spec):
    torch.manual_seed(0)
    return kind(spec, ModelConfig(32, 1))


class Rule(Actor):
    """Plays `rule(observation)`."""

    def __init__(self, spec, rule):
        super().__init__(spec)
        self.rule = rule

    def assess(self, observation, first, state):
        raise NotImplementedError

    def choose(self, observation, first, state, rng):
        return self.rule(observation)


def ruled(envs, rule):
    return Agent("rule", EXTERNAL, Rule(envs.spec, rule))


def always(envs, action):
    return ruled(envs, lambda seen: torch.full(seen["masks"].shape, action))


def answer_quiz(seen):
    vector, highest = seen["vector"], (seen["legal"][..., 9:13] * torch.arange(4)).amax(-1)
    things, lit = (seen["things"][..., 1] > 0).any(-1), seen["picture"][..., 0, 7, 0] > 0
    choices = vector[..., 0] > 0, seen["integer"][..., 0], things, lit, highest
    return torch.stack((*choices, 2 + 1.5 * vector[..., 1]), dim=-1)


class Duel:
    """A VecEnv of one decision: the higher of two bids wins. Its one capability is a score."""

    spec = EnvSpec(name="duel", parts={"one": Vector(1)}, heads=(Head("bid", 4),))

    def __init__(self, copies):
        seen, ends = self.spec.zeros(copies, 2, "cpu"), torch.ones(copies, 2, dtype=torch.bool)
        seen["masks"].fill_(True)
        self.results, self.kills = torch.zeros(2, copies, 2, dtype=torch.int32)
        self.latest = Step(seen, torch.zeros(copies, 2), ends, ~ends, ends[:, 0], seen)

    def reset(self):
        return self.latest.observation

    def step(self, actions):
        self.latest.rewards.copy_(self.results.copy_((actions - actions.flip(1))[..., 0].sign()))
        return self.latest

    def close(self):
        pass


class Duels(Source):
    spec, keeps_score = Duel.spec, True

    def default_environment(self):
        return EnvironmentConfig(2, [], 1)

    def vec_env(self, environment, maps, config):
        return Duel(config.matches)


def test_a_seat_that_has_left_earns_and_teaches_nothing(toy_envs, envs_of, config):
    envs, means = envs_of(toy_envs.Relay), Means()
    policy = small(Mlp, envs.spec)
    worker = RolloutWorker(policy, envs, SimulatorConfig(4, 0), replace(config, gae_lambda=1))
    next_values, played = worker.play(), worker.rollout
    assert played.counted[0, :6, :, 0].t().tolist() == [[1, 1, 0, 0, 0, 1], [1] * 6]
    assert not next_values[:, 1:5, 0].any() and next_values[:, 0].all()
    last = envs.spec.zeros(1, 2, "cpu")
    last["observation"].fill_(5)
    expected = policy.assess(last, torch.tensor([False]), ())[1][0, 1]
    torch.testing.assert_close(next_values[:, 4, 1], expected.expand(4))

    worker = RolloutWorker(policy, envs, SimulatorConfig(4, 0), replace(config, segment=3))
    earned = []
    for _ in range(5):  # three episodes, each over more than one segment
        worker.collect(None, 1, means)
        earned.append(worker.rollout.actions[..., 0] * worker.rollout.counted[..., 0])
    found = means.take()
    assert found["episode_length"] == 5
    assert found["episode_return"] == pytest.approx(torch.stack(earned).sum() / (4 * 3 * 2))


def test_a_seat_that_has_left_does_not_teach_the_critic(
    toy_envs, envs_of, config, settings, tmp_path
):
    """It sees zeros, as every seat does at the start."""
    envs = envs_of(toy_envs.Relay, match_seconds=5)
    policy = small(Mlp, envs.spec)
    worker = RolloutWorker(policy, envs, SimulatorConfig(4, 0), replace(config, segment=3))
    for early in ([1, 1, 0], [0, 0, 1]):
        targets, present = worker.collect(None, 1, Means()), worker.rollout.present
        assert present[0].t().tolist() == [early, [1, 1, 1]]
        targets.returns.copy_(worker.rollout.values + torch.where(present, 2, 100))
        terms = loss_terms(policy, None, worker.rollout, targets, torch.arange(4), config)
        assert terms["value_loss"].item() == pytest.approx(4, abs=1e-4)

    demonstrations(envs, path := tmp_path / "relay.h5", 100, always(envs, 1))
    policy.critic.weight.data.zero_()
    still = replace(settings.world_model, epochs=1, lanes=2, segment=5, learning_rate=1e-9)
    with Corpus([path], envs.source) as corpus:
        *_, last = pretrain(policy, envs.source, corpus, still, 0)
    assert last.metrics["val_value_loss"] == pytest.approx((4 + 1 + 25 + 16 + 9 + 4 + 1) / 7)


def test_a_deviation_comes_back_from_its_bound(toy_envs, envs_of):
    policy = small(Mlp, spec := envs_of(toy_envs.Quiz).spec)
    optimizer, seen = Optimizer(policy, 1, "adam"), spec.zeros(1, 1, "cpu")
    seen["legal"].fill_(True)
    for sign, bound in zip((1, -1), LOG_DEVIATIONS, strict=True):
        for _ in range(30):
            logits = policy.final_logits(torch.zeros(1, 1, spec.logits), seen)[0]
            entropy = ActionDistribution(logits, spec.heads).entropy().sum()
            optimizer.step([optimizer.gradients(sign * entropy)], 0.5)
        assert policy.log_deviations_L[-1] == bound


def test_where_nobody_competes_a_bot_is_judged_by_its_return(toy_envs, envs_of, config):
    envs, seventy = envs_of(toy_envs.Relay), SimulatorConfig(70, 0)
    returns = Returns.of(finish(play_episodes(envs, always(envs, 1), seventy)))
    assert returns == Returns(70, 3.5, (3.5, 3.5))
    teams = always(envs, 0), always(envs, 1)
    assert summarize(finish(play_matches(envs, teams, seventy))).losses == 70
    against = replace(config, opponents={"old": 1})
    with pytest.raises(SparringError, match="nobody competes in game=relay"):
        fine_tune(small(Mlp, envs.spec), envs, seventy, against, False, frozen={"old": teams[0]})


def test_results_speak_of_maps_only_in_a_game_that_has_them(maps):
    assert maps.describe_held_out() == "held-out maps"
    assert Maps().describe_held_out() == "seeds that training never uses"


def test_a_few_copies_are_played_and_learnt_from_on_one_thread(toy_envs, envs_of, config):
    envs, before, found = envs_of(toy_envs.Cue), torch.get_num_threads(), set()
    policy, batch = small(Mlp, envs.spec), SimulatorConfig(1, 0)
    policy.listener = lambda *_: found.add(torch.get_num_threads())
    torch.set_num_threads(2)
    try:
        found.update(torch.get_num_threads() for _ in fine_tune(policy, envs, batch, config, False))
        finish(play_episodes(envs, Agent("", EXTERNAL, policy), batch))
        assert found == {1} and torch.get_num_threads() == envs_of(toy_envs.Quiz).threads == 2
    finally:
        torch.set_num_threads(before)


def test_only_torchs_networks_demonstrate_on_other_ranks(toy_envs, envs_of, tmp_path):
    envs, stamp = envs_of(toy_envs.Cue), Provenance("cue", 1, 0, "{}")
    job = SimulatorConfig(1, 0), 10, SkillConfig(1, 1), 1, tmp_path / "cue.h5", stamp
    with pytest.raises(SparringError, match="cannot go to other ranks: give safetensors"):
        finish(collect_together(Ranks(0, 2), envs, *job, always(envs, 0)))
    assert not list(tmp_path.iterdir())


def test_a_game_that_cannot_be_restored_resumes_in_new_episodes(toy_envs, envs_of, config):
    envs = envs_of(toy_envs.Cue)
    policy, job = small(WorldModel, envs.spec), (envs, SimulatorConfig(1, 0), config, False)
    stopped = next(fine_tune(policy, *job))
    rest = list(fine_tune(small(WorldModel, envs.spec), *job, copy.deepcopy(stopped.state())))
    assert rest[0].done == 2 * stopped.done and rest[-1].done >= config.steps


def test_a_league_needs_no_scripted_player(settings, config, tmp_path):
    envs = EnvFactory(Duels(), Duels().default_environment(), Maps())
    policy, registry = small(Mlp, envs.spec), Registry(tmp_path, envs.spec)
    config = replace(config, steps=9000, matches=32, learning_rate=0.03)
    register = functools.partial(registry.add, provenance=Provenance("duel", 1, 0, "{}"), run="a")
    trainer = Trainer(policy, SimulatorConfig(1, 0), config, False)
    rules = replace(settings.league, generations=3)
    rules.check(envs.source, 2, config)
    finish(League(trainer, envs, SimulatorConfig(1, 1), rules, register, None).run(config.steps))
    assert len(registry.generations()) == 3
    teams = Agent("ours", EXTERNAL, policy), always(envs, 2)
    assert summarize(finish(play_matches(envs, teams, SimulatorConfig(100, 2)))).wins > 90


def demonstrations(envs, path, rows, agent):
    stamp, skill = Provenance(envs.spec.name, 1, 0, "{}"), SkillConfig(1, 1)
    return finish(collect(envs, SimulatorConfig(8, 0), rows, skill, 1, path, stamp, agent=agent))


def test_any_bots_play_is_stored_with_every_kind_of_part(toy_envs, envs_of, tmp_path):
    envs, path = envs_of(toy_envs.Quiz, match_seconds=8), tmp_path / "quiz.h5"
    with pytest.raises(SparringError, match="game=quiz has no expert"):
        demonstrations(envs, path, 80, None)
    assert demonstrations(envs, path, 80, ruled(envs, answer_quiz)).matches == 10
    with h5py.File(path, "r+") as file:
        stored = {
            name.removeprefix("observation_"): torch.tensor(file[name][:])
            for name in file
            if name != "maps"
        }
        file["observation_integer"][9] = 3
    torch.testing.assert_close(answer_quiz(stored), stored["actions"])
    np.testing.assert_allclose(stored["returns"][::8], 1, atol=1e-6)
    with Corpus([path], envs.source) as corpus, pytest.raises(SparringError) as caught:
        finish(corpus.verify())
    assert "`observation_integer` is out of range at row 9" in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [WorldModel, Mlp])
def test_pretraining_clones_a_bot_from_every_kind_of_part(
    toy_envs, envs_of, settings, tmp_path, kind
):
    envs, path = envs_of(toy_envs.Quiz, match_seconds=8), tmp_path / "quiz.h5"
    demonstrations(envs, path, 4000, ruled(envs, answer_quiz))
    policy, config = (
        small(kind, envs.spec),
        replace(settings.world_model, epochs=8, lanes=8, segment=8),
    )
    with Corpus([path], envs.source) as corpus:
        finish(pretrain(policy, envs.source, corpus, config, 0))
    returns = finish(play_episodes(envs, Agent("", EXTERNAL, policy), SimulatorConfig(50, 1)))
    assert np.mean(returns) > 0.92  # guessing a whole head costs 0.08


def test_a_target_kl_holds_the_rate_down_and_is_resumed(toy_envs, envs_of, config):
    def rates(target_kl, resumed=None):
        tuned = replace(config, steps=1000, learning_rate=0.03, epochs=3, target_kl=target_kl)
        job = small(WorldModel, envs.spec), envs, SimulatorConfig(1, 0), tuned, False, resumed
        return [(p.metrics["learning_rate"], copy.deepcopy(p.state())) for p in fine_tune(*job)]

    envs = envs_of(toy_envs.Cue)
    free, held = rates(0), rates(1e-5)
    assert held[0][0] == free[0][0] and held[8][0] < free[8][0] / 4
    assert rates(1e-5, held[7][1])[0][0] == held[8][0]
