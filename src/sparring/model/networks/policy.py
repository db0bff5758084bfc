"""What every network shares: its sizes, its state, its heads, and the ways to call its `forward`.

Shapes: M matches, T decisions, S seats, B observers (S * M), D width, H action heads, L logits.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from sparring.core.names import JOINED, MASKS
from sparring.core.spaces import Continuous, EnvSpec, Observation
from sparring.errors import SparringError, check_range
from sparring.games.interface import GameSpec
from sparring.model.distribution import LOG_DEVIATIONS, ActionDistribution, draw
from sparring.model.fused.calls import Function, Fused
from sparring.model.fused.entry import takes
from sparring.model.layers.mamba2 import StateUse, state_use
from sparring.model.layers.normaliser import Moments, Normaliser, RewardScale
from sparring.model.networks.dynamics import Dynamics
from sparring.model.networks.logits import masked, mirroring, unmirrored
from sparring.model.probe import random_segment
from sparring.model.tracing import Forward

# What a policy remembers. Its callers index every tensor by seat, then match.
RecurrentState = tuple[Tensor, ...]

FIRST_LOG_DEVIATION = -0.5  # of a continuous head, in units that put its bounds at -1 and 1


def state_of(state: RecurrentState, matches: Tensor) -> RecurrentState:
    """A copy of what is remembered of these matches."""
    return tuple(part.index_select(1, matches) for part in state)


@dataclass
class ModelConfig:
    width: int
    blocks: int  # the MLP's hidden layers
    edge_width: int = 32
    attention_heads: int = 2
    state_size: int = 8
    shared_pass: bool | None = None  # between a match's seats; None is whether the game is public

    def stored(self) -> dict[str, Any]:
        """As files have it. One that does not speak of `shared_pass` is of a shared pass."""
        fields = asdict(self)
        if self.shared_pass:
            del fields["shared_pass"]
        return fields

    def check(self, key: str) -> None:
        check_range(f"{key}.width", self.width, 16, 2048)
        check_range(f"{key}.blocks", self.blocks, 1, 24)
        check_range(f"{key}.edge_width", self.edge_width, 4, 256)
        check_range(f"{key}.attention_heads", self.attention_heads, 1, 16)
        check_range(f"{key}.state_size", self.state_size, 1, 256)
        if self.edge_width % self.attention_heads:
            raise SparringError(f"{key}.edge_width must be a multiple of {key}.attention_heads")
        if self.width % (multiple := math.lcm(16, 2 * self.attention_heads)):
            raise SparringError(f"{key}.width={self.width} must be a multiple of {multiple}")


class Evaluation(NamedTuple):
    """What a policy makes of whole segments, or of one decision, which has no T."""

    logits: Tensor  # (M, T, S, L)
    values: Tensor  # (M, T, S)
    latents: Tensor | None  # (M, T, S, D), if they were asked for
    state: RecurrentState  # after the segments, if it was asked for
    losses: dict[str, Tensor]  # the network's own, each (M, T, S), to be added to the stage's


class Actor(nn.Module, ABC):
    """All that it takes to play. An ONNX file has no more; a Policy can also learn."""

    state_shapes: Sequence[Sequence[int]] = ()  # of the tensors that one seat remembers
    sample = True  # or else `choose` takes the likeliest action. PPO always samples.
    capturable: ClassVar = False  # it never waits for a GPU, so a CUDA graph can hold it

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self.spec = spec
        self._here = nn.Buffer(torch.empty(0), persistent=False)  # follows `to`
        # Told the logits MSL of each choice, and the values MS if there are any.
        self.listener: Callable[[Tensor, Tensor | None], None] | None = None

    def initial_state(self, matches: int, seats: int) -> RecurrentState:
        return tuple(self._here.new_zeros(seats, matches, *shape) for shape in self.state_shapes)

    @abstractmethod
    def assess(
        self, observation_M: Observation, first_M: Tensor, state: RecurrentState
    ) -> tuple[Tensor, Tensor | None]:
        """Logits MSL and values MS of one decision. Updates `state` in place."""

    def choose(
        self,
        observation_M: Observation,
        first_M: Tensor,
        state: RecurrentState,
        rng: torch.Generator,
    ) -> Tensor:
        """Every seat's actions, MSH. Updates `state` in place."""
        logits_MSL, values_MS = self.assess(observation_M, first_M, state)
        if self.listener:
            self.listener(logits_MSL, values_MS)
        if self.sample:
            return draw(logits_MSL, self.spec.heads, rng)[0]
        actions_NH = ActionDistribution(logits_MSL.flatten(0, 1), self.spec.heads).likeliest()
        return torch.unflatten(actions_NH, 0, logits_MSL.shape[:2])

    @property
    def device(self) -> torch.device:
        return self._here.device


class Policy(Actor):
    """A subclass gives `forward`, and `state_shapes` if it has memory. This adds the heads.

    Each seat is run alone, on what it sees. Where all is public, a network that `can_share` makes
    one pass for a match instead, and a seat's private inputs go to its heads.
    """

    kind = "unregistered"  # its name in `train.rl.policy_type`
    can_share: ClassVar = False

    def __init__(self, spec: EnvSpec, config: ModelConfig) -> None:
        super().__init__(spec)
        game = spec if self.can_share and isinstance(spec, GameSpec) else None
        if config.shared_pass and not game:
            raise SparringError(
                "world_model.shared_pass=true is for Sparring's own networks, in a game that it "
                "simulates: leave it null"
            )
        shared = bool(game and game.public) if config.shared_pass is None else config.shared_pass
        self.config, self._fused = replace(config, shared_pass=shared), Fused()
        self.shared_game = game if shared else None  # the game, if its seats share a pass
        joined = config.width + (len(self.shared_game.private_features) if self.shared_game else 0)
        self.actor = _quiet(self.new_head(joined, 2 * config.width, spec.logits))
        self.critic = _quiet(self.new_head(joined, config.width, 1))
        self.dynamics: Dynamics | None = None  # the next-state heads
        # Sparring's own games give features and rewards of a good size already.
        foreign = not isinstance(spec, GameSpec)
        self.normaliser = Normaliser(spec.parts) if foreign else None
        self.reward_scale = RewardScale() if foreign else None

        # As is usual with PPO, a deviation is a parameter, and follows no input.
        own = [not (isinstance(h, Continuous) and at) for h in spec.heads for at in range(h.size)]
        self._actors_own_L = nn.Buffer(torch.tensor(own), persistent=False)
        self._mirroring_LL: Tensor | None
        self.register_buffer("_mirroring_LL", mirroring(spec), persistent=False)
        self.log_deviations_L = (
            None if all(own) else nn.Parameter(torch.full((spec.logits,), FIRST_LOG_DEVIATION))
        )

    @abstractmethod
    def forward(
        self, observation_BT: Observation, first_BT: Tensor, state: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        """Latents BTD, and the state after them. Where `first` is true, all earlier is forgotten.

        In a shared pass, B is two dimensions, S and M, and the parts are `tokens` and `edges`.
        """

    def losses(
        self,
        latents_BTD: Tensor,
        observation_BT: Observation,
        first_BT: Tensor,
        actions_BTH: Tensor,
    ) -> dict[str, Tensor]:
        """Terms BT, by name, which pretraining and PPO add to their loss."""
        return {}

    def new_head(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        return perceptron(inputs, hidden, outputs)

    def assess(
        self, observation_M: Observation, first_M: Tensor, state: RecurrentState
    ) -> tuple[Tensor, Tensor]:
        return self.step(observation_M, first_M, state)[:2]

    @torch.no_grad()
    def step(
        self,
        observation_M: Observation,
        first_M: Tensor,
        state: RecurrentState,
        latents: bool = False,
    ) -> Evaluation:
        """One decision, without gradients. Updates `state` in place."""
        given = observation_M, first_M, state, latents
        if self.is_fused(latents):
            found, _ = self._run_fused(*given)
        else:
            with state_use(StateUse.OVERWRITE):
                found, after = self.run_as_torch(*given)
            _overwrite(state, after)
        return self._evaluation(found, observation_M, latents, state)

    def evaluate_actions(
        self,
        observation_MT: Observation,
        first_MT: Tensor,
        state: RecurrentState,
        actions_MTSH: Tensor | None = None,
        *,
        latents: bool = False,
        remember: bool = False,
    ) -> Evaluation:
        """`state` is left as it is. The network's own losses need the actions."""
        has_losses = actions_MTSH is not None and type(self).losses is not Policy.losses
        given, latents = (observation_MT, first_MT), latents or has_losses
        if self.is_fused(latents):
            found, after = self._run_fused(*given, _copied(state), latents)
        else:
            with state_use(StateUse.KEEP if remember else StateUse.DISCARD):
                found, after = self.run_as_torch(*given, state, latents)
            after = _copied(after) if remember else ()
        evaluation = self._evaluation(found, observation_MT, latents, after if remember else ())
        if has_losses and actions_MTSH is not None:
            latents_BTD, actions_BTH = map(self._by_observer, (found[2], actions_MTSH))
            seen_BT, first_BT = self.arranged(*given)
            losses = self.losses(latents_BTD, self.normalised(seen_BT), first_BT, actions_BTH)
            for name, loss_BT in losses.items():
                evaluation.losses[f"loss_{name}"] = self._by_match(loss_BT, evaluation.values.shape)
        return evaluation

    def outputs(
        self, observation_BT: Observation, first_BT: Tensor, state: RecurrentState
    ) -> tuple[Sequence[Tensor], RecurrentState]:
        """`forward` and the heads: logits, values and latents. This is what is traced."""
        latents_BTD, state = self(self.normalised(observation_BT), first_BT, state)
        joined_BTF = latents_BTD
        if self.shared_game:
            joined_BTF = torch.cat((latents_BTD, observation_BT["private"]), dim=-1)
        return (self.actor(joined_BTF), self.critic(joined_BTF), latents_BTD), state

    def normalised(self, observation: Observation) -> Observation:
        return self.normaliser(observation) if self.normaliser else observation

    def statistics(self, observation: Observation) -> list[tuple[Moments, Tensor]]:
        """What the seats that are present would add to each of its running statistics."""
        assert self.normaliser is not None
        present = observation[MASKS].any(dim=-1)
        pairs = zip(self.normaliser.names, self.normaliser.moments, strict=True)
        return [(own, own.totals(observation[name][present])) for name, own in pairs]

    def final_logits(self, logits_L: Tensor, observation: Observation) -> Tensor:
        """From the actor's: unmirrored, with learnt deviations, and with no illegal choice."""
        if self._mirroring_LL is not None:
            logits_L = unmirrored(logits_L, observation, self._mirroring_LL)
        if self.log_deviations_L is not None:
            logits_L = logits_L.where(self._actors_own_L, self.log_deviations_L)
        return masked(logits_L, observation, self.spec)

    def run_as_torch(
        self, observation: Observation, first: Tensor, state: RecurrentState, latents: bool = False
    ) -> tuple[Sequence[Tensor], RecurrentState]:
        """`outputs`, of one decision or of several, indexed as the observation is."""
        own = (
            state
            if self.shared_game
            else tuple(s.view(s.shape[0] * s.shape[1], *s.shape[2:]) for s in state)
        )
        found, after = self.outputs(*self.arranged(observation, first), own)
        if not self.shared_game:
            after = tuple(
                whole if new is old else new.unflatten(0, whole.shape[:2])
                for new, old, whole in zip(after, own, state, strict=True)
            )
        rows = observation.batch_shape
        return [self._by_match(each, rows) for each in found[: 2 + latents]], after

    @torch.enable_grad()
    def warm_up(self) -> None:
        """Compile what learning needs on this thread, where Ctrl-C is heard, and change nothing."""
        if takes(self._here):
            self.is_fused(latents=False)
            logits_1L = torch.zeros(1, self.spec.logits, requires_grad=True)
            draw(logits_1L.detach(), self.spec.heads, torch.Generator())
            ActionDistribution(logits_1L, self.spec.heads).entropy().sum().backward()

    @torch.no_grad()
    def bound_deviations(self) -> None:
        """After an update. So an export's logits, too, have the deviations that are played."""
        if self.log_deviations_L is not None:
            self.log_deviations_L.clamp_(*LOG_DEVIATIONS)

    def critic_parameters(self) -> list[Tensor]:
        return list(self.critic.parameters())

    def hidden_matrices(self) -> list[Tensor]:
        """The weights of the linear layers, without each head's last and the very narrow ones."""
        heads = self.actor, self.critic, *(self.dynamics.children() if self.dynamics else ())
        last = list(map(_last_layer, heads))
        layers = (each for each in self.modules() if isinstance(each, nn.Linear))
        return [each.weight for each in layers if each not in last and min(each.weight.shape) >= 16]

    def is_fused(self, latents: bool) -> bool:
        return takes(self._here, self.config.width) and self._fused.runs(
            self, self._traced(latents), functools.partial(self._probe, latents)
        )

    def fused_call(
        self, observation: Observation, first: Tensor, latents: bool
    ) -> tuple[Function, Observation, Tensor, Sequence[int]]:
        """The function, with its parts, its `first` and its rows."""
        rows: Sequence[int] = observation.batch_shape[1:]
        if not self.shared_game:
            observation, first = self.arranged(observation, first)
            rows = first.shape[1], 1
        given = self._traced(latents), observation, len(self.state_shapes), bool(self.shared_game)
        return self._fused.function(self, *given), observation, first, rows

    def fused_state(self, state: RecurrentState) -> RecurrentState:
        """Views, in which a seat that is run alone is a match."""
        return (
            state
            if self.shared_game
            else tuple(s.view(1, s.shape[0] * s.shape[1], *s.shape[2:]) for s in state)
        )

    def _probe(
        self, latents: bool, rng: torch.Generator, fused: bool
    ) -> tuple[Sequence[Tensor], RecurrentState]:
        seen_MT, first_MT = random_segment(self.spec, rng)
        state = self.initial_state(len(first_MT), seen_MT.batch_shape[2])
        state = tuple(part.normal_(generator=rng) for part in state)
        return (self._run_fused if fused else self.run_as_torch)(seen_MT, first_MT, state, latents)

    def _run_fused(
        self, observation: Observation, first: Tensor, state: RecurrentState, latents: bool
    ) -> tuple[Sequence[Tensor], RecurrentState]:
        """As `run_as_torch`, and in place."""
        function, parts, marks, steps = self.fused_call(observation, first, latents)
        found = function(parts, marks, self.fused_state(state), steps)
        if self.shared_game:
            return found, state
        return [self._by_match(each[:, :, 0], observation.batch_shape) for each in found], state

    def _traced(self, latents: bool) -> Forward:
        return self.outputs if latents else self._heads_outputs

    def _heads_outputs(
        self, observation_BT: Observation, first_BT: Tensor, state: RecurrentState
    ) -> tuple[Sequence[Tensor], RecurrentState]:
        """A program is quicker for not writing the latents out."""
        found, state = self.outputs(observation_BT, first_BT, state)
        return found[:2], state

    def _evaluation(
        self, found: Sequence[Tensor], seen: Observation, latents: bool, state: RecurrentState
    ) -> Evaluation:
        logits, values = self.final_logits(found[0], seen), found[1].squeeze(-1)
        return Evaluation(logits, values, found[2] if latents else None, state, {})

    def arranged(self, observation: Observation, first: Tensor) -> tuple[Observation, Tensor]:
        """As `forward` takes them. One decision becomes a sequence of one."""
        seats, timed = observation.batch_shape[-1], first.ndim == 2
        first_SMT = (first if timed else first.unsqueeze(1)).expand(seats, -1, -1)
        if self.spec.joins:
            first_SMT = first_SMT | self._by_observer(observation[JOINED], timed).view_as(first_SMT)
        seen = observation if self.shared_game else self.spec.observed(observation)
        names = ("tokens", "edges", "private") if self.shared_game else seen
        seen_BT = Observation((name, self._by_observer(seen[name], timed)) for name in names)
        return seen_BT, first_SMT if self.shared_game else first_SMT.flatten(0, 1)

    def _by_observer(self, tensor: Tensor, timed: bool = True) -> Tensor:
        tensor_SMT = tensor.movedim(2, 0) if timed else tensor.transpose(0, 1).unsqueeze(2)
        return tensor_SMT if self.shared_game else tensor_SMT.flatten(0, 1)

    def _by_match(self, tensor_BT: Tensor, rows: torch.Size) -> Tensor:
        """`rows` are (M, T, S), or (M, S)."""
        tensor_SMT = tensor_BT if self.shared_game else tensor_BT.unflatten(0, (rows[-1], rows[0]))
        return tensor_SMT.movedim(0, 2) if len(rows) == 3 else tensor_SMT.squeeze(2).transpose(0, 1)


def _copied(state: RecurrentState) -> RecurrentState:
    return tuple(part.detach().clone(memory_format=torch.contiguous_format) for part in state)


def _overwrite(state: RecurrentState, after: RecurrentState) -> None:
    """A layer may have done it already. Or a new part may be another's old one, as in a queue."""
    pairs = zip(state, after, strict=True)
    for kept, part in [(kept, part.clone()) for kept, part in pairs if part is not kept]:
        kept.copy_(part)


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


@torch.no_grad()
def _quiet(head: nn.Module) -> nn.Module:
    """Start a head's last layer near zero: an even choice, or a value of nothing."""
    _last_layer(head).weight.mul_(0.05)
    _last_layer(head).bias.zero_()
    return head


def _last_layer(head: nn.Module) -> nn.Linear:
    last = head[-1] if isinstance(head, nn.Sequential) else head
    assert isinstance(last, nn.Linear)
    return last
