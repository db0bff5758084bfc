"""MambaBB: Mamba2 along time, in turn with relational attention across players and projectiles.

No weight depends on the number of seats. An observer that is run alone is a match of one seat,
whose edges are the rows of its entity sets.

Shapes: B observers, T decisions, J edges of a seat, D width, E edge width, F features.
"""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core.spaces import EntitySet, EnvSpec, Observation
from sparring.games.interface import GameSpec
from sparring.model.layers.attention import EdgeLinear, RelationalAttention
from sparring.model.layers.encoder import Encoder, as_edges
from sparring.model.layers.mamba2 import Mamba2
from sparring.model.networks.dynamics import Dynamics
from sparring.model.networks.policy import ModelConfig, Policy, RecurrentState, perceptron

# Decisions. With mamba-ssm's own start, PPO takes several times as long to learn to remember.
HORIZONS = 10, 100


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.width
        self.time_norm, self.space_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.time = Mamba2(
            width,
            state_size=config.state_size,
            head_size=math.gcd(width, 32),
            horizons=None if config.shared_pass else HORIZONS,
        )
        self.space = RelationalAttention(width, config.edge_width, config.attention_heads)


class WorldModel(Policy):
    kind = "world_model"
    can_share = capturable = True

    def __init__(self, spec: EnvSpec, config: ModelConfig) -> None:
        super().__init__(spec, config)
        if game := self.shared_game:
            token_size, edge_size = len(game.token_features), len(game.edge_features)
        else:
            parts = spec.parts
            self._sets = {n: p.columns for n, p in parts.items() if isinstance(p, EntitySet)}
            self.encoder = Encoder({n: p for n, p in parts.items() if n not in self._sets} or parts)
            token_size, edge_size = self.encoder.size, 1 + sum(self._sets.values())
        self.embed = perceptron(token_size, 2 * config.width, config.width)
        self.edge_trunk = EdgeLinear(edge_size, config.edge_width)
        self.layers = [Block(self.config) for _ in range(config.blocks)]
        self.blocks = nn.ModuleList(self.layers)
        self.norm = nn.LayerNorm(config.width)
        self.state_shapes = [shape for block in self.layers for shape in block.time.state_shapes]
        if isinstance(spec, GameSpec) and spec.has_transitions:
            self.dynamics = Dynamics(spec, config.width)

    def forward(
        self, observation_BT: Observation, first_BT: Tensor, state: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        if self.shared_game:
            tokens_BTF, features_BTJF = observation_BT["tokens"], observation_BT["edges"]
        else:
            tokens_BTF, sets = self.encoder(observation_BT), [observation_BT[n] for n in self._sets]
            features_BTJF = as_edges(tokens_BTF, sets, list(self._sets.values()))
        x_BTD = self.embed(tokens_BTF)
        edges_BTJE = F.relu(self.edge_trunk(features_BTJF))
        after: list[Tensor] = []
        for block, *before in zip(self.layers, state[::2], state[1::2], strict=True):
            y_BTD, remembered = block.time(block.time_norm(x_BTD), first_BT, before)
            x_BTD = x_BTD + y_BTD
            x_BTD = x_BTD + block.space(block.space_norm(x_BTD), edges_BTJE, features_BTJF)
            after += remembered
        return self.norm(x_BTD), tuple(after)
