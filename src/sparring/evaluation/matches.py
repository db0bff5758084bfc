"""Plays whole matches between two agents, or one agent's episodes where nobody competes.

Shapes: M matches, S seats.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.agents.lineup import Lineup
from sparring.core.devices import torch_threads
from sparring.core.progress import Progress, Stage, rescaled
from sparring.core.source import EnvFactory
from sparring.core.vec_env import Scored, SimulatorConfig, VecEnv, drive
from sparring.evaluation.results import MatchResult

SEATS_AT_ONCE = {"cpu": 2048, "cuda": 65536}

# Given a part's environment, the number of its first match and team1's seats, it returns what is
# to be called after each step.
Watch = Callable[[VecEnv, int, Tensor], Callable[[], None]]


def play_matches(
    envs: EnvFactory,
    teams: tuple[Agent, Agent],
    config: SimulatorConfig,
    watch: Watch | None = None,
) -> Stage[list[MatchResult]]:
    """Where nobody competes, each plays the same episodes alone, and the higher return wins."""
    if envs.has_winner:
        return [MatchResult(*row) for row in (yield from _play(envs, teams, config, watch))]
    returns, count = [], config.matches
    for index, agent in enumerate(teams):
        stage = play_episodes(envs, agent, config, None if index else watch)
        returns.append((yield from rescaled(stage, index * count / 2, count, 0.5)))
    return [MatchResult((a > b) - (a < b), 0, 0) for a, b in zip(*returns, strict=True)]


def play_episodes(
    envs: EnvFactory, agent: Agent, config: SimulatorConfig, watch: Watch | None = None
) -> Stage[list[float]]:
    """Each one's return, as the mean of the seats'."""
    return [row[0] for row in (yield from _play(envs, (agent, agent), config, watch))]


def _play(
    envs: EnvFactory, teams: tuple[Agent, Agent], config: SimulatorConfig, watch: Watch | None
) -> Stage[list[list[Any]]]:
    """In as many parts as fit. Each match gives a MatchResult's fields, or else its return."""
    device, rows = config.backend.device, []
    at_once = min(SEATS_AT_ONCE[device.type] // envs.seats, envs.source.most_copies)
    for first in range(0, config.matches, at_once):
        count = min(at_once, config.matches - first)
        ours_MS = envs.source.team1_seats(envs.seats, torch.arange(count, device=device) + first)
        lineup = Lineup(envs.spec, *teams, ours_MS, config.seed + first)
        part = replace(config, matches=count, first_match=first, observe=lineup.needs_observations)
        with closing(envs(part)) as env, torch_threads(envs.threads):
            drive(env, ours_MS, teams[0].driver)
            drive(env, ~ours_MS, teams[1].driver)
            seen, after_step = env.reset(), watch and watch(env, first, ours_MS)
            scored = env if envs.has_winner and isinstance(env, Scored) else None
            results_MS, kills_MS = torch.zeros(2, *ours_MS.shape, dtype=torch.int32, device=device)
            returns_M = torch.zeros(count, dtype=torch.float64, device=device)
            # Each copy counts its first match only, or short matches would be counted more often.
            playing_M = torch.ones(count, dtype=torch.bool, device=device)
            first_M = playing_M.clone()
            for decision in range(envs.decisions):
                step = env.step(lineup.act(seen, first_M))
                if after_step:
                    after_step()
                if scored:
                    results_MS = scored.results.where(playing_M[:, None], results_MS)
                    kills_MS = scored.kills.where(playing_M[:, None], kills_MS)
                else:
                    returns_M += step.rewards.mean(dim=1) * playing_M
                seen, first_M = step.observation, step.restarted
                playing_M &= ~first_M
                if decision % 25 == 0:
                    if not playing_M.any():
                        break
                    lineup.keep(playing_M)
                    yield Progress(first + count * decision // envs.decisions, config.matches)
        columns = [returns_M]
        if scored:
            kills = ((kills_MS * side_MS).sum(dim=1) for side_MS in (ours_MS, ~ours_MS))
            columns = [results_MS.masked_fill(~ours_MS, -1).amax(dim=1), *kills]
        rows += torch.stack(columns, dim=1).tolist()
    yield Progress(config.matches, config.matches)
    return rows
