"""From what each seat saw and did, a mixture over its next observation, reward and ending.

Shapes: M copies, T decisions, S seats, N = M * T * S, H action heads, K components, F features.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core.names import MASKS
from sparring.core.spaces import Continuous, EntitySet, EnvSpec, Image, Integers, Observation
from sparring.errors import SparringError, check_range
from sparring.model.distribution import effective
from sparring.model.layers.normaliser import LIMIT
from sparring.model.networks.policy import RecurrentState
from sparring.model.predictor.columns import OUTPUTS
from sparring.model.predictor.layers import Memory, Trunk
from sparring.model.predictor.parts import (
    Choices,
    Numbers,
    PartModel,
    Pixels,
    Reading,
    Rows,
    chosen,
)
from sparring.model.predictor.rewards import KINDS, Rewards

MEMORY_WIDTH = 64
CHANGE_GAIN = 4  # since a decision changes most features by far less than their spread
NAMED_SEATS = 8  # with more, a seat is told only the mean of the others
MOST_PIXELS, MOST_OUTPUTS = 64 * 64, 1 << 16
MIXED_COLUMNS = 96  # a mixture of many more numbers is seldom worth its work


@dataclass
class PredictorConfig:
    width: int = 128
    blocks: int = 2
    components: int = 4  # of the mixture

    def check(self, key: str) -> None:
        check_range(f"{key}.width", self.width, 16, 2048)
        check_range(f"{key}.blocks", self.blocks, 1, 24)
        check_range(f"{key}.components", self.components, 1, 32)
        if self.width % 16:
            raise SparringError(f"{key}.width={self.width} must be a multiple of 16")


class Decisions(NamedTuple):
    """(M, T, S, ...), or without T."""

    observation: Observation
    actions: Tensor
    ours: Tensor  # the seats whose actions are known. What the others do is part of the game.
    present: Tensor  # the seats that have not left. What another's observation holds is not read.
    first: Tensor  # no S

    def timed(self) -> "Decisions":
        seen = self.observation.map(lambda part: part[:, None])
        return Decisions(seen, *(each[:, None] for each in self[1:]))


class Prediction(NamedTuple):
    observation: Observation
    rewards: Tensor
    terminated: Tensor


class Losses(NamedTuple):
    """(M, T, S). All but the objective are negative log likelihoods."""

    objective: Tensor
    observation: Tensor
    reward: Tensor
    ending: Tensor


def obstacle(spec: EnvSpec) -> str | None:
    """Why a game is too large to be predicted, if it is."""
    for name, part in spec.parts.items():
        if isinstance(part, Image) and part.height * part.width > MOST_PIXELS:
            return f"`{name}` has {part.height} by {part.width} pixels, over {MOST_PIXELS:,} in all"
    sizes = (
        sum(part.counts) if isinstance(part, Integers) else OUTPUTS * math.prod(part.shape[-1:])
        for part in spec.parts.values()
    )
    if (outputs := sum(sizes) + spec.logits) > MOST_OUTPUTS:
        return f"it takes {outputs:,} outputs to predict, over {MOST_OUTPUTS:,}"
    return None


class Predictor(nn.Module):
    def __init__(self, spec: EnvSpec, seats: int, config: PredictorConfig) -> None:
        super().__init__()
        self.spec, self.seats, self.config = spec, seats, config
        likes = {name: part.shape[2:] for name, part in spec.zeros(1, seats, "meta").items()}
        kinds = {name: spec.parts.get(name) for name in likes}
        apart = {n: p for n, p in kinds.items() if isinstance(p, Integers | EntitySet | Image)}
        plain = {name: shape for name, shape in likes.items() if name not in apart}
        pictures = [likes[name] for name, part in apart.items() if isinstance(part, Image)]
        wide = sum(map(math.prod, (*plain.values(), *pictures))) > MIXED_COLUMNS
        self._components = k = 1 if wide else config.components
        self.models: list[PartModel] = [Numbers(plain, k)]
        for name, part in apart.items():
            if isinstance(part, Integers):
                self.models.append(Choices(name, part, k))
            else:
                self.models.append(
                    Pixels(name, part, k) if isinstance(part, Image) else Rows(name, part, k)
                )
        self.parts, self.reward = nn.ModuleList(self.models), Rewards()
        acted = sum(1 if isinstance(head, Continuous) else head.size for head in spec.heads)
        own = sum(each.features for each in self.models) + acted + 2
        inputs = own if seats == 1 else (own + 1) * seats if seats <= NAMED_SEATS else 2 * own
        self._widths = [k, k, Rewards.outputs * k, *(each.outputs for each in self.models)]
        self.memory = Memory(inputs, MEMORY_WIDTH)
        self._inputs, known = inputs, 2 * inputs + MEMORY_WIDTH
        # The reward's kind is drawn first, or a prize could be won again and again, and never go.
        self.events = Trunk(known, config.width, 1, KINDS)
        self.trunk = Trunk(known + KINDS, config.width, config.blocks, sum(self._widths))
        # With few steps, or in a game that hides nothing, a memory only learns them by heart.
        self.remembers = False
        others = [[other for other in range(seats) if other != seat] for seat in range(seats)]
        self._others_SS = nn.Buffer(torch.tensor(others, dtype=torch.long), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._others_SS.device

    def initial_state(self, copies: int) -> RecurrentState:
        """By seat and copy, as a policy's is."""
        shapes = *self.memory.time.state_shapes, (self._inputs,)
        return tuple(torch.zeros(self.seats, copies, *each, device=self.device) for each in shapes)

    @torch.no_grad()
    def calibrate(
        self, now_N: Observation, then_N: Observation, rewards_N: Tensor, rescale: bool
    ) -> None:
        for model in self.models:
            model.calibrate(now_N, then_N, rescale)
        self.reward.calibrate(rewards_N, rescale)

    @torch.no_grad()
    def recall(self, past_MT: Decisions, state: RecurrentState) -> RecurrentState:
        """The state after these decisions."""
        return self._remembered(self._read(past_MT)[0], past_MT.first, state)[1]

    @torch.no_grad()
    def renewed(self, state: RecurrentState, last_M: Decisions) -> RecurrentState:
        """With its last decision read by today's weights, whose drift would pass for a change."""
        return *state[:-1], self._read(last_M.timed())[0][:, 0].movedim(1, 0)

    def losses(
        self,
        past_MT: Decisions,
        state: RecurrentState,
        happened_MT: Prediction,
        known_MTS: tuple[Tensor, Tensor],
        remembers_M: Tensor,
    ) -> Losses:
        """`known` is where the next observation is, and where the reward and the ending are."""
        x_MTSF, now_N, readings = self._read(past_MT)
        memory_MTSF = self._remembered(x_MTSF, past_MT.first, state)[0]
        memory_MTSF = memory_MTSF * remembers_M[:, None, None, None]
        known_NF, then_N = self._known(x_MTSF, memory_MTSF), _flat(happened_MT.observation)
        observed_N1, scored_N1 = (each.reshape(-1, 1) for each in known_MTS)
        rewards_N = happened_MT.rewards.flatten()
        kinds_N4 = _one_hot(self.reward.kinds(rewards_N)) * scored_N1
        kind_N = (self.reward.log_odds(self.events(known_NF)) * kinds_N4).sum(dim=1)
        weights_NK, ending_NK, reward_NF, *own = self._outputs(known_NF, kinds_N4)
        fits = [
            model.fit(outputs_NF, reading.own, now_N, then_N)
            for model, outputs_NF, reading in zip(self.models, own, readings, strict=True)
        ]
        seen_NK, seen_objective_NK = (sum(each) * observed_N1 for each in zip(*fits, strict=True))
        reward = self.reward.fit(reward_NF.unflatten(1, (Rewards.outputs, -1)), rewards_N)
        ended_NK = F.logsigmoid(ending_NK * (2 * happened_MT.terminated.reshape(-1, 1).float() - 1))
        earned_NK, earned_objective_NK = (each * scored_N1 + kind_N[:, None] for each in reward)
        prior_NK, ended_NK = weights_NK.log_softmax(dim=1), ended_NK * scored_N1
        with torch.no_grad():
            shares_NK = (prior_NK + seen_NK + earned_NK + ended_NK).softmax(dim=1)
            alone = [-(prior_NK + each).logsumexp(dim=1) for each in (seen_NK, earned_NK, ended_NK)]
        gain_NK = prior_NK + seen_objective_NK + earned_objective_NK + ended_NK
        terms = -(shares_NK * gain_NK).sum(dim=1), *alone
        return Losses(*(each.view(past_MT.ours.shape) for each in terms))

    @torch.no_grad()
    def sample(
        self, now_M: Decisions, state: RecurrentState, rng: torch.Generator
    ) -> tuple[Prediction, RecurrentState]:
        """One decision. A copy's seats share the draws of the kind, component and ending."""
        x_MTSF, now_N, readings = self._read(past_MT := now_M.timed())
        memory_MTSF = None
        if self.remembers:
            memory_MTSF, state = self._remembered(x_MTSF, past_MT.first, state)
        known_NF, rows = self._known(x_MTSF, memory_MTSF), now_M.ours.shape
        draws_M3 = torch.rand(rows[0], 3, generator=rng, device=self.device)
        draws_N3 = draws_M3[:, None].expand(*rows, 3).flatten(0, 1)
        kinds_N = _picked(self.reward.log_odds(self.events(known_NF)), draws_N3[:, 0])
        weights_NK, ending_NK, reward_NF, *own = self._outputs(known_NF, _one_hot(kinds_N))
        k_N = _picked(weights_NK, draws_N3[:, 1])
        seen_N = Observation()
        for model, outputs_NF, reading in zip(self.models, own, readings, strict=True):
            seen_N |= model.sample(outputs_NF, reading.own, now_N, k_N, rng)
        reward_NO = chosen(reward_NF.unflatten(1, (Rewards.outputs, -1)), k_N, 2)
        rewards_N = self.reward.sample(reward_NO, kinds_N, rng)
        ended_N = draws_N3[:, 2] < chosen(ending_NK, k_N, 1).sigmoid()
        seen_M = seen_N.map(lambda part: part.unflatten(0, rows))
        return Prediction(seen_M, rewards_N.view(rows), ended_N.view(rows)), state

    @torch.no_grad()
    def strays(self, seen_M: Observation) -> Tensor:
        """MS: where a prediction has left all that is known."""
        seen_N, rows = seen_M.map(lambda part: part.flatten(0, 1)), seen_M.batch_shape
        found_N = torch.zeros(rows.numel(), dtype=torch.bool, device=self.device)
        for model in self.models:
            found_N |= model.strays(seen_N)
        return found_N.view(rows)

    @torch.no_grad()
    def forget_memory(self) -> None:
        """Begin its weights anew."""
        self.memory.load_state_dict(
            Memory(self.memory.embed.in_features, MEMORY_WIDTH).state_dict()
        )
        for trunk in (self.events, self.trunk):
            trunk.embed.weight[:, self._inputs : 2 * self._inputs + MEMORY_WIDTH] = 0

    def hidden_matrices(self) -> list[Tensor]:
        """As `Policy.hidden_matrices`."""
        layers = (m for n, m in self.named_modules() if not n.endswith("last"))
        return [m.weight for m in layers if isinstance(m, nn.Linear) and min(m.weight.shape) >= 16]

    def bound_deviations(self) -> None:
        """Its deviations have no bounds to keep."""

    def _read(self, past_MT: Decisions) -> tuple[Tensor, Observation, list[Reading]]:
        now_N, ours_N1 = _flat(past_MT.observation), past_MT.ours.reshape(-1, 1)
        actions_NH, heads = past_MT.actions.flatten(0, 2), self.spec.heads
        counted_NH = effective(heads, now_N[MASKS] & ours_N1, actions_NH)
        readings = [model.read(now_N) for model in self.models]
        first_N1 = past_MT.first[..., None].expand_as(past_MT.ours).reshape(-1, 1)
        features = [each.features_NF for each in readings] + [ours_N1.float(), first_N1.float()]
        for head, action_N1, counted_N1 in zip(
            heads, actions_NH.split(1, dim=1), counted_NH.split(1, dim=1), strict=True
        ):
            if isinstance(head, Continuous):
                unit_N1 = (action_N1 - head.low) * (2 / (head.high - head.low)) - 1
                features.append((unit_N1.clamp(-1, 1) if head.clipped else unit_N1) * counted_N1)
            else:
                choices = torch.arange(head.size, device=self.device)
                features.append(((action_N1 == choices) & counted_N1).float())
        own_MTSF = torch.cat(features, dim=1).unflatten(0, past_MT.ours.shape)
        if self.seats > 1:
            own_MTSF = own_MTSF * past_MT.present[..., None]
        return self._with_others(own_MTSF), now_N, readings

    def _with_others(self, own_MTSF: Tensor) -> Tensor:
        """In the seats' order, in which games usually list them."""
        if self.seats == 1:
            return own_MTSF
        if self.seats > NAMED_SEATS:
            mean_MTSF = (own_MTSF.sum(dim=2, keepdim=True) - own_MTSF) / (self.seats - 1)
            return torch.cat((own_MTSF, mean_MTSF), dim=3)
        seat_MTSS = torch.eye(self.seats, device=self.device).expand(*own_MTSF.shape[:3], -1)
        return torch.cat((own_MTSF, own_MTSF[:, :, self._others_SS].flatten(3), seat_MTSS), dim=3)

    def _remembered(
        self, x_MTSF: Tensor, first_MT: Tensor, state: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        """The memory's output, and what the last decision changed: that is often a hidden speed."""
        x_BTF, first_BT = x_MTSF.movedim(2, 0).flatten(0, 1), first_MT.repeat(self.seats, 1)
        *own, last_BF = (part.flatten(0, 1) for part in state)
        y_BTF, after = self.memory(x_BTF, first_BT, tuple(own))
        plain_BTF = x_BTF.detach()
        changes_BTF = plain_BTF.diff(dim=1, prepend=last_BF[:, None]) * ~first_BT[..., None]
        y_BTF = torch.cat((y_BTF, (CHANGE_GAIN * changes_BTF).clamp(-LIMIT, LIMIT)), dim=2)
        after = *after, plain_BTF[:, -1]
        rows = self.seats, len(first_MT)
        return y_BTF.unflatten(0, rows).movedim(0, 2), tuple(p.unflatten(0, rows) for p in after)

    def _known(self, x_MTSF: Tensor, memory_MTSF: Tensor | None) -> Tensor:
        if memory_MTSF is None:
            memory_MTSF = x_MTSF.new_zeros(*x_MTSF.shape[:3], MEMORY_WIDTH + self._inputs)
        return torch.cat((x_MTSF, memory_MTSF), dim=3).flatten(0, 2)

    def _outputs(self, known_NF: Tensor, kinds_N4: Tensor) -> list[Tensor]:
        outputs_NF = self.trunk(torch.cat((known_NF, kinds_N4), dim=1))
        return list(outputs_NF.split(self._widths, dim=1))


def _one_hot(kinds_N: Tensor) -> Tensor:
    return (kinds_N[:, None] == torch.arange(KINDS, device=kinds_N.device)).float()


def _picked(logits_NK: Tensor, draws_N: Tensor) -> Tensor:
    sums_KN = logits_NK.t().softmax(dim=0).cumsum(dim=0)
    return (sums_KN[:-1] <= draws_N * sums_KN[-1]).sum(dim=0)


def _flat(seen_MT: Observation) -> Observation:
    return seen_MT.map(lambda part: part.flatten(0, 2))
