"""Relational attention: each player attends to every player and to its nearest projectiles.

Seats, edges and heads are few, and moments are many. With moments last, every operation here
runs on long vectors, which on a CPU is several times faster than batches of tiny products.

Shapes: N moments, S seats, O other seats (as many), J edges of a seat (O players, then
projectiles), D width, E edge width, F edge features, H attention heads, P head size.
"""

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from sparring.core.spaces import PRESENT
from sparring.model.tracing import leaf

ABSENT = 1e4  # taken from the score of an edge that does not exist


class EdgeLinear(nn.Linear):
    """A linear layer whose result lies in memory as EJSN, which is how attention reads it."""

    def forward(self, features_JF: Tensor) -> Tensor:
        if isinstance(features_JF, Proxy):  # a back end has its own layout
            return super().forward(features_JF)
        by_edge_F = features_JF.movedim(-2, 0)
        edges_EX = torch.addmm(self.bias[:, None], self.weight, by_edge_F.flatten(0, -2).t())
        return torch.unflatten(edges_EX, 1, by_edge_F.shape[:-1]).movedim((0, 1), (-1, -2))


class RelationalAttention(nn.Module):
    """Players offer keys and values; edges add a bias and values. Projectiles are edges alone."""

    def __init__(self, width: int, edge_width: int, heads: int) -> None:
        super().__init__()
        self.heads, inner = heads, width // 2
        self.qkv = nn.Linear(width, 3 * inner, bias=False)
        self.edge_bias = nn.Linear(edge_width, heads, bias=False)
        self.out = nn.Linear(inner + edge_width, width, bias=False)

    @leaf
    def forward(self, x_D: Tensor, edges_JE: Tensor, features_JF: Tensor) -> Tensor:
        """By seat, match and decision, or by observer and decision for seats that are alone.

        `features_JF` are those that the edges were made from, and say which of them exist.
        """
        seats, edges = x_D.shape[0] if x_D.ndim == 4 else 1, edges_JE.shape[-2]
        moments = x_D.shape[-3] * x_D.shape[-2]
        edges_EJSN = edges_JE.movedim((-1, -2), (0, 1)).reshape(-1, edges, seats, moments)
        absent_JSN = (features_JF[..., PRESENT].movedim(-1, 0) - 1).reshape(edges, seats, moments)

        qkv = self.qkv.weight @ x_D.flatten(0, -2).t()
        query_HPSN, key_HPON, value_HPON = qkv.view(3, self.heads, -1, seats, moments).unbind()
        match_HOSN = (query_HPSN[:, :, None] * key_HPON[:, :, :, None]).sum(dim=1)
        match_HJSN = nn.functional.pad(match_HOSN, (0, 0, 0, 0, 0, edges - seats))
        bias_HJSN = (self.edge_bias.weight @ edges_EJSN.flatten(1)).view_as(match_HJSN)
        bias_HJSN = bias_HJSN.add(absent_JSN, alpha=ABSENT)
        scores_HJSN = bias_HJSN.add(match_HJSN, alpha=key_HPON.shape[1] ** -0.5)
        weights_H1JSN = scores_HJSN.softmax(dim=1)[:, None]

        players_HPSN = (weights_H1JSN[:, :, :seats] * value_HPON[:, :, :, None]).sum(dim=2)
        edges_HPSN = (weights_H1JSN * edges_EJSN.unflatten(0, (self.heads, -1))).sum(dim=2)
        mixed_FSN = torch.cat((players_HPSN.flatten(0, 1), edges_HPSN.flatten(0, 1)))
        out_D: Tensor = self.out(mixed_FSN.flatten(1).t()).view(x_D.shape)
        return out_D
