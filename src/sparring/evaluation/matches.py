"""Plays whole matches between two agents, or one agent's episodes where nobody competes.

Shapes: M matches, or copies that play them, R rounds of a copy, S seats.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.agents.lineup import Lineup
from sparring.core.devices import torch_threads
from sparring.core.progress import Progress, Stage, rescaled
from sparring.core.source import EnvFactory
from sparring.core.vec_env import Scored, SimulatorConfig, VecEnv, drive, ended_whole
from sparring.evaluation.results import Episode, MatchResult, Sides

SEATS_AT_ONCE = {"cpu": 2048, "cuda": 65536}

# Given a part's environment, the number of its first match and team1's seats, it returns what is
# to be called after each step.
Watch = Callable[[VecEnv, int, Tensor], Callable[[], None]]


class Played(NamedTuple):
    """By match and seat."""

    ours: Tensor  # team1's
    returns: Tensor
    results: Tensor
    kills: Tensor
    truncated: Tensor


def play_matches(
    envs: EnvFactory,
    teams: tuple[Agent, Agent],
    config: SimulatorConfig,
    watch: Watch | None = None,
) -> Stage[list[MatchResult]]:
    """Where nobody competes, each plays the same episodes alone, and the higher return wins."""
    if envs.has_winner:
        return [each.match_result for each in (yield from play_out(envs, teams, config, watch))]
    returns, count = [], config.matches
    for index, agent in enumerate(teams):
        stage = play_episodes(envs, agent, config, None if index else watch)
        returns.append((yield from rescaled(stage, index * count / 2, count, 0.5)))
    return by_return(*returns)


def by_return(ours: Sequence[float], theirs: Sequence[float]) -> list[MatchResult]:
    return [MatchResult((a > b) - (a < b), 0, 0) for a, b in zip(ours, theirs, strict=True)]


def play_episodes(
    envs: EnvFactory, agent: Agent, config: SimulatorConfig, watch: Watch | None = None
) -> Stage[list[float]]:
    """Each one's return, as the mean of the seats'."""
    return [each.reward for each in (yield from play_out(envs, (agent, agent), config, watch))]


def play_out(
    envs: EnvFactory,
    teams: tuple[Agent, Agent],
    config: SimulatorConfig,
    watch: Watch | None = None,
) -> Stage[list[Episode]]:
    """Where nobody competes, team1 has every seat."""
    played = yield from _play(envs, teams, config, watch)
    ours_MS = played.ours
    columns = (
        played.results.masked_fill(~ours_MS, -1).amax(dim=1),
        *((played.kills * side_MS).sum(dim=1) for side_MS in (ours_MS, ~ours_MS)),
        (played.returns * ours_MS).sum(dim=1) / ours_MS.sum(dim=1),
        played.truncated.any(dim=1),
    )
    return list(map(Episode._make, zip(*(each.tolist() for each in columns), strict=True)))


def play_sides(
    envs: EnvFactory, teams: tuple[Agent, Agent], config: SimulatorConfig
) -> Stage[Sides]:
    played, sides = (yield from _play(envs, teams, config, None)), Sides()
    teams_S = torch.tensor(envs.source.teams(envs.seats))
    for ours_S, returns_S in zip(played.ours.cpu(), played.returns.cpu(), strict=True):
        both = returns_S[ours_S].mean().item(), returns_S[~ours_S].mean().item()
        sides.setdefault(int(teams_S[ours_S][0]), []).append(both)
    return sides


def _play(
    envs: EnvFactory, teams: tuple[Agent, Agent], config: SimulatorConfig, watch: Watch | None
) -> Stage[Played]:
    """In as many parts as fit, or with copies that play several matches, if new ones are dear."""
    source, device, parts = envs.source, config.backend.device, []
    at_once = max(1, min(SEATS_AT_ONCE[device.type] // envs.seats, source.most_copies))
    rounds = -(-config.matches // at_once) if source.is_outside else 1
    for first in range(0, config.matches, at_once * rounds):
        wanted = min(at_once * rounds, config.matches - first)
        # A copy keeps its side in all rounds, so each side needs as many.
        sides = len(set(source.teams(envs.seats))) if rounds > 1 else 1
        count = source.whole(-(-wanted // (rounds * sides)) * sides)
        all_M = torch.arange(count, device=device)
        ours_MS = source.team1_seats(envs.seats, all_M + first)
        lineup = Lineup(envs.spec, *teams, ours_MS, config.seed + first)
        part = replace(config, matches=count, first_match=first, observe=lineup.needs_observations)
        with closing(envs(part)) as env, torch_threads(envs.threads):
            drive(env, ours_MS, teams[0].driver)
            drive(env, ~ours_MS, teams[1].driver)
            seen, after_step = env.reset(), watch and watch(env, first, ours_MS)
            returns_MS = torch.zeros_like(ours_MS, dtype=torch.float64)
            none_MS = torch.zeros_like(ours_MS, dtype=torch.int32)
            scores = (env.results, env.kills) if isinstance(env, Scored) else (none_MS, none_MS)
            # The last round takes what is played after a copy has had its share.
            facts = returns_MS, *scores, env.latest.truncated
            kept = [like.new_zeros(rounds + 1, *like.shape) for like in facts]
            # A copy's share is fixed, or short matches would be counted more often.
            shares_M, done_M = (wanted - all_M + count - 1) // count, torch.zeros_like(all_M)
            first_M = torch.ones(count, dtype=torch.bool, device=device)
            for decision in itertools.count():
                step = env.step(lineup.act(seen, first_M))
                if after_step:
                    after_step()
                returns_MS += step.rewards
                for kept_RMS, now_MS in zip(kept, facts, strict=True):
                    kept_RMS[done_M, all_M] = now_MS
                seen, first_M = step.observation, step.restarted
                returns_MS.masked_fill_(first_M[:, None], 0)
                done_M += ended_whole(env) & (done_M < shares_M)
                looks = decision % 25 == 0 or decision + 1 == envs.decisions or source.is_outside
                if looks and not (playing_M := done_M < shares_M).any():
                    break
                if decision % 25 == 0:
                    if not source.is_outside:  # whose idle seats would spoil others' episodes
                        lineup.keep(playing_M)
                    done = max(int(done_M.sum()), count * decision // envs.decisions)
                    yield Progress(first + min(done, wanted), config.matches)
        parts.append(
            [each.flatten(0, 1)[:wanted] for each in (ours_MS.expand(rounds, -1, -1), *kept)]
        )
    yield Progress(config.matches, config.matches)
    return Played(*map(torch.cat, zip(*parts, strict=True)))
