"""Relational attention: each player attends to every player and to its nearest projectiles.

Seats, edges and heads are few, and moments are many. With moments last, every operation here
runs on long vectors, which on a CPU is several times faster than batches of tiny products.

Shapes: N moments, S seats, O other seats (as many), J edges of a seat (O players, then
projectiles), D width, E edge width, H attention heads, P head size.
"""

import torch
from torch import Tensor, nn

from sparring.model.networks.policy import ModelConfig


class RelationalAttention(nn.Module):
    """Players offer keys and values; edges add a bias and values. Projectiles are edges alone."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads, inner = config.attention_heads, config.width // 2
        self.qkv = nn.Linear(config.width, 3 * inner, bias=False)
        self.edge_bias = nn.Linear(config.edge_width, self.heads, bias=False)
        self.out = nn.Linear(inner + config.edge_width, config.width, bias=False)

    def forward(self, x_SND: Tensor, edges_EJSN: Tensor, absent_JSN: Tensor) -> Tensor:
        """`absent_JSN` is 0 for an edge that exists, and hugely negative for one that does not."""
        edges, seats, moments = absent_JSN.shape
        qkv = self.qkv.weight @ x_SND.flatten(0, 1).t()
        query_HPSN, key_HPON, value_HPON = qkv.view(3, self.heads, -1, seats, moments).unbind()
        match_HOSN = (query_HPSN[:, :, None] * key_HPON[:, :, :, None]).sum(dim=1)
        match_HJSN = nn.functional.pad(match_HOSN, (0, 0, 0, 0, 0, edges - seats))
        bias_HJSN = (self.edge_bias.weight @ edges_EJSN.flatten(1)).view_as(match_HJSN)
        scores_HJSN = torch.add(bias_HJSN + absent_JSN, match_HJSN, alpha=key_HPON.shape[1] ** -0.5)
        weights_H1JSN = scores_HJSN.softmax(dim=1)[:, None]

        players_HPSN = (weights_H1JSN[:, :, :seats] * value_HPON[:, :, :, None]).sum(dim=2)
        edges_HPSN = (weights_H1JSN * edges_EJSN.unflatten(0, (self.heads, -1))).sum(dim=2)
        mixed_FSN = torch.cat((players_HPSN.flatten(0, 1), edges_HPSN.flatten(0, 1)))
        out_SND: Tensor = self.out(mixed_FSN.flatten(1).t()).view_as(x_SND)
        return out_SND
