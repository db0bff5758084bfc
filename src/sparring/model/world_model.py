"""MambaBB: Mamba2 along time, in turn with relational attention across players and projectiles.

Shapes: M matches, T decisions, S seats, N moments (M * T), J edges of a seat, D width,
E edge width. No weight depends on S.
"""

import math

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from sparring.games.interface import EDGE_PRESENT, GameSpec, Observation
from sparring.model.attention import RelationalAttention
from sparring.model.dynamics import Dynamics
from sparring.model.mamba2 import Mamba2, Mamba2State
from sparring.model.policy import Memory, ModelConfig, Policy, perceptron, quiet


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.width
        self.time_norm, self.space_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.time = Mamba2(width, state_size=config.state_size, head_size=math.gcd(width, 32))
        self.space = RelationalAttention(config)

    def across_players(self, x_NSD: Tensor, edges_NSJE: Tensor, absent_NSJ: Tensor) -> Tensor:
        mixed_NSD: Tensor = self.space(self.space_norm(x_NSD), edges_NSJE, absent_NSJ)
        return x_NSD + mixed_NSD


class WorldModel(Policy):
    kind = "world_model"

    def __init__(self, spec: GameSpec, config: ModelConfig) -> None:
        width, joined = config.width, config.width + len(spec.private_features)
        actor = perceptron(joined, 2 * width, sum(head.size for head in spec.heads))
        super().__init__(spec, config, quiet(actor), quiet(perceptron(joined, width, 1)))
        self.embed = perceptron(len(spec.token_features), 2 * width, width)
        self.edge_trunk = perceptron(len(spec.edge_features), config.edge_width, config.edge_width)
        self._blocks = [Block(config) for _ in range(config.blocks)]
        self.blocks = nn.ModuleList(self._blocks)
        self.norm = nn.LayerNorm(width)
        self.dynamics = Dynamics(spec, width)

    def initial_memory(self, matches: int, seats: int) -> Memory:
        states = (block.time.initial_state(matches * seats) for block in self._blocks)
        return tuple(part.unflatten(0, (matches, seats)) for state in states for part in state)

    def forward(
        self, observation_MT: Observation, first_MT: Tensor, memory: Memory, remember: bool = False
    ) -> tuple[Tensor, Memory]:
        matches, _, seats, _ = observation_MT.tokens.shape
        x_NSD, edges_NSJE, absent_NSJ = self._encode(observation_MT.map(lambda t: t.flatten(0, 1)))
        first_BT = repeat(first_MT, "m t -> (m s) t", s=seats)
        after: list[Tensor] = []
        for index, block in enumerate(self._blocks):
            x_BTD = rearrange(block.time_norm(x_NSD), "(m t) s d -> (m s) t d", m=matches)
            x_BTD, state = block.time(x_BTD, first_BT, _state(memory, index), return_state=remember)
            x_NSD = x_NSD + rearrange(x_BTD, "(m s) t d -> (m t) s d", m=matches)
            x_NSD = block.across_players(x_NSD, edges_NSJE, absent_NSJ)
            after += [part.detach().unflatten(0, (matches, seats)) for part in state or ()]
        return self.norm(x_NSD).unflatten(0, (matches, -1)), tuple(after)

    @torch.no_grad()
    def step(self, observation_M: Observation, first_M: Tensor, memory: Memory) -> Tensor:
        x_MSD, edges_MSJE, absent_MSJ = self._encode(observation_M)
        first_B = repeat(first_M, "m -> (m s)", s=x_MSD.shape[1])
        for index, block in enumerate(self._blocks):
            x_BD = block.time_norm(x_MSD).flatten(0, 1)
            x_BD, _ = block.time.step(x_BD, first_B, _state(memory, index))
            x_MSD = block.across_players(x_MSD + x_BD.view_as(x_MSD), edges_MSJE, absent_MSJ)
        latents_MSD: Tensor = self.norm(x_MSD)
        return latents_MSD

    def _encode(self, observation_N: Observation) -> tuple[Tensor, Tensor, Tensor]:
        absent_NSJ = (observation_N.edges[..., EDGE_PRESENT] - 1) * 1e4
        return self.embed(observation_N.tokens), self.edge_trunk(observation_N.edges), absent_NSJ


def _state(memory: Memory, block: int) -> Mamba2State:
    """A view, so that stepping writes through to `memory`."""
    conv, ssm = (part.view(-1, *part.shape[2:]) for part in memory[2 * block : 2 * block + 2])
    return Mamba2State(conv, ssm)
