"""Sample Factory's PPO learns a dogfight duel, with one simulator of many matches as its agents.

It needs an environment of its own: see docs/environments.md. It also takes Sample Factory's
options, such as --learning_rate=1e-3, and resumes a run that it finds in --out.

Shapes: M matches, F features, H action heads.
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Discrete, Tuple
from gymnasium.vector import AutoresetMode
from sample_factory.algo.learning.learner import Learner
from sample_factory.algo.utils.make_env import BatchedListToDictWrapper
from sample_factory.algo.utils.rl_utils import prepare_and_normalize_obs
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.model.actor_critic import ActorCritic, create_actor_critic
from sample_factory.train import run_rl

GAME = "sparring.envs:sparring/Dogfight-v0"  # Gymnasium imports what is before the colon
SETTINGS = {"max_ships": 2, "world_size": [256, 256], "opponent": "chaser", "reward": "dense"}
MATCHES = 128
JUDGED_MATCHES, JUDGING_SEED = 200, 1 << 40  # far from the seeds that it trains on
TRAINING = {
    "device": "cpu",
    "batched_sampling": True,
    "serial_mode": True,  # one process: the simulator is too fast to need workers
    "async_rl": False,
    "num_workers": 1,
    "num_envs_per_worker": 1,
    "worker_num_splits": 1,
    "use_rnn": False,
    "encoder_mlp_layers": [128, 128],
    "nonlinearity": "relu",
    "rollout": 32,
    "batch_size": 512,
    "num_batches_per_epoch": 8,
    "num_epochs": 3,
    "shuffle_minibatches": True,
    "learning_rate": 1e-3,
    "gamma": 0.97,
    "gae_lambda": 0.9,
    "ppo_clip_ratio": 0.2,
    "value_bootstrap": True,
}

# Sample Factory was written for Gymnasium 0, whose wrappers passed attributes on, and for a torch
# that would load the numpy numbers in its checkpoints without being told to.
BatchedListToDictWrapper.num_agents = property(lambda wrapper: wrapper.env.num_agents)
torch.serialization.add_safe_globals(
    [np._core.multiarray.scalar, np.dtype, np.dtypes.Float32DType, np.dtypes.Float64DType]
)


class MatchesAsAgents(gymnasium.Env):
    """Sample Factory's batch is one environment of `num_agents`, each of which restarts itself."""

    def __init__(self, first_seed: int) -> None:
        self.envs = gymnasium.make_vec(
            GAME, MATCHES, autoreset_mode=AutoresetMode.SAME_STEP, **SETTINGS
        )
        self.num_agents, self.first_seed = MATCHES, first_seed
        self.observation_space = gymnasium.spaces.Dict(obs=self.envs.single_observation_space)
        # It has no MultiDiscrete, but samples a Tuple into the same array.
        self.action_space = Tuple(map(Discrete, self.envs.single_action_space.nvec.tolist()))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        """Its `seed` only numbers the environments, whatever the run's."""
        seen_MF, info = self.envs.reset(seed=self.first_seed + (seed or 0) * MATCHES)
        return {"obs": seen_MF}, info

    def step(self, actions_MH: np.ndarray) -> tuple:
        seen_MF, *outcome = self.envs.step(actions_MH)
        return {"obs": seen_MF}, *outcome


def make_env(name, config, env_config=None, render_mode=None) -> MatchesAsAgents:
    return MatchesAsAgents(first_seed=config.seed << 20)


@torch.no_grad()
def judge(network: ActorCritic) -> str:
    """Counts only each environment's first match, or short ones would count more."""
    envs = gymnasium.make_vec(GAME, JUDGED_MATCHES, **SETTINGS)
    seen_MF, _ = envs.reset(seed=JUDGING_SEED)
    playing_M, wins, total = np.ones(JUDGED_MATCHES, bool), 0, 0.0
    while playing_M.any():
        inputs = prepare_and_normalize_obs(network, {"obs": seen_MF})
        actions_MH = network(inputs, rnn_states=None)["actions"]
        seen_MF, rewards_M, terminated_M, truncated_M, info = envs.step(actions_MH.numpy())
        ended_M = playing_M & (terminated_M | truncated_M)
        wins += (info["result"][ended_M] == 1).sum()
        total += rewards_M[playing_M].sum()
        playing_M &= ~ended_M
    return f"{wins / JUDGED_MATCHES:.1%} wins, return {total / JUDGED_MATCHES:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Train and judge a bot with Sample Factory.")
    add = parser.add_argument
    add("--steps", type=int, default=200_000, help="default: %(default)s")
    add("--out", type=Path, default="models/sample_factory_ppo", help="default: %(default)s")
    add("--seed", type=int, default=0)
    options, theirs = parser.parse_known_args()

    register_env("dogfight", make_env)
    theirs += ["--env=dogfight", f"--train_dir={options.out}", f"--seed={options.seed}"]
    theirs += [f"--train_for_env_steps={options.steps}"]
    their_parser, _ = parse_sf_args(theirs)
    their_parser.set_defaults(**TRAINING)
    config = parse_full_cfg(their_parser, theirs)

    torch.manual_seed(options.seed)
    env = make_env(config.env, config)
    network = create_actor_critic(config, env.observation_space, env.action_space).eval()
    before = judge(network)

    if status := run_rl(config):
        raise SystemExit(status)
    newest = Learner.get_checkpoints(Learner.checkpoint_dir(config, policy_id=0))[-1]
    network.load_state_dict(torch.load(newest)["model"])
    print(f"untrained: {before}\ntrained: {judge(network)}")


if __name__ == "__main__":  # its other processes import this file
    main()
