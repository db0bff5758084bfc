"""A GRU for Sparring: `train.rl.policy_type=gru`.

Shapes: B observers, T decisions, D width.
"""

import torch
from torch import Tensor, nn

from sparring.networks import Encoder, EnvSpec, ModelConfig, Observation, Policy, RecurrentState


class Gru(Policy):
    capturable = True  # nothing below asks a tensor for its value, so CUDA graphs can hold it

    def __init__(self, spec: EnvSpec, config: ModelConfig) -> None:
        super().__init__(spec, config)
        width = config.width
        self.encoder = Encoder(spec.parts)
        self.embed = nn.Sequential(nn.Linear(self.encoder.size, width), nn.ReLU())
        self.cell = nn.GRUCell(width, width)
        self.norm = nn.LayerNorm(width)
        self.state_shapes = [(width,)]
        # The gates go reset, update, new. A high update gate keeps the state, so it starts so.
        nn.init.constant_(self.cell.bias_hh[width : 2 * width], 3)

    def forward(
        self, observation_BT: Observation, first_BT: Tensor, state: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        x_BTD, (hidden_BD,) = self.embed(self.encoder(observation_BT)), state
        remembered = []
        for x_BD, first_B in zip(x_BTD.unbind(1), first_BT.unbind(1), strict=True):
            hidden_BD = self.cell(x_BD, hidden_BD.masked_fill(first_B[:, None], 0))
            remembered.append(hidden_BD)
        return self.norm(x_BTD + torch.stack(remembered, dim=1)), (hidden_BD,)
