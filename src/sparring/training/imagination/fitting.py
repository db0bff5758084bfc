"""Fits the predictor to the real steps, a round at a time.

Shapes: W windows, T decisions, S seats.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from sparring.core.progress import State
from sparring.model.networks.dynamics import masked_mean
from sparring.model.networks.policy import RecurrentState, state_of
from sparring.model.predictor.network import Losses, Predictor
from sparring.training.imagination.experience import Table
from sparring.training.imagination.starts import Starts
from sparring.training.optimizer import Optimizer

BATCH, LEAST_BATCH = 512, 128  # seats' decisions
BATCH_NUMBERS = 1 << 16  # of observations: a picture teaches more than a few numbers, at more cost
# By turns. Many short windows make a varied batch, and long ones teach the memory.
LENGTHS = 2, 2, 2, 32
MAX_GRADIENT_NORM, WEIGHT_DECAY = 1.0, 0.1
MUON_ITERATIONS = 3  # with five, they take a third of an update
CALIBRATED_NUMBERS = 1 << 24  # at most
REMEMBERING = 0.5, 0.8  # shares of the windows that have a memory: if it is not of use; if it is
MEMORY_GAIN, MEMORY_HORIZON = 0.05, 3  # nats a decision, as a mean over about so many rounds


class Fitter:
    def __init__(self, predictor: Predictor, learning_rate: float, seed: int) -> None:
        self.predictor, self._learning_rate = predictor, learning_rate
        self._optimizer = Optimizer(
            predictor, MAX_GRADIENT_NORM, "muon", iterations=MUON_ITERATIONS
        )
        self.rng = torch.Generator(predictor.device).manual_seed(seed)
        self._scaled_at = self._tested_to = 0
        self._gains = [0.0, 0.0]  # by memory: on the observation, and on the reward and the ending

    @torch.no_grad()
    def test(self, table: Table) -> dict[str, float]:
        """On the steps that have come since the last fit. They also say if memory is of use."""
        new_R = table.arrived_R > self._tested_to
        if not (self._tested_to and new_R.any()):
            return {}
        length, predictor = 96, self.predictor
        count = min(-(-int(new_R.sum()) // length) + 4, max(4, 8 * BATCH // length))
        picks_W = torch.multinomial(new_R.float(), count, replacement=True, generator=self.rng)
        rows_WT = table.windows(picks_W - length // 2, length)
        both = [
            self._losses(table, rows_WT, predictor.initial_state(count), picks_W.new_full((1,), on))
            for on in (0, 1)
        ]
        counted_WTS = table.scored_RS[rows_WT] & new_R[rows_WT, None]
        counted_WTS[:, : length // 3] = False  # where the memory is still being filled
        # One wild miss of a Gaussian must not decide.
        gains = [(without - own).clamp(-3, 3) for without, own in zip(*both, strict=True)]
        columns = sum(
            part[0, 0].numel() for part in table.seen.values() if part.is_floating_point()
        )
        for at, gain_WTS in enumerate((gains[1] / max(1, columns), gains[2] + gains[3])):
            gain = float(masked_mean(gain_WTS, counted_WTS))
            self._gains[at] += (gain - self._gains[at]) / MEMORY_HORIZON
        used = both[predictor.remembers]
        return {
            f"{name}_surprise": float(masked_mean(each, counted_WTS))
            for name, each in zip(Losses._fields[1:], used[1:], strict=True)
        } | {"memory_gain": max(self._gains)}

    def fit(self, table: Table, updates: int) -> Iterator[None]:
        """Yields after each update. The rate falls to nothing, so the result needs no averaging."""
        predictor, rng = self.predictor, self.rng
        predictor.remembers = max(self._gains) > MEMORY_GAIN
        self._calibrate(table)
        self._tested_to = int(table.arrived_R.max())
        starts = Starts.draw(table, rng)
        rows_P, states = starts.rows_P, starts.of_predictor(predictor)
        parameters, share = predictor.hidden_matrices(), REMEMBERING[predictor.remembers]
        batch = min(max(BATCH_NUMBERS // table.seat_numbers, LEAST_BATCH), BATCH)
        anywhere = table.draw(updates * batch // LENGTHS[0], rng)
        for update in range(updates):
            length = LENGTHS[update % len(LENGTHS)]
            count = max(1, batch // (length * predictor.seats))
            picks_W = torch.randint(len(rows_P), (count,), generator=rng, device=rng.device)
            first_W, state = rows_P[picks_W], state_of(states, picks_W)
            if len(predictor.models) > 1:  # plain numbers are read with no weights
                state = predictor.renewed(state, table.decisions((first_W - 1) % len(table)))
            remembers_W = torch.rand(count, generator=rng, device=rng.device) < share
            picks_W = torch.randint(len(anywhere), (count,), generator=rng, device=rng.device)
            rows_WT = table.windows(first_W.where(remembers_W, anywhere[picks_W]), length)
            losses = self._losses(table, rows_WT, state, remembers_W)
            loss = masked_mean(losses.objective, table.present_RS[rows_WT])
            rate = self._learning_rate * min((update + 1) / 10, 1 - update / updates)
            self._optimizer.step([self._optimizer.gradients(loss)], rate)
            with torch.no_grad():
                torch._foreach_mul_(parameters, 1 - WEIGHT_DECAY * rate)
            yield

    def state(self) -> State:
        return {
            "predictor": self.predictor.state_dict(),
            "optimizer": self._optimizer.state(),
            "generator": self.rng.get_state(),
            "numbers": [self._scaled_at, self._tested_to, self.predictor.remembers, *self._gains],
        }

    def load(self, state: State) -> None:
        self.predictor.load_state_dict(state["predictor"])
        self._optimizer.load(state["optimizer"])
        self.rng.set_state(state["generator"])
        self._scaled_at, self._tested_to, self.predictor.remembers, *self._gains = state["numbers"]

    def _calibrate(self, table: Table) -> None:
        if rescale := len(table) >= 2 * self._scaled_at:
            self._scaled_at = len(table)
            if not self.predictor.remembers:  # what it has learnt by heart would be in its way
                self.predictor.forget_memory()
                self._gains = [0.0, 0.0]
        now, then = table.pairs(max(1, CALIBRATED_NUMBERS // table.seat_numbers))
        self.predictor.calibrate(now, then, table.rewards_RS[table.scored_RS], rescale)

    def _losses(
        self, table: Table, rows_WT: Tensor, state: RecurrentState, remembers_W: Tensor
    ) -> Losses:
        known = table.observed_RS[rows_WT], table.scored_RS[rows_WT]
        past, happened = table.decisions(rows_WT), table.happened(rows_WT)
        return self.predictor.losses(past, state, happened, known, remembers_W)
