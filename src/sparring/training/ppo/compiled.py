"""What `loss_terms` and autograd give for a minibatch, as compiled calls on a CPU.

One tile after another goes forward and back, while its activations are still in the cache.

Shapes: M matches, T decisions, S seats, B of the minibatch, R sequences, N moments.
"""

import numpy as np
import torch
from torch import Tensor

from sparring.kernels.rule import Array
from sparring.kernels.threads import together
from sparring.model.fused.entry import bound
from sparring.model.fused.passes import Pass, Weights
from sparring.model.fused.transfers import Transfer
from sparring.model.networks.sequences import Sequences
from sparring.training.compiled import next_state, surrogate
from sparring.training.compiled.choices import Choices
from sparring.training.compiled.next_state import HeadLoss, Questions
from sparring.training.ppo.config import PpoConfig
from sparring.training.ppo.loss import STATE_LOSS_THINNING, moves_of
from sparring.training.ppo.rollout import RolloutWorker, Targets


class CompiledLoss:
    """For one worker's rollouts. Each call overwrites `grads`."""

    @staticmethod
    def of(worker: RolloutWorker, config: PpoConfig) -> "CompiledLoss | None":
        """None for a network that needs autograd."""
        policy, out = worker.policy, worker.rollout
        dynamics = policy.dynamics if worker.transitions else None
        sequences = Sequences.of(policy, out.observation, out.first, dynamics is not None)
        head = HeadLoss.of(dynamics.player) if sequences and dynamics else None
        if sequences is None or (dynamics and head is None):
            return None
        return CompiledLoss(worker, config, sequences, head)

    def __init__(
        self, worker: RolloutWorker, config: PpoConfig, sequences: Sequences, head: HeadLoss | None
    ) -> None:
        self._worker, self._config, self._sequences, self._head = worker, config, sequences, head
        self._weights = Weights(sequences.routine)
        self._choices = Choices(worker.policy, worker.rollout.observation)
        self._learns_MS = worker.rollout.learns.numpy()
        self._terms = surrogate.ENTROPIES + 2 * len(worker.policy.spec.heads)
        self._by_deviations_L = np.zeros(worker.policy.spec.logits, np.float32)
        self.grads = self._weights.grads | (head.weights.grads if head else {})
        if (deviations_L := self._choices.deviations_L) is not None:
            self.grads[deviations_L] = torch.from_numpy(self._by_deviations_L)
        self._threads = [_Tiles(self._weights, self._choices, sequences, worker, head)]
        self._advantages: Tensor | None = None

    def __call__(self, targets: Targets, rows_B: Tensor, anchor_weight: float) -> dict[str, float]:
        if targets.advantages is not self._advantages:
            self._read(targets)
        config, weights, head = self._config, self._weights, self._head
        order_R, asked = self._plan(rows_B.numpy())
        acted, present = (1 / max(count, 1) for count in self._counts_R2[order_R].sum(0).tolist())
        scaled = acted, config.value_weight * present, config.entropy_weight * acted
        settings = np.array([config.clip, *scaled, anchor_weight * acted], np.float32)
        share = next_state.shares(asked.answers) if asked else (0.0, 0.0)
        for each in (weights, head.weights) if head else (weights,):
            each.refresh()
        spans = weights.routine.spans(len(order_R), learning=True)
        sums = np.zeros((len(spans), self._terms + len(self._by_deviations_L)), np.float32)
        state_losses, parts = [0.0] * len(spans), iter(list(enumerate(spans)))
        threads = min(torch.get_num_threads(), len(spans))
        while len(self._threads) < threads:
            job = weights, self._choices, self._sequences, self._worker, head and head.twin()
            self._threads.append(_Tiles(*job))
            self._threads[-1].read(*self._known)

        def work(thread: int) -> None:
            tiles = self._threads[thread]
            for part, (begin, end) in parts:
                for at in range(begin, end, tiles.trunk.room):
                    own_R = order_R[at : at + tiles.trunk.room]
                    tiles.forward(own_R, settings, sums[part])
                    if asked:
                        state_losses[part] += tiles.ask(asked, at, share, config.state_weight, part)
                    tiles.trunk.backward(len(own_R), part)

        together(work, threads)
        for each in (weights, head.weights) if head else (weights,):
            each.finish()
        totals = torch.from_numpy(sums).sum(dim=0).numpy()
        self._by_deviations_L[:] = totals[self._terms :]
        more = {"state_loss": sum(state_losses)} if head else {}
        anchor = None if targets.reference_logits is None else anchor_weight
        return self._named(totals.tolist(), acted, present, anchor, more)

    def _read(self, targets: Targets) -> None:
        """Once for each rollout."""
        out, sequences = self._worker.rollout, self._sequences
        of_seats = targets.advantages, targets.returns, out.present
        labels = surrogate.labels(of_seats, (out.actions, out.counted, out.log_probs))
        known = labels, self._choices.marks(out.observation), targets.reference_logits
        with torch.no_grad():
            inputs = sequences.inputs(out.observation, out.first)
        arranged = [each if each is None else sequences.arranged(each) for each in known]
        self._known = inputs, sequences.policy.fused_state(out.state), arranged
        for tiles in self._threads:
            tiles.read(*self._known)
        counts = (sequences.arranged(each).flatten(1).sum(1) for each in (out.acted, out.present))
        self._counts_R2, self._advantages = torch.stack(list(counts), 1).numpy(), targets.advantages

    def _plan(self, rows_B: Array) -> tuple[Array, Questions | None]:
        """The sequences with a seat that learns. Those whose next state is predicted come first."""
        learns_MS, asked = self._learns_MS, None
        if rows_B.ndim == 2:
            return rows_B[:, 1] * len(learns_MS) + rows_B[:, 0], None
        some = -(-len(rows_B) // STATE_LOSS_THINNING) if self._head else 0
        known_B = learns_MS[rows_B].all(axis=1) & (np.arange(len(rows_B)) < some)
        groups = [rows_B[known_B], rows_B[~known_B]]
        if len(groups[0]):
            asked = self._questions(torch.from_numpy(groups[0]))
        if self._sequences.each > 1:
            pairs = ((rows, *learns_MS[rows].T.nonzero()) for rows in groups)
            groups = [seats * len(learns_MS) + rows[at] for rows, seats, at in pairs]
        return np.concatenate(groups), asked

    def _questions(self, rows_B: Tensor) -> Questions:
        worker = self._worker
        assert worker.transitions and worker.policy.dynamics
        moves = moves_of(worker.rollout, rows_B)
        features_NSF, changes, known_N1 = moves.described(worker.transitions)
        actions_NSH = worker.rollout.actions.index_select(0, rows_B).flatten(0, 1)
        marked_NSF = worker.policy.dynamics.marked(actions_NSH)
        parts = features_NSF, marked_NSF, next_state.answers(changes, known_N1)
        features, actions, answers = (
            self._sequences.arranged(each.unflatten(0, (len(rows_B), -1))).flatten(0, -2)
            for each in parts
        )
        return Questions(features, actions, answers, np.arange(len(answers), dtype=np.int64))

    def _named(
        self,
        sums: list[float],
        acted: float,
        present: float,
        anchor_weight: float | None,
        more: dict[str, float],
    ) -> dict[str, float]:
        config, heads = self._config, self._worker.policy.spec.heads
        terms = more | {
            "policy_loss": -sums[surrogate.GAIN] * acted,
            "value_loss": sums[surrogate.VALUE_LOSS] * present,
            "entropy": sums[surrogate.ENTROPY] * acted,
            "approx_kl": sums[surrogate.APPROX_KL] * acted,
            "clipped_share": sums[surrogate.CLIPPED] * acted,
        }
        weights = {
            "policy_loss": 1.0,
            "value_loss": config.value_weight,
            "entropy": -config.entropy_weight,
        } | dict.fromkeys(more, config.state_weight)
        if anchor_weight is not None:
            terms["anchor_kl"] = sums[surrogate.ANCHOR_KL] * acted
            weights["anchor_kl"] = anchor_weight
        terms["loss"] = sum(weight * terms[name] for name, weight in weights.items())
        for at, head in enumerate(heads, surrogate.ENTROPIES):
            terms[f"entropy_{head.name}"] = sums[at] / max(sums[at + len(heads)], 1)
        return terms


class _Tiles:
    """One thread's memory, which holds a tile."""

    def __init__(
        self,
        weights: Weights,
        choices: Choices,
        sequences: Sequences,
        worker: RolloutWorker,
        head: HeadLoss | None,
    ) -> None:
        room, scheme = weights.routine.plans[True].tile, choices.scheme
        self._inputs = [torch.zeros(room, *each.shape[1:]) for each in sequences.pattern]
        state = sequences.policy.fused_state(worker.rollout.state)
        self._state = [torch.zeros(len(part), room, *part.shape[2:]) for part in state]
        self.trunk, self._head = Pass(weights, self._inputs, self._state, room), head
        self.trunk.give(self._inputs)
        self._rows = self.trunk.outputs[1][0].numel()  # of one sequence
        self._by_latents = self.trunk.by_outputs[2].numpy() if head else None
        widths = surrogate.ACTIONS + 3 * len(scheme.halves), scheme.marks, int(scheme.starts[-1])
        self._known = [torch.zeros(room, self._rows * width) for width in widths]
        self._room, floats = choices.room(surrogate.room_vectors(scheme)), np.zeros(0, np.float32)
        self._differentiate = bound(
            surrogate.differentiate, scheme, then=((0,) * 8, floats, 0, floats)
        )

    def read(
        self, inputs: list[Tensor], state: tuple[Tensor, ...], known: list[Tensor | None]
    ) -> None:
        """Where tiles are taken from. `known` are the labels, marks and reference's logits."""
        pairs = list(zip(self._inputs, inputs, strict=True))
        for own, part in zip(self._state, state, strict=True):
            pairs += zip(own, part, strict=True)
        given = list(zip(self._known, known, strict=True))
        self._take = Transfer(pairs + [(to, of.flatten(1)) for to, of in given if of is not None])
        tensors = self._room, *self.trunk.outputs[:2], *self.trunk.by_outputs[:2]
        self._addresses = (
            *(each.data_ptr() for each in tensors),
            *(0 if of is None else to.data_ptr() for to, of in given),
        )

    def forward(self, sequences_R: Array, settings: Array, sums: Array) -> None:
        self._take(sequences_R)
        self.trunk.forward(len(sequences_R))
        self._differentiate(self._addresses, settings, len(sequences_R) * self._rows, sums)
        if self._by_latents is not None:
            self._by_latents.fill(0)

    def ask(
        self, asked: Questions, first: int, share: tuple[float, float], weight: float, part: int
    ) -> float:
        """The loss of those questions that are about this tile, whose `first` sequence is given."""
        begin = first * self._rows
        count = min(len(asked.rows) - begin, self.trunk.room * self._rows)
        if count <= 0 or self._head is None:
            return 0.0
        features, actions, answers = (each[begin : begin + count] for each in asked[:3])
        own = Questions(features, actions, answers, asked.rows[:count])
        return self._head(own, self.trunk, share, weight, part)
