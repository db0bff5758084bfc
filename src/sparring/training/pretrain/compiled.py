"""What `segment_loss` and autograd give, as compiled calls on a CPU.

A small torch call takes as long for one segment as for many. So whatever does not depend on the
weights is worked out for a whole stretch of segments at once.

Shapes: K segments of a stretch, B lanes, T decisions, S seats, H action heads, Q questions.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparring.core.source import Source
from sparring.data.feed import Segment
from sparring.games.interface import Game
from sparring.games.transitions import Transitions
from sparring.model.fused.entry import bound
from sparring.model.fused.passes import Pass, Weights
from sparring.model.networks.policy import Policy, RecurrentState
from sparring.model.networks.sequences import Sequences
from sparring.training.compiled import imitation
from sparring.training.compiled.choices import Choices
from sparring.training.compiled.next_state import HeadLoss, Questions, answers, shares
from sparring.training.moves import Moves
from sparring.training.optimizer import Means
from sparring.training.pretrain.lesson import Lesson, find_flights, lesson_of, nearness
from sparring.training.pretrain.loss import ALL, EVEN, ODD, LossConfig


class _Prepared(NamedTuple):
    """One segment."""

    inputs: Sequence[Tensor]
    labels: Tensor
    marks: Tensor | None
    totals: list[float]  # of the choices' weights, the seats that are real, and the rows that are


class _Asked(NamedTuple):
    players: Questions  # of every decision, or of the even ones
    flights: Questions | None
    odd: tuple[Moves, Tensor] | None  # with their marked actions


class CompiledLoss:
    """For one worker's lanes, whose `state` it updates in place. Each call overwrites `grads`."""

    @staticmethod
    def of(
        model: Policy,
        game: Source,
        predicts: bool,
        state: RecurrentState,
        shape: tuple[int, int, int],
        config: LossConfig,
    ) -> "CompiledLoss | None":
        """None for a network that needs autograd. `shape` is BTS."""
        seen_T = model.spec.zeros(shape[1], shape[2], model.device)
        first_1T = torch.zeros(1, shape[1], dtype=torch.bool, device=model.device)
        sequences = Sequences.of(model, seen_T.map(lambda part: part[None]), first_1T, predicts)
        networks = model.dynamics.heads() if sequences and predicts and model.dynamics else []
        heads = [head for head in map(HeadLoss.of, networks) if head]
        if sequences is None or len(heads) < len(networks):
            return None
        return CompiledLoss(sequences, Choices(model, seen_T), heads, game, state, shape, config)

    def __init__(
        self,
        sequences: Sequences,
        choices: Choices,
        heads: list[HeadLoss],
        game: Source,
        state: RecurrentState,
        shape: tuple[int, int, int],
        config: LossConfig,
    ) -> None:
        self._sequences, self._choices, self._heads = sequences, choices, heads
        self._game, self._config, self._model = game, config, sequences.policy
        own = sequences.pattern, sequences.policy.fused_state(state), shape[0] * sequences.each
        self._trunk = trunk = Pass(Weights(sequences.routine), *own)
        self._weights = [trunk.weights, *(head.weights for head in heads)]
        self.grads = {each: grad for own in self._weights for each, grad in own.grads.items()}
        spec, self._places_BTS = self._model.spec, sequences.places(*shape)
        self._odd_rows = self._places_BTS[:, ODD].flatten().numpy()
        self._sums = np.zeros(imitation.ERRORS + 2 * len(spec.heads), np.float32)
        by_deviations_L = np.zeros(spec.logits, np.float32)
        if choices.deviations_L is not None:
            self.grads[choices.deviations_L] = torch.from_numpy(by_deviations_L)
        self._room = choices.room(imitation.room_vectors(choices.scheme))
        tensors = self._room, *trunk.outputs[:2], *trunk.by_outputs[:2]
        self._addresses = tuple(each.data_ptr() for each in tensors)
        self._by_latents = trunk.by_outputs[2].numpy() if heads else np.zeros(0)
        fixed = choices.scheme, np.array(nearness(spec.heads), np.float32), self._sums
        self._imitate = bound(
            imitation.differentiate, *fixed, by_deviations_L, then=((0,) * 7, 0, 0.0, 0.0)
        )
        self._stretch: Segment | None = None

    @torch.no_grad()
    def __call__(self, segment: Segment, transitions: Transitions | None, means: Means) -> None:
        if (stretch := segment.stretch or segment) is not self._stretch:
            self._prepare(stretch, transitions)
        config, trunk = self._config, self._trunk
        inputs, labels, marks, (weight, seats, rows) = self._prepared[segment.number]
        for each in self._weights:
            each.refresh()
        trunk.give(inputs)
        trunk.forward(trunk.room)
        heads, per_seat = len(self._model.spec.heads), 1 / max(seats, 1)
        per_choice = heads / max(weight, 1)
        known = labels.data_ptr(), 0 if marks is None else marks.data_ptr()
        scales = per_choice, config.value_weight * per_seat
        self._imitate(self._addresses + known, self._places_BTS.numel(), *scales)
        sums = self._sums.tolist()
        losses = {
            "action_loss": sums[imitation.SURPRISE] * per_choice,
            "value_loss": sums[imitation.VALUE_LOSS] * per_seat,
        }
        losses["loss"] = losses["action_loss"] + config.value_weight * losses["value_loss"]
        if transitions:
            losses["state_loss"] = self._predict(self._asked[segment.number], transitions)
            losses["loss"] += config.state_weight * losses["state_loss"]
        trunk.backward(trunk.room)
        for each in self._weights:
            each.finish()
        means.add(losses, rows)
        self._score(sums, means)

    def _predict(self, asked: _Asked, transitions: Transitions) -> float:
        def ask(head: HeadLoss, questions: Questions, part: float) -> float:
            weight = self._config.state_weight * part
            return part * head(questions, self._trunk, shares(questions.answers), weight)

        self._by_latents.fill(0)
        player, answers_QF = self._heads[0], asked.players.answers
        loss = ask(player, asked.players, 0.5 if asked.odd else 1.0)
        if asked.odd:
            moves, actions_QF = asked.odd
            known_QF, motion = answers_QF.numpy(), slice(player.motions)
            miss_QF = player.predicted.numpy()[: len(known_QF), motion] - known_QF[:, motion]
            miss_QF[known_QF[:, -2] == 0] = 0
            lanes, _, seats = self._places_BTS.shape
            miss_BTSF = torch.from_numpy(miss_QF.reshape(lanes, -1, seats, player.motions))
            moves = moves.drifted(miss_BTSF, transitions)
            features_QF, answers_QF = _about_players(moves, transitions)
            loss += ask(player, Questions(features_QF, actions_QF, answers_QF, self._odd_rows), 0.5)
        return loss + (ask(self._heads[1], asked.flights, 1.0) if asked.flights else 0)

    def _score(self, sums: list[float], means: Means) -> None:
        places = {
            "error_on_change": imitation.CHANGE_ERRORS,
            "action_error_on_change": imitation.ACTION_CHANGE_ERRORS,
        } | ({"action_error": imitation.ACTION_ERRORS} if self._config.clone else {})
        for number, head in enumerate(self._model.spec.heads):
            places[f"error_{head.name}"] = imitation.ERRORS + 2 * number
        for name, at in places.items():
            means.add({name: sums[at] / max(sums[at + 1], 1)}, sums[at + 1])

    def _prepare(self, stretch: Segment, transitions: Transitions | None) -> None:
        config, sequences, lanes = self._config, self._sequences, len(self._places_BTS)
        lesson = lesson_of(
            self._game, stretch, self._model.device, config.threat_weight, config.clone
        )
        count = len(lesson.first) // lanes

        def by_segment(arranged: Tensor) -> Sequence[Tensor]:
            by_seat = torch.unflatten(arranged, 0, (sequences.each, count, lanes))
            return by_seat.transpose(0, 1).flatten(1, 2).contiguous().unbind()

        of_seats = (each[..., None] for each in (lesson.returns, lesson.real, lesson.weights))
        of_heads = lesson.expert_actions, lesson.counted.byte() + lesson.changed
        labels = sequences.arranged(torch.cat((*of_seats, *of_heads), dim=3))
        marks = self._choices.marks(lesson.observation)
        counts = (
            lesson.counted * lesson.weights[..., None],
            lesson.real,
            lesson.rows["real"][:, :-1],
        )
        totals_K3 = torch.stack([each.reshape(count, -1).sum(1) for each in counts], dim=1)
        parts = zip(
            zip(*map(by_segment, sequences.inputs(lesson.observation, lesson.first)), strict=True),
            by_segment(labels),
            [None] * count if marks is None else by_segment(sequences.arranged(marks)),
            totals_K3.tolist(),
            strict=True,
        )
        self._prepared = list(itertools.starmap(_Prepared, parts))
        self._asked = self._questions(stretch, lesson, transitions) if transitions else []
        self._stretch = stretch

    def _questions(
        self, stretch: Segment, lesson: Lesson, transitions: Transitions
    ) -> list[_Asked]:
        assert self._model.dynamics and isinstance(self._game, Game)
        places_BTS, two_step = self._places_BTS, self._config.two_step
        lanes, times = len(places_BTS), EVEN if two_step else ALL
        count = len(lesson.first) // lanes
        actions_NSF = self._model.dynamics.marked(lesson.actions.flatten(0, 1))
        actions_BTSF = actions_NSF.unflatten(0, lesson.first.shape)

        def by_segment(tensor: Tensor) -> Sequence[Tensor]:
            return tensor.reshape(count, -1, tensor.shape[-1]).contiguous().unbind()

        features_QF, answers_QF = _about_players(lesson.moves(times), transitions)
        rows = places_BTS[:, times].flatten().numpy()
        parts = map(by_segment, (features_QF, actions_BTSF[:, times], answers_QF))
        players = [Questions(f, a, b, rows) for f, a, b in zip(*parts, strict=True)]
        odd: Sequence[tuple[Moves, Tensor] | None] = [None] * count
        if two_step:
            split = (each.contiguous().split(lanes) for each in lesson.moves(ODD))
            moves = map(Moves._make, zip(*split, strict=True))
            odd = list(zip(moves, by_segment(actions_BTSF[:, ODD]), strict=True))
        flights = self._flights(stretch, actions_NSF, count) if self._heads[1:] else [None] * count
        return list(itertools.starmap(_Asked, zip(players, flights, odd, strict=True)))

    def _flights(self, stretch: Segment, actions_NSF: Tensor, count: int) -> list[Questions]:
        assert isinstance(self._game, Game)
        flights, changes, continues_Q = find_flights(self._game, stretch)
        places_NS, order_Q = self._places_BTS.flatten(0, 1), flights.rows.argsort(stable=True)
        moments_Q, seats_Q = flights.rows[order_Q], flights.seats[order_Q]
        sizes = torch.bincount(moments_Q // len(places_NS), minlength=count).tolist()
        parts = (
            flights.features[order_Q].contiguous(),
            actions_NSF[moments_Q, seats_Q],
            answers(changes, continues_Q)[order_Q],
            places_NS[moments_Q % len(places_NS), seats_Q],
        )
        split = zip(*(each.split(sizes) for each in parts), strict=True)
        return [Questions(f, a, b, rows.numpy()) for f, a, b, rows in split]


def _about_players(moves: Moves, transitions: Transitions) -> tuple[Tensor, Tensor]:
    """The features QF and the answers QF."""
    features_NSF, changes, continues_N1 = moves.described(transitions)
    return features_NSF.flatten(0, 1).contiguous(), answers(changes, continues_N1).flatten(0, 1)
