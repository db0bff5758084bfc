"""What the three examples share: their options, and what they do with the trained model."""

import argparse
from pathlib import Path

import numpy as np
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from sparring.envs.sb3 import SparringVecEnv, export_onnx


def whole_number(text: str) -> int:
    """As in 2500000 or 2.5e6."""
    if not (number := float(text)).is_integer():
        raise ValueError(text)
    return int(number)


def read_options(name: str, game: str, steps: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=f"Train, export and judge a bot with {name}.")
    add = parser.add_argument
    add("--game", default=game, help="default: %(default)s")
    add("--opponent", default="chaser", help="any agent; default: %(default)s")
    add("--steps", type=whole_number, default=steps, help="default: %(default)s")
    add("--seed", type=int, default=0)
    add("--matches", type=int, default=400, help="to judge it by; default: %(default)s")
    add("--maps", type=int, default=256, help="to train on, and to judge on; default: %(default)s")
    add("--onnx", type=Path, default=f"models/sb3_{name.lower()}.onnx", help="default: %(default)s")
    return parser.parse_args()


def one_against_one(options: argparse.Namespace, num_envs: int, **settings: object) -> VecEnv:
    settings |= {"max_ships": 2, "opponent": options.opponent, "generated_maps": options.maps}
    return VecMonitor(SparringVecEnv(options.game, num_envs, **settings))


def export_and_judge(model: PPO | A2C | DQN, options: argparse.Namespace, action: str) -> None:
    export_onnx(model, options.game, options.onnx)

    env = one_against_one(options, options.matches, action=action, held_out=True)
    env.seed(options.seed)
    observations, results = env.reset(), dict[int, int]()
    while len(results) < options.matches:  # only each one's first, or short ones would count more
        actions, _ = model.predict(observations, deterministic=isinstance(model, DQN))
        observations, _, dones, infos = env.step(actions)
        for index in np.flatnonzero(dones):
            results.setdefault(index, infos[index]["result"])
    wins, draws, losses = (list(results.values()).count(result) for result in (1, 0, -1))
    print(
        f"against {options.opponent}: {wins / options.matches:.1%} wins "
        f"({wins} won, {draws} drawn, {losses} lost)\n"
        f"next: sparring mode=evaluate game={options.game} environment.max_ships=2 "
        f"team1={options.onnx} team2={options.opponent}"
    )
