"""MambaBB: Mamba2 along time, in turn with relational attention across players and projectiles.

No weight depends on the number of seats. Inside, seats come first, so that the same memory reads
as SND across players and as BTD along time.

Shapes: M matches, T decisions, S seats, N moments (M * T), B sequences (S * M), J edges of a
seat, D width, E edge width.
"""

import math

import torch
from einops import rearrange
from torch import Tensor, nn

from sparring.core.spaces import EnvSpec, Observation
from sparring.games.interface import EDGE_PRESENT, GameSpec
from sparring.model.fused.program import Program, Value
from sparring.model.fused.relations import ABSENT
from sparring.model.layers.attention import RelationalAttention
from sparring.model.layers.mamba2 import Mamba2, Mamba2State
from sparring.model.networks.dynamics import Dynamics
from sparring.model.networks.policy import ModelConfig, Policy, RecurrentState, perceptron, quiet


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.width
        self.time_norm, self.space_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.time = Mamba2(width, state_size=config.state_size, head_size=math.gcd(width, 32))
        self.space = RelationalAttention(config)

    def across_players(self, x_SND: Tensor, edges_EJSN: Tensor, absent_JSN: Tensor) -> Tensor:
        mixed_SND: Tensor = self.space(self.space_norm(x_SND), edges_EJSN, absent_JSN)
        return x_SND + mixed_SND


class WorldModel(Policy):
    kind = "world_model"
    spec: GameSpec
    dynamics: Dynamics

    def __init__(self, spec: EnvSpec, config: ModelConfig) -> None:
        assert isinstance(spec, GameSpec)
        width, joined = config.width, config.width + len(spec.private_features)
        actor = perceptron(joined, 2 * width, sum(head.size for head in spec.heads))
        super().__init__(spec, config, quiet(actor), quiet(perceptron(joined, width, 1)))
        self.embed = perceptron(len(spec.token_features), 2 * width, width)
        self.edge_trunk = nn.Linear(len(spec.edge_features), config.edge_width)
        self.layers = [Block(config) for _ in range(config.blocks)]
        self.blocks = nn.ModuleList(self.layers)
        self.norm = nn.LayerNorm(width)
        self.dynamics = Dynamics(spec, width)

    def output_heads(self) -> list[nn.Module]:
        return [*super().output_heads(), *self.dynamics.children()]

    def initial_state(self, matches: int, seats: int) -> RecurrentState:
        states = (block.time.initial_state(seats * matches) for block in self.layers)
        return tuple(part.unflatten(0, (seats, matches)) for state in states for part in state)

    def _forward(
        self, observation_MT: Observation, first_MT: Tensor, memory: RecurrentState, remember: bool
    ) -> tuple[Tensor, RecurrentState]:
        matches, length, seats, _ = observation_MT["tokens"].shape
        x_SND, edges_EJSN, absent_JSN = self._encode(observation_MT.map(lambda t: t.flatten(0, 1)))
        first_BT = first_MT.repeat(seats, 1)
        after: list[Tensor] = []
        for index, block in enumerate(self.layers):
            x_BTD = block.time_norm(x_SND).view(seats * matches, length, -1)
            x_BTD, state = block.time(x_BTD, first_BT, _state(memory, index), return_state=remember)
            x_SND = block.across_players(x_SND + x_BTD.view_as(x_SND), edges_EJSN, absent_JSN)
            after += [part.detach().unflatten(0, (seats, matches)) for part in state or ()]
        return rearrange(self.norm(x_SND), "s (m t) d -> m t s d", m=matches), tuple(after)

    def _step(self, observation_M: Observation, first_M: Tensor, memory: RecurrentState) -> Tensor:
        x_SMD, edges_EJSM, absent_JSM = self._encode(observation_M)
        first_B = first_M.repeat(len(x_SMD))
        for index, block in enumerate(self.layers):
            x_BD = block.time_norm(x_SMD).flatten(0, 1)
            x_BD, _ = block.time.step(x_BD, first_B, _state(memory, index))
            x_SMD = block.across_players(x_SMD + x_BD.view_as(x_SMD), edges_EJSM, absent_JSM)
        latents_MSD: Tensor = self.norm(x_SMD).transpose(0, 1)
        return latents_MSD

    def _write(
        self, program: Program, tokens: Value, edges: Value, first: Value, *memory: Value
    ) -> Value:
        x = program.layers(tokens, self.embed)
        hidden = program.linear(edges, self.edge_trunk, rectify=True)
        for block, conv, ssm in zip(self.layers, memory[::2], memory[1::2], strict=True):
            time, space = block.time, block.space
            projected = program.linear(program.layer_norm(x, block.time_norm), time.in_proj)
            gate, xbc, dt = projected.split(time.inner, time.channels, time.heads)
            y = program.scan(program.convolve(xbc, time.conv1d, conv, first), dt, time, ssm, first)
            x = program.linear(program.gated_norm(y, gate, time.norm), time.out_proj, residual=x)
            qkv = program.linear(program.layer_norm(x, block.space_norm), space.qkv)
            mixed = program.attend(qkv, hidden, edges, space.edge_bias)
            x = program.linear(mixed, space.out, residual=x)
        return program.layer_norm(x, self.norm)

    def _encode(self, observation_N: Observation) -> tuple[Tensor, Tensor, Tensor]:
        features_JSNF = rearrange(observation_N["edges"], "n s j f -> j s n f").contiguous()
        trunk, features_FX = self.edge_trunk, features_JSNF.flatten(0, 2).t()
        edges_EX = torch.addmm(trunk.bias[:, None], trunk.weight, features_FX).relu_()
        absent_JSN = (features_JSNF[..., EDGE_PRESENT] - 1) * ABSENT
        x_SND = self.embed(observation_N["tokens"].transpose(0, 1).contiguous())
        return x_SND, edges_EX.unflatten(1, absent_JSN.shape), absent_JSN


def _state(memory: RecurrentState, block: int) -> Mamba2State:
    """A view, so that stepping writes through to `memory`."""
    conv, ssm = (part.view(-1, *part.shape[2:]) for part in memory[2 * block : 2 * block + 2])
    return Mamba2State(conv, ssm)
