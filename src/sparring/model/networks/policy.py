"""What the world model and the MLP share: sizes, memory, and the action and value heads.

Shapes: M matches, T decisions, S seats, D width, H action heads, L logits of all heads.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from sparring.core.spaces import EnvSpec, Observation
from sparring.errors import SparringError, check_range
from sparring.model.distribution import ActionDistribution, draw
from sparring.model.fused.calls import run, run_on_rows
from sparring.model.fused.entry import takes
from sparring.model.fused.program import Program, Value
from sparring.model.networks.dynamics import Dynamics

# What a policy remembers of each match. Every tensor is indexed by seat, then match.
RecurrentState = tuple[Tensor, ...]


def state_of(memory: RecurrentState, matches: Tensor) -> RecurrentState:
    """A copy of what is remembered of these matches."""
    return tuple(part.index_select(1, matches) for part in memory)


@dataclass
class ModelConfig:
    width: int
    blocks: int  # the MLP's hidden layers
    edge_width: int = 32
    attention_heads: int = 2
    state_size: int = 8
    shared_pass: bool = True  # between the seats of a game whose tokens and edges are public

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
    """What a policy makes of whole segments."""

    logits: Tensor  # (M, T, S, L)
    values: Tensor  # (M, T, S)
    latents: Tensor | None  # (M, T, S, D), if they were asked for
    state: RecurrentState  # after the segments, if it was asked for
    losses: dict[str, Tensor]  # the network's own, each (M, T, S), to be added to the stage's


class Actor(nn.Module, ABC):
    """All that it takes to play. An ONNX file has no more; a Policy can also learn."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self.spec = spec
        # Told the logits MSL of each choice, and the values MS if there are any.
        self.listener: Callable[[Tensor, Tensor | None], None] | None = None

    @abstractmethod
    def initial_state(self, matches: int, seats: int) -> RecurrentState: ...

    @abstractmethod
    def choose(
        self,
        observation_M: Observation,
        first_M: Tensor,
        memory: RecurrentState,
        rng: torch.Generator,
    ) -> Tensor:
        """Every seat's actions, MSH, at one decision. Updates `memory` in place."""

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.parameters(), self.buffers())).device

    def _sample(self, logits_MSL: Tensor, values_MS: Tensor | None, rng: torch.Generator) -> Tensor:
        if self.listener:
            self.listener(logits_MSL, values_MS)
        return draw(logits_MSL, self.spec.heads, rng)[0]


class Policy(Actor):
    """A backbone over public state, then heads that also see a seat's private inputs.

    A subclass gives its backbone as torch operations, and as a program for the compiled path.
    """

    kind: ClassVar[str]

    def __init__(self, spec: EnvSpec, config: ModelConfig, actor: nn.Module, critic: nn.Module):
        super().__init__(spec)
        self.config, self.actor, self.critic = config, actor, critic
        self.dynamics: Dynamics | None = None  # the next-state heads

    def forward(
        self,
        observation_MT: Observation,
        first_MT: Tensor,
        memory: RecurrentState,
        remember: bool = False,
    ) -> tuple[Tensor, RecurrentState]:
        """Latents MTSD and, with `remember`, the memory after them. `first` marks a new match."""
        if not takes(observation_MT["tokens"], self.config.width):
            return self._forward(observation_MT, first_MT, memory, remember)
        after = _copied(memory)
        (latents_MTSD,) = self._run(_Outputs(True, False), observation_MT, first_MT, after)
        return latents_MTSD, after if remember else ()

    @torch.no_grad()
    def step(self, observation_M: Observation, first_M: Tensor, memory: RecurrentState) -> Tensor:
        """Latents MSD of one decision, without gradients. Updates `memory` in place."""
        if not takes(observation_M["tokens"], self.config.width):
            return self._step(observation_M, first_M, memory)
        return self._run(_Outputs(True, False), observation_M, first_M, memory)[0]

    def heads(self, latents_D: Tensor, private_F: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and values, for any leading dimensions."""
        if takes(latents_D, self.config.width):
            logits_L, values_1 = run_on_rows(self, type(self)._write_heads, (latents_D, private_F))
        else:
            inputs_F = torch.cat((latents_D, private_F), dim=-1)
            logits_L, values_1 = self.actor(inputs_F), self.critic(inputs_F)
        return logits_L, values_1.squeeze(-1)

    @torch.no_grad()
    def assess(
        self, observation_M: Observation, first_M: Tensor, memory: RecurrentState
    ) -> tuple[Tensor, Tensor]:
        """`step`, then `heads`."""
        if not takes(observation_M["tokens"], self.config.width):
            return self.heads(self.step(observation_M, first_M, memory), observation_M["private"])
        logits_MSL, values_MS1 = self._run(_Outputs(False, True), observation_M, first_M, memory)
        return logits_MSL, values_MS1.squeeze(-1)

    def evaluate_actions(
        self,
        observation_MT: Observation,
        first_MT: Tensor,
        memory: RecurrentState,
        actions_MTSH: Tensor | None = None,
        *,
        latents: bool = False,
        remember: bool = False,
    ) -> "Evaluation":
        """`memory` is left as it is. The network's own losses need the actions."""
        if not takes(observation_MT["tokens"], self.config.width):
            latents_MTSD, after = self(observation_MT, first_MT, memory, remember)
            found = self.heads(latents_MTSD, observation_MT["private"])
            return Evaluation(*found, latents_MTSD if latents else None, after, {})
        after = _copied(memory)
        outputs = self._run(_Outputs(latents, True), observation_MT, first_MT, after)
        found = outputs[-2], outputs[-1].squeeze(-1)
        return Evaluation(*found, outputs[0] if latents else None, after if remember else (), {})

    def choose(
        self,
        observation_M: Observation,
        first_M: Tensor,
        memory: RecurrentState,
        rng: torch.Generator,
    ) -> Tensor:
        """Samples, as in training."""
        return self._sample(*self.assess(observation_M, first_M, memory), rng)

    @torch.enable_grad()
    def warm_up(self) -> None:
        """Compile what learning needs on this thread, where Ctrl-C is heard, and change nothing."""
        seen = self.spec.zeros(1, 2, self.device).map(lambda part: part[None])
        if takes(seen["tokens"], self.config.width):
            first = torch.ones(1, 1, dtype=torch.bool)
            logits = self.evaluate_actions(seen, first, self.initial_state(1, 2)).logits.flatten(
                0, 2
            )
            draw(logits.detach(), self.spec.heads, torch.Generator())
            entropy = ActionDistribution(logits, self.spec.heads).entropy().sum()
            torch.autograd.grad(entropy, _last_layer(self.actor).bias)

    @abstractmethod
    def _forward(
        self, observation_MT: Observation, first_MT: Tensor, memory: RecurrentState, remember: bool
    ) -> tuple[Tensor, RecurrentState]: ...

    @abstractmethod
    def _step(
        self, observation_M: Observation, first_M: Tensor, memory: RecurrentState
    ) -> Tensor: ...

    @abstractmethod
    def _write(
        self, program: Program, tokens: Value, edges: Value, first: Value, *memory: Value
    ) -> Value: ...

    def _write_heads(self, program: Program, latents: Value, private: Value) -> list[Value]:
        inputs = program.join(latents, private)
        return [program.layers(inputs, head) for head in (self.actor, self.critic)]

    def _run(
        self, outputs: "_Outputs", observation: Observation, first: Tensor, memory: RecurrentState
    ) -> tuple[Tensor, ...]:
        """Of one decision or of several."""
        inputs = (
            observation["private"],
            observation["tokens"],
            observation["edges"],
            first.float()[..., None],
        )
        return run(self, outputs, inputs, memory, observation["tokens"].shape[1:-1])

    def output_heads(self) -> list[nn.Module]:
        return [self.actor, self.critic]

    def hidden_matrices(self) -> list[Tensor]:
        """The weights of the linear layers, without each head's last and the very narrow ones."""
        last = [_last_layer(head) for head in self.output_heads()]
        layers = (each for each in self.modules() if isinstance(each, nn.Linear))
        return [each.weight for each in layers if each not in last and min(each.weight.shape) >= 16]


@dataclass(frozen=True)
class _Outputs:
    """Writes the program that gives these."""

    latents: bool
    heads: bool

    def __call__(
        self, policy: Policy, program: Program, private: Value, *public: Value
    ) -> list[Value]:
        latents = policy._write(program, *public)
        heads = policy._write_heads(program, latents, private) if self.heads else []
        return [latents, *heads] if self.latents else heads


def _copied(memory: RecurrentState) -> RecurrentState:
    return tuple(part.detach().clone(memory_format=torch.contiguous_format) for part in memory)


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def quiet(layer: nn.Module) -> nn.Module:
    """Start a head's last layer near zero: an even choice, or a value of nothing."""
    last = _last_layer(layer)
    with torch.no_grad():
        last.weight.mul_(0.05)
        last.bias.zero_()
    return layer


def _last_layer(head: nn.Module) -> nn.Linear:
    last = head[-1] if isinstance(head, nn.Sequential) else head
    assert isinstance(last, nn.Linear)
    return last
