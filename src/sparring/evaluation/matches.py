"""Plays whole matches between two agents in the simulator."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.agents.lineup import Lineup
from sparring.core.progress import Progress, Stage
from sparring.evaluation.results import MatchResult
from sparring.games.interface import (
    RUNNING,
    EnvironmentConfig,
    Game,
    Maps,
    Simulator,
    SimulatorConfig,
)

SEATS_AT_ONCE = {"cpu": 2048, "cuda": 65536}


def team1_seats(game: Game, seats: int, numbers_M: Tensor) -> Tensor:
    """MS: team1 plays one team and team2 all the others. Which one changes with the match."""
    teams_S = torch.tensor(game.teams(seats), device=numbers_M.device)
    # Irrational steps are even on every map. Plain turns would fall into step with the maps' own.
    return teams_S == (numbers_M.double() * 2**0.5 % 1 * (teams_S.max() + 1)).long()[:, None]


def play_matches(
    game: Game,
    environment: EnvironmentConfig,
    maps: Maps,
    teams: tuple[Agent, Agent],
    batch: SimulatorConfig,
    watch: Callable[[Simulator, int, Tensor], Callable[[], None]] | None = None,
) -> Stage[list[MatchResult]]:
    """Play `batch.matches` matches, in as many parts as fit. Progress counts matches.

    `watch` gets each part's simulator, the number of its first match and team1's seats. What it
    returns is called after each step.
    """
    seats, device = environment.max_ships, batch.backend.device
    decisions, at_once = game.match_decisions(environment), SEATS_AT_ONCE[device.type] // seats
    results: list[MatchResult] = []
    for first in range(0, batch.matches, at_once):
        count = min(at_once, batch.matches - first)
        ours_MS = team1_seats(game, seats, torch.arange(first, first + count, device=device))
        lineup = Lineup(game.spec, *teams, ours_MS, batch.seed + first)
        part = replace(batch, matches=count, first_match=first, observe=lineup.needs_observations)
        simulator = game.simulator(environment, maps, part)
        simulator.drivers.copy_(lineup.drivers_MS)
        outcome, after_step = simulator.outcome, watch and watch(simulator, first, ours_MS)
        # Each row counts its first match only, or short matches would be counted more often.
        playing_M = torch.ones(count, dtype=torch.bool, device=device)
        results_MS, kills_MS = outcome.results.clone(), outcome.kills.clone()
        for decision in range(decisions):
            simulator.step(lineup.act(simulator.observation, outcome.ended != RUNNING))
            if after_step:
                after_step()
            results_MS = outcome.results.where(playing_M[:, None], results_MS)
            kills_MS = outcome.kills.where(playing_M[:, None], kills_MS)
            playing_M &= outcome.ended == RUNNING
            if decision % 25 == 0:
                if not playing_M.any():
                    break
                lineup.keep(playing_M)
                yield Progress(first + count * decision // decisions, batch.matches)
        columns = (
            results_MS.masked_fill(~ours_MS, -1).amax(dim=1),
            (kills_MS * ours_MS).sum(dim=1),
            (kills_MS * ~ours_MS).sum(dim=1),
        )
        results += [MatchResult(*row) for row in torch.stack(columns, dim=1).tolist()]
    yield Progress(batch.matches, batch.matches)
    return results
