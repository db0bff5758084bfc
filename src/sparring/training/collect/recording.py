"""Records one short window of each of many demonstrated matches, to check a world model against.

Shapes: M matches, R rows of a window.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sparring.core.source import EnvironmentConfig, Maps
from sparring.core.vec_env import DEMONSTRATOR, SimulatorConfig
from sparring.games.interface import RUNNING, Game
from sparring.training.collect.collection import SkillConfig, draw_skills


def record_windows(
    game: Game,
    environment: EnvironmentConfig,
    maps: Maps,
    config: SimulatorConfig,
    skill: SkillConfig,
    length: int,
) -> dict[str, Tensor]:
    """A Snapshot's fields, `actions` and `first`, (M, R, ...), each from a random start.

    The players are those of a collection. A time limit too short for one window is raised. A window
    in which its match ends is drawn again, from the time that is left, while any is.
    """
    seconds = max(environment.match_seconds, length * game.spec.decision_seconds)
    environment, device = replace(environment, match_seconds=seconds), config.backend.device
    simulator = game.simulator(environment, maps, replace(config, observe=False))
    simulator.drivers.fill_(DEMONSTRATOR)
    simulator.skills.copy_(draw_skills(skill, config, environment.max_ships))
    rng = np.random.default_rng([config.seed, config.first_match, length])
    stop = game.match_decisions(environment) - length + 1
    starts = rng.integers(stop, size=config.matches)

    first_M = torch.ones(config.matches, dtype=torch.bool, device=device)
    before = simulator.snapshot._asdict() | {"first": first_M}
    rows = {
        name: like.new_zeros(len(like), length, *like.shape[1:])
        for name, like in (before | {"actions": simulator.outcome.actions}).items()
    }
    decision = 0
    while decision < starts.max() + length:
        places_M = decision - torch.from_numpy(starts).to(device)
        matches = ((places_M >= 0) & (places_M < length)).nonzero()[:, 0]
        for name, values in before.items():
            rows[name][matches, places_M[matches]] = values[matches]
        simulator.step()
        rows["actions"][matches, places_M[matches]] = simulator.outcome.actions[matches]
        first_M.copy_(simulator.outcome.ended != RUNNING)
        decision += 1
        if decision < stop:
            cut_M = (first_M & (places_M >= 0) & (places_M < length - 1)).cpu().numpy()
            starts[cut_M] = rng.integers(decision, stop, size=cut_M.sum())
    return rows
