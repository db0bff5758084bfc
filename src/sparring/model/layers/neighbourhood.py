"""A seat and its nearest neighbour as one vector, for any number of seats.

Shapes: M matches, T decisions, N moments (M * T), S seats, J edges of a seat, B rows, F features.
"""

import torch
from torch import Tensor

from sparring.games.interface import EDGE_DISTANCE, EDGE_PRESENT
from sparring.model.tracing import leaf


@leaf
def neighbourhood(tokens_SMTF: Tensor, edges_SMTJF: Tensor) -> Tensor:
    """A seat's token, its nearest neighbour's token and edge, and its projectile edges.

    A seat that sees nobody takes seat 0 for its neighbour, so this is for public games.
    """
    tokens_NSF, edges_NSJF = (
        each.movedim(0, 2).flatten(0, 1) for each in (tokens_SMTF, edges_SMTJF)
    )
    moments, seats, _ = tokens_NSF.shape
    itself_SS = torch.eye(seats, dtype=torch.bool, device=tokens_NSF.device)
    unseen_NSS = itself_SS | (edges_NSJF[:, :, :seats, EDGE_PRESENT] == 0)
    distances_NSS = edges_NSJF[:, :, :seats, EDGE_DISTANCE].masked_fill(unseen_NSS, torch.inf)
    nearest_NS = distances_NSS.min(dim=2).indices
    rows_NS = torch.arange(moments * seats, device=tokens_NSF.device).view(moments, seats)
    their_tokens_B = (rows_NS[:, :1] + nearest_NS).t().flatten()
    their_edges_B = (rows_NS * edges_NSJF.shape[2] + nearest_NS).t().flatten()
    rows = tokens_SMTF.shape[:3]
    parts = (
        tokens_SMTF,
        tokens_NSF.flatten(0, 1).index_select(0, their_tokens_B).unflatten(0, rows),
        edges_NSJF.flatten(0, 2).index_select(0, their_edges_B).unflatten(0, rows),
        edges_SMTJF[..., seats:, :].flatten(3),
    )
    return torch.cat(parts, dim=3)
