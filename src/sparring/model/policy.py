"""What the world model and the MLP share: sizes, memory, and the action and value heads.

Shapes: M matches, T decisions, S seats, D width, H action heads, L logits of all heads.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from sparring.errors import SparringError, check_range
from sparring.games.interface import GameSpec, Observation
from sparring.model.choices import Choices

# What a policy remembers of each match. Every tensor is indexed by seat, then match.
Memory = tuple[Tensor, ...]


def memory_of(memory: Memory, matches: Tensor) -> Memory:
    """A copy of what is remembered of these matches."""
    return tuple(part.index_select(1, matches) for part in memory)


@dataclass
class ModelConfig:
    width: int
    blocks: int  # the MLP's hidden layers
    edge_width: int = 32
    attention_heads: int = 2
    state_size: int = 8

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


class Chooser(nn.Module, ABC):
    """All that it takes to play. An ONNX file has no more; a Policy can also learn."""

    def __init__(self, spec: GameSpec) -> None:
        super().__init__()
        self.spec = spec
        # Told the logits MSL of each choice, and the values MS if there are any.
        self.listener: Callable[[Tensor, Tensor | None], None] | None = None

    @abstractmethod
    def initial_memory(self, matches: int, seats: int) -> Memory: ...

    @abstractmethod
    def choose(
        self, observation_M: Observation, first_M: Tensor, memory: Memory, chance: torch.Generator
    ) -> Tensor:
        """Every seat's actions, MSH, at one decision. Updates `memory` in place."""

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.parameters(), self.buffers())).device

    def _sample(
        self, logits_MSL: Tensor, values_MS: Tensor | None, chance: torch.Generator
    ) -> Tensor:
        if self.listener:
            self.listener(logits_MSL, values_MS)
        chosen_NH = Choices(logits_MSL.flatten(0, 1), self.spec.heads).sample(chance)
        return torch.unflatten(chosen_NH, 0, logits_MSL.shape[:2])


class Policy(Chooser):
    """A backbone over public state, then heads that also see a seat's private inputs."""

    kind: ClassVar[str]

    def __init__(self, spec: GameSpec, config: ModelConfig, actor: nn.Module, critic: nn.Module):
        super().__init__(spec)
        self.config, self.actor, self.critic = config, actor, critic

    @abstractmethod
    def forward(
        self, observation_MT: Observation, first_MT: Tensor, memory: Memory, remember: bool = False
    ) -> tuple[Tensor, Memory]:
        """Latents MTSD and, with `remember`, the memory after them. `first` marks a new match."""

    @abstractmethod
    def step(self, observation_M: Observation, first_M: Tensor, memory: Memory) -> Tensor:
        """Latents MSD of one decision, without gradients. Updates `memory` in place."""

    def heads(self, latents_D: Tensor, private_F: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and values, for any leading dimensions."""
        inputs_F = torch.cat((latents_D, private_F), dim=-1)
        return self.actor(inputs_F), self.critic(inputs_F).squeeze(-1)

    @torch.no_grad()
    def choose(
        self, observation_M: Observation, first_M: Tensor, memory: Memory, chance: torch.Generator
    ) -> Tensor:
        """Samples, as in training."""
        latents_MSD = self.step(observation_M, first_M, memory)
        return self._sample(*self.heads(latents_MSD, observation_M.private), chance)

    def output_heads(self) -> list[nn.Module]:
        return [self.actor, self.critic]

    def hidden_matrices(self) -> list[Tensor]:
        """The weights of the linear layers, without each head's last and the very narrow ones."""
        last = [_last_layer(head) for head in self.output_heads()]
        layers = (each for each in self.modules() if isinstance(each, nn.Linear))
        return [each.weight for each in layers if each not in last and min(each.weight.shape) >= 16]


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
