"""A next-state head's loss, with the gradients of its weights and of the latents that it reads.

Shapes: Q questions, D width, F features.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparring.games.transitions import Changes
from sparring.kernels.rule import Array, f32
from sparring.model.fused.copies import move
from sparring.model.fused.entry import bound, entry
from sparring.model.fused.functions import add_to, sigmoid, softplus
from sparring.model.fused.passes import Pass, Weights
from sparring.model.fused.vectors import (
    ELEMENTS,
    floats_at,
    flush_denormals,
    if_less,
    load,
    restore_mode,
    splat,
    store,
    total,
)
from sparring.model.networks.dynamics import HUBER_BETA, Head

ROOM_STEP = 256  # questions


class Questions(NamedTuple):
    """All are contiguous."""

    features: Tensor  # (Q, F)
    actions: Tensor  # (Q, F), as `Dynamics.marked` gives them
    answers: Tensor  # (Q, F): the motion, the events, and whether each of the two counts
    rows: Array  # (Q,) of the latents


def answers(changes: Changes, counted: Tensor) -> Tensor:
    valid = (changes.motion_valid & counted)[..., None], (changes.events_valid & counted)[..., None]
    return torch.cat((changes.motion, changes.events, *valid), dim=-1)


def shares(answers_QF: Tensor) -> tuple[float, float]:
    """Of one motion and of one question's events, in the mean over these."""
    motions, events = np.einsum("qf->f", answers_QF.numpy()[:, -2:]).tolist()
    return 1 / max(motions, 1), 1 / max(events, 1)


class HeadLoss:
    """Several of them, each on a thread of its own, may share `weights`."""

    def __init__(self, weights: Weights, pattern: list[Tensor], motions: int) -> None:
        self.weights, self._pattern, self.motions = weights, pattern, motions
        self._make_room(ROOM_STEP)
        rows = np.zeros(0, np.int64)
        self._gather = bound(_gather, then=(0, 0, 0, 0, rows))
        self._differ = bound(_differ, then=((0, 0, 0), (0, 0, 0), 0.0, 0.0, 0.0))
        self._scatter = bound(_scatter, then=(0, 0, 0, rows))

    @staticmethod
    def of(head: Head) -> "HeadLoss | None":
        found = head.routine()
        return None if found is None else HeadLoss(Weights(found[0]), found[1], head.motions)

    @property
    def predicted(self) -> Tensor:
        """Its first rows are of the last questions."""
        return self._pass.outputs[0]

    def twin(self) -> "HeadLoss":
        return HeadLoss(self.weights, self._pattern, self.motions)

    def __call__(
        self,
        asked: Questions,
        trunk: Pass,
        share: tuple[float, float],
        weight: float,
        part: int | None = None,
    ) -> float:
        """Adds `weight` times its gradient to the sums, and to that of the `trunk`'s latents."""
        count, width = len(asked.rows), self._latents_QD.shape[1]
        if count > self._pass.room:
            self._make_room(count)
        own, latents, outputs = self._pass, trunk.outputs[2], self.predicted.shape[1]
        if asked.answers.shape != (count, outputs + 2) or not asked.answers.is_contiguous():
            raise ValueError(f"expected {count} contiguous answers of {outputs} outputs")
        ends = self._latents_QD.data_ptr(), latents.data_ptr()
        if not self._gather(*ends, width, latents.numel() // width, asked.rows):
            raise IndexError("a question is about a seat that is not there")
        own.give((asked.features, self._latents_QD, asked.actions))
        own.forward(count)
        places = own.outputs[0].data_ptr(), own.by_outputs[0].data_ptr(), asked.answers.data_ptr()
        loss: float = self._differ(places, (count, self.motions, outputs), *share, weight)
        own.backward(count, part)
        self._scatter(
            trunk.by_outputs[2].data_ptr(), own.by_inputs[1].data_ptr(), width, asked.rows
        )
        return loss

    def _make_room(self, count: int) -> None:
        self._pass = Pass(self.weights, self._pattern, (), -(-count // ROOM_STEP) * ROOM_STEP)
        self._latents_QD = torch.zeros_like(self._pass.by_inputs[1])


@entry
def _gather(to: int, of: int, width: int, bound: int, rows: Array) -> bool:
    for at in range(len(rows)):
        if not 0 <= rows[at] < bound:
            return False
        move(floats_at(to) + at * width, floats_at(of) + rows[at] * width, width)
    return True


@entry
def _scatter(to: int, of: int, width: int, rows: Array) -> None:
    """It leaves zeros behind, for the next way back to add to."""
    for at in range(len(rows)):
        for i in range(0, width, ELEMENTS):
            own = floats_at(of) + (at * width + i)
            add_to(floats_at(to) + (rows[at] * width + i), load(own, width - i), width - i)
            store(own, 0, width - i)


@entry
def _differ(
    addresses: tuple[int, ...],
    sizes: tuple[int, ...],
    motion_share: float,
    event_share: float,
    weight: float,
) -> float:
    """As `change_loss`."""
    (count, motions, outputs), mode, loss = sizes, flush_denormals(), splat(0)
    motion_share, event_share = (
        motion_share / max(motions, 1),
        event_share / max(outputs - motions, 1),
    )
    for row in range(count):
        found, grad = (
            floats_at(addresses[0]) + row * outputs,
            floats_at(addresses[1]) + row * outputs,
        )
        answer = floats_at(addresses[2]) + row * (outputs + 2)
        share = f32(motion_share) * answer[outputs]
        for i in range(0, motions, ELEMENTS):
            miss = load(found + i, motions - i) - load(answer + i, motions - i)
            slope = miss * (1 / HUBER_BETA)
            slope = if_less(slope, -1, -1, if_less(1, slope, 1, slope))
            loss += share * slope * (miss - slope * (HUBER_BETA / 2))
            store(grad + i, slope * share * weight, motions - i)
        share = f32(event_share) * answer[outputs + 1]
        for i in range(motions, outputs, ELEMENTS):
            logit, happened = load(found + i, outputs - i), load(answer + i, outputs - i)
            store(grad + i, softplus(logit) - logit * happened, outputs - i)
            loss += share * load(grad + i, outputs - i)  # with zeros beyond the events
            store(grad + i, (sigmoid(logit) - happened) * share * weight, outputs - i)
    restore_mode(mode)
    return float(total(loss))
