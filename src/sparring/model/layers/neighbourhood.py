"""A seat and its nearest neighbour as one vector, for any number of seats.

Shapes: M matches, T decisions, S seats, J edges of a seat, B rows, F features.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.games.interface import EDGE_DISTANCE, EDGE_PRESENT
from sparring.model.tracing import leaf


@leaf
def neighbourhood(tokens_SMTF: Tensor, edges_SMTJF: Tensor) -> Tensor:
    """A seat's token, its nearest neighbour's token and edge, and its projectile edges.

    A seat that sees nobody takes seat 0 for its neighbour, so this is for public games.
    """
    seats, matches, decisions, edges, _ = edges_SMTJF.shape
    unseen_SMTS = edges_SMTJF[..., :seats, EDGE_PRESENT] == 0
    unseen_SMTS.diagonal(dim1=0, dim2=3).fill_(True)
    distances_SMTS = edges_SMTJF[..., :seats, EDGE_DISTANCE].masked_fill(unseen_SMTS, torch.inf)
    nearest_SMT = distances_SMTS.min(dim=3).indices
    # An observation lies in memory by match, decision and seat, so its rows are counted that way.
    rows_B = torch.arange(matches * decisions * seats, device=nearest_SMT.device)
    rows_SMT = rows_B.view(matches, decisions, seats).permute(2, 0, 1)
    their_edges_SMT = nearest_SMT.add(rows_SMT, alpha=edges)
    parts = (
        tokens_SMTF,
        F.embedding(nearest_SMT + rows_SMT[0], tokens_SMTF.movedim(0, 2).flatten(0, 2)),
        F.embedding(their_edges_SMT, edges_SMTJF.movedim(0, 2).flatten(0, 3)),
        edges_SMTJF[..., seats:, :].flatten(3),
    )
    return torch.cat(parts, dim=3)
