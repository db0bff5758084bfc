"""The baseline: a plain network with no memory, over a seat and its nearest neighbour.

Shapes: M matches, T decisions, S seats, J edges of a seat, D width.
"""

import itertools

import torch
from torch import Tensor, nn

from sparring.core.spaces import EnvSpec, Observation
from sparring.games.interface import EDGE_DISTANCE, EDGE_PRESENT, GameSpec
from sparring.model.fused.program import Program, Value
from sparring.model.networks.policy import ModelConfig, Policy, RecurrentState, quiet


class Mlp(Policy):
    kind = "mlp"
    spec: GameSpec

    def __init__(self, spec: EnvSpec, config: ModelConfig) -> None:
        assert isinstance(spec, GameSpec)
        joined = config.width + len(spec.private_features)
        actor = nn.Linear(joined, sum(head.size for head in spec.heads))
        super().__init__(spec, config, quiet(actor), quiet(nn.Linear(joined, 1)))
        inputs = 2 * len(spec.token_features) + (1 + spec.seen_projectiles) * len(
            spec.edge_features
        )
        self.layers = nn.Sequential()
        for before, after in itertools.pairwise([inputs, *[config.width] * config.blocks]):
            layer = nn.Linear(before, after)
            nn.init.orthogonal_(layer.weight, gain=2**0.5)
            self.layers.extend([layer, nn.ReLU()])

    def initial_state(self, matches: int, seats: int) -> RecurrentState:
        return ()

    def _forward(
        self, observation_MT: Observation, first_MT: Tensor, memory: RecurrentState, remember: bool
    ) -> tuple[Tensor, RecurrentState]:
        flat_NSF = flatten_public(observation_MT.map(lambda t: t.flatten(0, 1)))
        return self.layers(flat_NSF).unflatten(0, first_MT.shape), ()

    def _step(self, observation_M: Observation, first_M: Tensor, memory: RecurrentState) -> Tensor:
        latents_MSD: Tensor = self.layers(flatten_public(observation_M))
        return latents_MSD

    def _write(
        self, program: Program, tokens: Value, edges: Value, first: Value, *memory: Value
    ) -> Value:
        return program.layers(program.neighbourhood(tokens, edges), self.layers)

    def _write_heads(self, program: Program, latents: Value, private: Value) -> list[Value]:
        both = program.linear(program.join(latents, private), self.actor, self.critic)
        return both.split(both.width - 1, 1)


def flatten_public(observation_N: Observation) -> Tensor:
    """A seat's token, its nearest neighbour's token and edge, and its projectile edges."""
    tokens_NSF, edges_NSJF = observation_N["tokens"], observation_N["edges"]
    moments, seats, _ = tokens_NSF.shape
    itself_SS = torch.eye(seats, dtype=torch.bool, device=tokens_NSF.device)
    unseen_NSS = itself_SS | (edges_NSJF[:, :, :seats, EDGE_PRESENT] == 0)
    distances_NSS = edges_NSJF[:, :, :seats, EDGE_DISTANCE].masked_fill(unseen_NSS, torch.inf)
    nearest_NS = distances_NSS.min(dim=2).indices
    rows_NS = torch.arange(moments * seats, device=tokens_NSF.device).view(moments, seats)
    their_tokens_B = (rows_NS[:, :1] + nearest_NS).flatten()
    their_edges_B = (rows_NS * edges_NSJF.shape[2] + nearest_NS).flatten()
    parts = (
        tokens_NSF,
        tokens_NSF.flatten(0, 1).index_select(0, their_tokens_B).view(moments, seats, -1),
        edges_NSJF.flatten(0, 2).index_select(0, their_edges_B).view(moments, seats, -1),
        edges_NSJF[:, :, seats:].flatten(2),
    )
    return torch.cat(parts, dim=2)
