"""Holds the predictor's closed-loop forecasts, and simple baselines, to what really happened.

Shapes: W windows, S seats, C columns, P rows of a set, D draws.
"""

import math
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.core.progress import Progress, Stage
from sparring.core.source import EnvFactory
from sparring.core.spaces import PRESENT, EntitySet, Integers
from sparring.core.vec_env import SimulatorConfig
from sparring.evaluation.closed_loop import COASTING, MODEL, STILL, WHOLE
from sparring.model.networks.policy import Policy, state_of
from sparring.model.predictor.network import Predictor
from sparring.model.predictor.parts import matched
from sparring.training.imagination.experience import Experience, Table, segment_of
from sparring.training.imagination.starts import Starts
from sparring.training.optimizer import Means
from sparring.training.ppo.config import PpoConfig
from sparring.training.ppo.rollout import Opponent, RolloutWorker

MEAN, REWARD, ENDING = "mean", "reward", "ending"
DRAWS = 8  # of each window, whose mean is the forecast
MOST_NUMBERS = 1 << 22  # of the observations that are forecast at once


@dataclass(frozen=True)
class Forecasts:
    """Mean squared errors, in units of each column's variance. NaN at a step that none reached."""

    windows: int
    squares: dict[str, dict[str, list[float]]]  # by part, by predictor, and by step

    def by_step(self, part: str, predictor: str) -> list[float]:
        return [math.sqrt(each) for each in self.squares[part][predictor]]

    def error(self, part: str, predictor: str, span: int | str = WHOLE) -> float:
        squares = self.squares[part][predictor]
        some = squares[span - 1 : span] if isinstance(span, int) else squares
        known = [each for each in some if not math.isnan(each)]
        return math.sqrt(sum(known) / len(known)) if known else math.nan

    def baseline(self, part: str, span: int | str = WHOLE) -> tuple[float, str]:
        """The best one's error, and its name."""
        names = (name for name in self.squares[part] if name != MODEL)
        return min((self.error(part, name, span), name) for name in names)


def real_steps(
    policy: Policy,
    envs: EnvFactory,
    opponents: list[Opponent],
    batch: SimulatorConfig,
    config: PpoConfig,
    decisions: int,
) -> Stage[Table]:
    """So many of each copy."""
    worker = RolloutWorker(policy, envs, batch, replace(config, state_weight=0.0), opponents)
    experience = Experience(policy.device)
    with closing(worker.env):
        while experience.rows < (total := decisions * batch.matches):
            yield Progress(experience.rows, total)
            worker.refill(1.0, Means())
            experience.add(segment_of(worker.rollout))
    return experience.table()


@torch.no_grad()
def forecast(predictor: Predictor, table: Table, windows: int, steps: int) -> Stage[Forecasts]:
    """From real states, with all that came before them, given only the actions that followed."""
    rng = torch.Generator(predictor.device).manual_seed(0)
    starts = Starts.draw(table, rng)
    rows_P, states = starts.rows_P, starts.of_predictor(predictor)
    picks = torch.randperm(len(rows_P), generator=rng, device=rng.device)[:windows]
    parts = {n: _Part(predictor, table, n) for n in table.seen if _is_forecast(table, n)}
    usual = {REWARD: table.rewards_RS, ENDING: table.happened(_all_rows(table)).terminated.float()}
    usual = {name: each[table.scored_RS] for name, each in usual.items()}
    sums = defaultdict[tuple[str, str], Tensor](lambda: torch.zeros(steps, 2, dtype=torch.float64))

    def add(part: str, name: str, step: int, squares_WS: Tensor, counted_WS: Tensor) -> None:
        found = squares_WS[counted_WS].double()
        sums[part, name][step] += torch.tensor((float(found.sum()), len(found)))

    at_once = max(1, MOST_NUMBERS // (DRAWS * table.seat_numbers * predictor.seats))
    for index, picks_W in enumerate(picks.split(at_once)):
        yield Progress(index * at_once, len(picks))
        rows_W, state = rows_P[picks_W], state_of(states, picks_W.repeat(DRAWS))
        start, counted_WS = table.decisions(rows_W).observation, table.present_RS[rows_W]
        before = table.decisions(rows_W - (~table.first_R[rows_W]).long()).observation
        seen = table.decisions(rows_W.repeat(DRAWS)).observation
        for step in range(steps):
            now = table.decisions(rows_W.repeat(DRAWS))._replace(observation=seen)
            (seen, *outcomes), state = predictor.sample(now, state, rng)
            then, *truths = table.happened(rows_W)
            for (name, all_N), drawn, truth_WS in zip(usual.items(), outcomes, truths, strict=True):
                variance = float(all_N.var(correction=0)) or 1.0
                guesses = _by_draw(drawn.float()).mean(dim=0), all_N.mean()
                for who, guess in zip((MODEL, MEAN), guesses, strict=True):
                    squares_WS = (guess - truth_WS.float()).square() / variance
                    add(name, who, step, squares_WS, counted_WS & table.scored_RS[rows_W])
            counted_WS = counted_WS & table.observed_RS[rows_W]
            for name, part in parts.items():
                guesses_of = part.guesses(_by_draw(seen[name]), start[name], before[name], step + 1)
                for who, guess_DWS in guesses_of.items():
                    add(name, who, step, part.squares(guess_DWS, then[name]), counted_WS)
            rows_W = (rows_W + 1) % len(table)
    yield Progress(len(picks), len(picks))
    squares = {name: dict[str, list[float]]() for name in (*parts, *usual)}
    for (part_name, who), totals in sums.items():
        squares[part_name][who] = (totals[:, 0] / totals[:, 1]).tolist()
    return Forecasts(len(picks), squares)


class _Part:
    """An integer counts as wrong or right. Any other number's error is in its own deviations."""

    def __init__(self, predictor: Predictor, table: Table, name: str) -> None:
        self._kind, values = predictor.spec.parts.get(name), table.seen[name][table.present_RS]
        self._usual = values.mode(dim=0).values
        if not isinstance(self._kind, Integers):
            self._usual, values_NC = values.float().mean(dim=0), values.float().flatten(0, -2)
            if isinstance(self._kind, EntitySet):
                self._usual = torch.zeros_like(self._usual)
            deviations_C = values_NC.std(dim=0, correction=0)
            self._scale_C = (1 / deviations_C).where(deviations_C > 1e-9, 0)

    def guesses(
        self, drawn_DWS: Tensor, start_WS: Tensor, before_WS: Tensor, steps: int
    ) -> dict[str, Tensor]:
        """DWS, by predictor."""
        found = {
            MODEL: drawn_DWS,
            STILL: start_WS[None],
            MEAN: self._usual.expand_as(start_WS)[None],
        }
        if start_WS.is_floating_point() and not isinstance(self._kind, EntitySet):
            found[COASTING] = (start_WS + steps * (start_WS - before_WS))[None]
        return found

    def squares(self, guess_DWS: Tensor, truth_WS: Tensor) -> Tensor:
        """WS."""
        if isinstance(self._kind, Integers):
            return (guess_DWS.mode(dim=0).values != truth_WS).float().mean(dim=2)
        guess_DWS, truth_WS = guess_DWS.float(), truth_WS.float()
        if isinstance(self._kind, EntitySet):
            truth_WS = truth_WS * truth_WS[..., PRESENT, None]
            pair = truth_WS.expand_as(guess_DWS).flatten(0, 2), guess_DWS.flatten(0, 2)
            guess_DWS = matched(*pair, self._scale_C).view_as(guess_DWS)
        errors_WS = (guess_DWS.mean(dim=0) - truth_WS) * self._scale_C
        varying = max(1, int((self._scale_C > 0).sum())) / len(self._scale_C)
        return errors_WS.square().flatten(2).mean(dim=2) / varying


def _is_forecast(table: Table, name: str) -> bool:
    """Masks are left out, and so is what never varies."""
    part = table.seen[name][table.present_RS]
    return part.dtype != torch.bool and bool((part != part[:1]).any())


def _all_rows(table: Table) -> Tensor:
    return torch.arange(len(table), device=table.first_R.device)


def _by_draw(drawn: Tensor) -> Tensor:
    return torch.unflatten(drawn, 0, (DRAWS, -1))
