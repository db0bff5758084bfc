"""Stable-Baselines3's A2C learns towerfall against `chaser`, from a shaped reward."""

from common import export_and_judge, one_against_one, read_options
from stable_baselines3 import A2C
from torch import nn

options = read_options("A2C", game="towerfall", steps=2_000_000)
model = A2C(
    "MlpPolicy",
    one_against_one(options, num_envs=256, reward="dense"),
    n_steps=8,
    learning_rate=1e-3,
    gamma=0.985,
    gae_lambda=0.9,
    ent_coef=0.005,
    normalize_advantage=True,
    use_rms_prop=False,
    policy_kwargs={"net_arch": [128, 128], "activation_fn": nn.ReLU},
    stats_window_size=256,
    seed=options.seed,
    device="cpu",
    verbose=1,
)
model.learn(options.steps, log_interval=200)
export_and_judge(model, options, action="multi_discrete")
