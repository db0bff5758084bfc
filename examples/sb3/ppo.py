"""Stable-Baselines3's PPO learns towerfall against `chaser`."""

from common import export_and_judge, one_against_one, read_options
from stable_baselines3 import PPO
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

options = read_options("PPO", game="towerfall", steps=4_000_000)
model = PPO(
    "MlpPolicy",
    one_against_one(options, num_envs=512),
    # The simulator is fast, so play much, and learn from each step only twice.
    n_steps=32,
    batch_size=2048,
    n_epochs=2,
    learning_rate=LinearSchedule(2e-3, 1e-4, end_fraction=1),
    gamma=0.985,
    gae_lambda=0.9,
    ent_coef=0.005,
    policy_kwargs={"net_arch": [128, 128], "activation_fn": nn.ReLU},
    stats_window_size=512,
    seed=options.seed,
    device="cpu",
    verbose=1,
)
model.learn(options.steps, log_interval=25)
export_and_judge(model, options, action="multi_discrete")
