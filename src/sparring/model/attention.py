"""Relational attention: each player attends to every player and to its nearest projectiles.

Shapes: N moments, S seats, J edges of a seat (S players, then projectiles), D width,
E edge width, H attention heads, P head size.
"""

import torch
from einops import rearrange
from torch import Tensor, nn

from sparring.model.policy import ModelConfig


class RelationalAttention(nn.Module):
    """Players offer keys and values; edges add a bias and values. Projectiles are edges alone."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads = config.attention_heads
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=False)
        self.edge_bias = nn.Linear(config.edge_width, self.heads, bias=False)
        self.player_out = nn.Linear(config.width, config.width)
        self.edge_out = nn.Linear(self.heads * config.edge_width, config.width, bias=False)

    def forward(self, x_NSD: Tensor, edges_NSJE: Tensor, absent_NSJ: Tensor) -> Tensor:
        """`absent_NSJ` is 0 for an edge that exists, and hugely negative for one that does not."""
        seats, edges = absent_NSJ.shape[1:]
        qkv = rearrange(self.qkv(x_NSD), "n s (k h p) -> k n s h p", k=3, h=self.heads)
        query_NSHP, key_NSHP, value_NSHP = qkv.unbind()
        # Seats are few, and broadcasting over them beats a batch of tiny matrix products.
        match_NSSH = (query_NSHP[:, :, None] * key_NSHP[:, None]).sum(-1) * qkv.shape[-1] ** -0.5
        scores_NSJH = self.edge_bias(edges_NSJE) + absent_NSJ[..., None]
        scores_NSJH = scores_NSJH + nn.functional.pad(match_NSSH, (0, 0, 0, edges - seats))
        # With edges first, the softmax runs on whole vectors.
        weights_JNSH = rearrange(scores_NSJH, "n s j h -> j n s h").contiguous().softmax(dim=0)

        to_players_NSSH = rearrange(weights_JNSH[:seats], "j n s h -> n s j h")
        players_NSHP = (to_players_NSSH[..., None] * value_NSHP[:, None]).sum(dim=2)
        weights_NSHJ = rearrange(weights_JNSH, "j n s h -> n s h j").contiguous()
        edges_NSHE = torch.matmul(weights_NSHJ, edges_NSJE)
        out_NSD: Tensor = self.player_out(players_NSHP.flatten(2))
        return out_NSD.add_(self.edge_out(edges_NSHE.flatten(2)))
