"""Real states to begin from, each with what a network would remember on reaching it.

Shapes: W windows, T decisions, P starts.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.model.networks.policy import Policy, RecurrentState, state_of
from sparring.model.predictor.network import Decisions, Predictor
from sparring.training.imagination.experience import Table

BURN_IN, STRETCH = 64, 64  # decisions: before a window's first start, and among its starts
MOST_STARTS, MOST_NUMBERS = 8192, 6_000_000  # the second is of all the windows' observations

Recall = Callable[[Decisions, RecurrentState], RecurrentState]


class Starts(NamedTuple):
    table: Table
    windows_W: Tensor  # the row of each one's first start
    stride: int
    playing_P: Tensor  # those of all their rows in which the bot has something to decide

    @classmethod
    def draw(cls, table: Table, rng: torch.Generator) -> "Starts":
        numbers = table.seat_numbers * table.ours_RS.shape[1]
        most = min(MOST_STARTS // 16, MOST_NUMBERS // (numbers * (BURN_IN + STRETCH)))
        count = max(4, min(2 * len(table) // STRETCH, most))
        stride = next(each for each in (1, 2, 4) if count * STRETCH <= each * MOST_STARTS)
        windows_W = (table.draw(count, rng) - STRETCH // 2) % len(table)
        rows = table.windows(windows_W, STRETCH)[:, ::stride].t().flatten()
        return cls(table, windows_W, stride, table.playing_R[rows].nonzero()[:, 0])

    @property
    def rows_P(self) -> Tensor:
        rows_WT = self.table.windows(self.windows_W, STRETCH)[:, :: self.stride]
        return rows_WT.t().flatten()[self.playing_P]

    def of_predictor(self, predictor: Predictor) -> RecurrentState:
        return self._states(predictor.recall, predictor.initial_state(len(self.windows_W)))

    @torch.no_grad()
    def of_policy(self, policy: Policy) -> RecurrentState:
        def recall(past_WT: Decisions, state: RecurrentState) -> RecurrentState:
            given = past_WT.observation, past_WT.first, state
            return policy.evaluate_actions(*given, remember=True).state

        state = policy.initial_state(len(self.windows_W), self.table.ours_RS.shape[1])
        return self._states(recall, state) if state else ()

    def _states(self, recall: Recall, state: RecurrentState) -> RecurrentState:
        table, states = self.table, []
        rows_WT = table.windows(self.windows_W - BURN_IN, BURN_IN + STRETCH - self.stride)
        for some_WT in (rows_WT[:, :BURN_IN], *rows_WT[:, BURN_IN:].split(self.stride, dim=1)):
            states.append(state := recall(table.decisions(some_WT), state))
        whole = tuple(torch.cat(parts, dim=1) for parts in zip(*states, strict=True))
        return state_of(whole, self.playing_P)
