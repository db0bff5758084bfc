"""A policy's decisions in PPO: its routine, and then one call that samples every head.

Shapes: M matches, T decisions, S seats, N = M * S, H action heads.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from sparring.core.spaces import Observation
from sparring.kernels.rule import Array
from sparring.model.distribution import normal_of
from sparring.model.fused.entry import bound, entry
from sparring.model.fused.passes import Pass, Weights
from sparring.model.fused.vectors import ELEMENTS, floats_at, flush_denormals, load, restore_mode
from sparring.model.networks.policy import RecurrentState
from sparring.model.networks.sequences import Sequences
from sparring.training.compiled import choices
from sparring.training.compiled.choices import Choices, Scheme


class Acting:
    """Reads `seen` and `first_M`, updates `state`, and overwrites the `decision`.

    That is the actions MSH, their log probabilities MSH and the values MS.
    """

    def __init__(
        self,
        sequences: Sequences,
        seen: Observation,
        first_M: Tensor,
        state: RecurrentState,
        decision: tuple[Tensor, ...],
    ) -> None:
        self._sequences, self._seen, self._first_M = sequences, seen, first_M
        self._choices, (matches, seats) = Choices(sequences.policy, seen), seen.batch_shape
        weights = Weights(sequences.routine, learning=False)
        own = sequences.pattern, sequences.policy.fused_state(state), matches * sequences.each
        self._pass, self._room = Pass(weights, *own), self._choices.room(2)
        self._order_N = sequences.places(matches, 1, seats).flatten().argsort()
        self._decide = bound(
            _decide,
            self._choices.scheme,
            tuple(each.data_ptr() for each in (self._room, *self._pass.outputs)),
            self._order_N.numpy(),
            *(each.flatten(0, 1).numpy() for each in decision),
            then=(0, 0),
        )

    def begin(self, at_once: int, rng: torch.Generator) -> None:
        """Takes the policy's weights. Random numbers are drawn for `at_once` decisions."""
        self._pass.weights.refresh()
        self._draws = self._drawn(at_once, rng)

    def _drawn(self, decisions: int, rng: torch.Generator) -> Iterator[Tensor]:
        halves_H = self._choices.scheme.halves
        while True:
            draws_THN = torch.rand(decisions, len(halves_H), len(self._order_N), generator=rng)
            if self._sequences.each > 1:
                draws_THN = draws_THN.index_select(2, self._order_N)
            for head in halves_H.nonzero()[0].tolist():
                draws_THN[:, head] = normal_of(draws_THN[:, head])
            yield from draws_THN.unbind()

    def __call__(self) -> None:
        sequences, draws_HN = self._sequences, next(self._draws)
        self._pass.give(sequences.inputs(self._seen, self._first_M))
        self._pass.forward(self._pass.room)
        marks = self._choices.marks(self._seen)
        marks = marks if marks is None else sequences.arranged(marks[:, None])
        self._decide(0 if marks is None else marks.data_ptr(), draws_HN.data_ptr())


@entry
def _decide(
    scheme: Scheme,
    addresses: tuple[int, ...],
    order: Array,
    actions: Array,
    log_probs: Array,
    values: Array,
    marks: int,
    draws: int,
) -> None:
    room, logits, found_values = addresses
    mode, block, n = flush_denormals(), floats_at(room), len(order)
    chosen = block + choices.block_vectors(scheme) * ELEMENTS
    for i in range(0, n, ELEMENTS):
        count = min(n - i, ELEMENTS)
        choices.read(scheme, block, floats_at(logits), floats_at(marks), i, count)
        for head in range(len(scheme.halves)):
            choices.normalise(scheme, block, head)
            draw = load(floats_at(draws) + (head * n + i), count)
            action = choices.sample(scheme, block, head, draw)
            choices.put(chosen, 0, action)
            choices.put(chosen, 1, choices.log_prob(scheme, block, head, action))
            for element in range(count):
                actions[order[i + element], head] = chosen[element]
                log_probs[order[i + element], head] = chosen[ELEMENTS + element]
        for element in range(i, i + count):
            values[order[element]] = floats_at(found_values)[element]
    restore_mode(mode)
