"""PPO in one file, in CleanRL's style, learns a dogfight duel on Gymnasium's vector environment.

Shapes: T steps of a rollout, M matches, B samples, F features, H action heads.
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.distributions import Categorical

GAME = "sparring.envs:sparring/Dogfight-v0"  # Gymnasium imports what is before the colon
SETTINGS = {"max_ships": 2, "world_size": [256, 256], "opponent": "chaser", "reward": "dense"}
MATCHES, ROLLOUT, EPOCHS, MINIBATCH, WIDTH = 128, 32, 3, 512, 128
LEARNING_RATE, GAMMA, LAMBDA, CLIP = 2e-3, 0.97, 0.9, 0.2
VALUE_WEIGHT, ENTROPY_WEIGHT, MAX_GRADIENT = 0.5, 0.005, 0.5
JUDGED_MATCHES, JUDGING_SEED = 200, 1 << 40  # far from the seeds that it trains on


class Network(nn.Module):
    def __init__(self, features: int, head_sizes: list[int]) -> None:
        super().__init__()
        self.head_sizes = head_sizes
        self.body = nn.Sequential(
            nn.Linear(features, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
        )
        self.logits, self.value = nn.Linear(WIDTH, sum(head_sizes)), nn.Linear(WIDTH, 1)

    def forward(self, seen_BF: Tensor) -> tuple[list[Categorical], Tensor]:
        hidden = self.body(seen_BF)
        parts = self.logits(hidden).split(self.head_sizes, dim=1)
        return [Categorical(logits=part) for part in parts], self.value(hidden)[:, 0]


def sample(heads: list[Categorical]) -> Tensor:
    return torch.stack([head.sample() for head in heads], dim=1)


def log_chance(heads: list[Categorical], actions_BH: Tensor) -> Tensor:
    return sum(head.log_prob(actions_BH[:, h]) for h, head in enumerate(heads))


@torch.no_grad()
def judge(network: Network) -> str:
    """Counts only each environment's first match, or short ones would count more."""
    envs = gymnasium.make_vec(GAME, JUDGED_MATCHES, **SETTINGS)
    seen_MF, _ = envs.reset(seed=JUDGING_SEED)
    playing_M, wins, total = np.ones(JUDGED_MATCHES, bool), 0, 0.0
    while playing_M.any():
        actions_MH = sample(network(torch.from_numpy(seen_MF))[0])
        seen_MF, rewards_M, terminated_M, truncated_M, info = envs.step(actions_MH.numpy())
        ended_M = playing_M & (terminated_M | truncated_M)
        wins += (info["result"][ended_M] == 1).sum()
        total += rewards_M[playing_M].sum()
        playing_M &= ~ended_M
    return f"{wins / JUDGED_MATCHES:.1%} wins, return {total / JUDGED_MATCHES:.2f}"


parser = argparse.ArgumentParser(description="Train and judge a bot with a PPO of one file.")
add = parser.add_argument
add("--steps", type=int, default=200_000, help="default: %(default)s")
add("--out", type=Path, default="models/single_file_ppo", help="default: %(default)s")
add("--seed", type=int, default=0)
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)

torch.manual_seed(options.seed)
# By default, the step after a match's last only resets it, and would have to be left out.
envs = gymnasium.make_vec(GAME, MATCHES, autoreset_mode=AutoresetMode.SAME_STEP, **SETTINGS)
network = Network(envs.single_observation_space.shape[0], envs.single_action_space.nvec.tolist())
optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
before = judge(network)

seen_MF = torch.from_numpy(envs.reset(seed=options.seed * MATCHES)[0])
for step in range(0, options.steps, ROLLOUT * MATCHES):
    optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / options.steps)

    # Play.
    rollout, results = [], []
    with torch.no_grad():
        for _ in range(ROLLOUT):
            heads, values_M = network(seen_MF)
            actions_MH = sample(heads)
            next_MF, rewards_M, terminated_M, truncated_M, info = envs.step(actions_MH.numpy())
            if truncated_M.any():  # the policy sees no clock, so the future still has its worth
                last = torch.from_numpy(np.stack(info["final_obs"][truncated_M]))
                rewards_M[truncated_M] += GAMMA * network(last)[1].numpy()
            if (ended_M := terminated_M | truncated_M).any():
                results += info["final_info"]["result"][ended_M].tolist()
            outcome = torch.from_numpy(rewards_M), torch.from_numpy(~ended_M)
            rollout.append((seen_MF, actions_MH, log_chance(heads, actions_MH), values_M, *outcome))
            seen_MF = torch.from_numpy(next_MF)
        next_values_M = network(seen_MF)[1]
    columns = map(torch.stack, zip(*rollout, strict=True))
    seen_TMF, actions_TMH, log_chances_TM, values_TM, rewards_TM, continues_TM = columns

    # Estimate the advantages, from the last step back.
    advantages_TM, ahead_M = torch.empty_like(values_TM), torch.zeros(MATCHES)
    for t in reversed(range(ROLLOUT)):
        future_M = GAMMA * continues_TM[t] * (next_values_M + LAMBDA * ahead_M)
        advantages_TM[t] = ahead_M = rewards_TM[t] + future_M - values_TM[t]
        next_values_M = values_TM[t]
    returns_TM = values_TM + advantages_TM
    advantages_TM = (advantages_TM - advantages_TM.mean()) / (advantages_TM.std() + 1e-8)

    # Learn.
    for _ in range(EPOCHS):
        for rows_B in torch.randperm(ROLLOUT * MATCHES).split(MINIBATCH):
            at = rows_B // MATCHES, rows_B % MATCHES
            heads, values_B = network(seen_TMF[at])
            ratios_B = (log_chance(heads, actions_TMH[at]) - log_chances_TM[at]).exp()
            clipped_B = ratios_B.clamp(1 - CLIP, 1 + CLIP)
            gains_B = torch.minimum(ratios_B * advantages_TM[at], clipped_B * advantages_TM[at])
            entropy_B = sum(head.entropy() for head in heads)
            errors_B = (values_B - returns_TM[at]).square()
            optimiser.zero_grad()
            (VALUE_WEIGHT * errors_B - gains_B - ENTROPY_WEIGHT * entropy_B).mean().backward()
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT)
            optimiser.step()
    print(f"{step + ROLLOUT * MATCHES:,} steps: won {results.count(1)} of {len(results)} matches")

save_file(network.state_dict(), options.out / "weights.safetensors")
print(f"untrained: {before}\ntrained: {judge(network)}")
