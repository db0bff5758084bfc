"""RLlib's multi-agent PPO learns dogfight, two against two, on the PettingZoo environment.

The two teammates share one policy. It needs an environment of its own: see docs/environments.md.

Shapes: A agents, F features, H action heads.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Ray reads these as it is imported.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # listen on loopback, on Linux too
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # or `uv run` has it copy the working folder
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import numpy as np
import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env

from sparring.envs import parallel_env

# With no `opponent`, all four seats would be agents.
SETTINGS = {"max_ships": 4, "world_size": [256, 256], "opponent": "chaser", "reward": "dense"}
POLICY = "pilot"
JUDGED_MATCHES, JUDGING_SEED = 50, 1 << 40  # far from the seeds that it trains on


@contextmanager
def local_ray() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as home:
        # Unless its home has this file, Ray asks the clouds' metadata addresses where it is, even
        # with its usage reports off.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        os.environ["HOME"] = os.environ["USERPROFILE"] = home
        with ray.init("local", include_dashboard=False, num_cpus=1, object_store_memory=1 << 27):
            yield


@torch.no_grad()
def judge(module: RLModule) -> str:
    env, wins, total = parallel_env("dogfight", **SETTINGS), 0, 0.0
    distribution = module.get_inference_action_dist_cls()
    for match in range(JUDGED_MATCHES):
        seen, _ = env.reset(seed=JUDGING_SEED + match)
        while env.agents:
            seen_AF = torch.from_numpy(np.stack([seen[agent] for agent in env.agents]))
            logits = module.forward_inference({"obs": seen_AF})["action_dist_inputs"]
            actions_AH = distribution.from_logits(logits).sample().numpy()
            seen, rewards, _, _, infos = env.step(dict(zip(env.agents, actions_AH, strict=True)))
            total += sum(rewards.values()) / len(rewards)
        wins += infos["player_0"]["result"] == 1
    return f"{wins / JUDGED_MATCHES:.1%} wins, return {total / JUDGED_MATCHES:.2f}"


parser = argparse.ArgumentParser(description="Train and judge a team with RLlib.")
add = parser.add_argument
add("--steps", type=int, default=40_000, help="of a whole team; default: %(default)s")
add("--out", type=Path, default="models/rllib_ppo", help="default: %(default)s")
add("--seed", type=int, default=0)
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)

register_env("dogfight", lambda _: ParallelPettingZooEnv(parallel_env("dogfight", **SETTINGS)))
config = (
    PPOConfig()
    .environment("dogfight")
    .multi_agent(policies={POLICY}, policy_mapping_fn=lambda agent, episode, **_: POLICY)
    .env_runners(num_env_runners=0, num_envs_per_env_runner=16)  # it plays in this process
    .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[128, 128], fcnet_activation="relu"))
    .training(
        train_batch_size_per_learner=1024,
        minibatch_size=256,
        num_epochs=4,
        lr=1e-3,
        gamma=0.97,
        lambda_=0.9,
        clip_param=0.2,
        entropy_coeff=0.005,
        use_kl_loss=False,
    )
    .debugging(seed=options.seed)
)
with local_ray():
    algorithm = config.build_algo()
    before, steps = judge(algorithm.get_module(POLICY)), 0
    while steps < options.steps:
        played = algorithm.train()["env_runners"]
        steps = played["num_env_steps_sampled_lifetime"]
        print(f"{steps:,.0f} steps: team's return {played.get('episode_return_mean', np.nan):.2f}")
    algorithm.save_to_path(options.out.resolve() / "checkpoint")  # it takes no relative path
    after = judge(algorithm.get_module(POLICY))
    algorithm.stop()
print(f"untrained: {before}\ntrained: {after}")
