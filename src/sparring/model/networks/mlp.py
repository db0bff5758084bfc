"""The baseline: a plain network with no memory.

Shapes: B observers, T decisions, F features.
"""

import itertools

from torch import Tensor, nn

from sparring.core.spaces import EnvSpec, Observation
from sparring.model.layers.encoder import Encoder
from sparring.model.layers.neighbourhood import neighbourhood
from sparring.model.networks.policy import ModelConfig, Policy, RecurrentState


class Mlp(Policy):
    """Of an observer's parts or, in a shared pass, of a seat and its nearest neighbour."""

    kind = "mlp"
    can_share = capturable = True

    def __init__(self, spec: EnvSpec, config: ModelConfig) -> None:
        super().__init__(spec, config)
        if game := self.shared_game:
            edges = 1 + game.seen_projectiles
            inputs = 2 * len(game.token_features) + edges * len(game.edge_features)
        else:
            self.encoder = Encoder(spec.parts)
            inputs = self.encoder.size
        self.layers = nn.Sequential()
        for before, after in itertools.pairwise([inputs, *[config.width] * config.blocks]):
            layer = nn.Linear(before, after)
            nn.init.orthogonal_(layer.weight, gain=2**0.5)
            self.layers.extend([layer, nn.ReLU()])

    def new_head(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        return nn.Linear(inputs, outputs)

    def forward(
        self, observation_BT: Observation, first_BT: Tensor, state: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        if self.shared_game:
            inputs_BTF = neighbourhood(observation_BT["tokens"], observation_BT["edges"])
        else:
            inputs_BTF = self.encoder(observation_BT)
        return self.layers(inputs_BTF), ()
