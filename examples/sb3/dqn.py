"""Stable-Baselines3's DQN learns dogfight against `chaser`.

DQN needs one discrete action. Dogfight's has 42 choices, and towerfall's 1,296.
"""

from common import export_and_judge, one_against_one, read_options
from stable_baselines3 import DQN

options = read_options("DQN", game="dogfight", steps=1_000_000)
model = DQN(
    "MlpPolicy",
    one_against_one(options, num_envs=128, action="discrete", reward="dense"),
    buffer_size=500_000,
    learning_starts=1000,
    batch_size=256,
    train_freq=1,  # steps of all the environments
    target_update_interval=20_000,
    learning_rate=5e-4,
    gamma=0.97,
    exploration_fraction=0.2,
    policy_kwargs={"net_arch": [128, 128]},
    seed=options.seed,
    device="cpu",
    verbose=1,
)
model.learn(options.steps, log_interval=200)
export_and_judge(model, options, action="discrete")
