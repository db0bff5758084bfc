"""Players before and after decisions, which the next-state head learns from in both stages.

Shapes: B lanes or matches, T decisions, N = B * T, S seats, F fields.
"""

from typing import NamedTuple

from torch import Tensor

from sparring.games.transitions import Changes, Transitions

MAX_DRIFT = 10  # units of motion; kernels index with positions, even a diverged model's


class Moves(NamedTuple):
    old: Tensor  # (B, T, S, F)
    new: Tensor
    map_ids: Tensor  # (B, T)
    counted: Tensor  # (B, T)

    def described(self, transitions: Transitions) -> tuple[Tensor, Changes, Tensor]:
        """The head's features NSF, what it is to predict, and N1: where that counts."""
        old_NSF, new_NSF, map_ids_N, counted_N = (each.flatten(0, 1) for each in self)
        changes = transitions.player_changes(old_NSF, new_NSF, map_ids_N)
        return transitions.player_features(old_NSF, map_ids_N), changes, counted_N[:, None]

    def drifted(self, miss_BTSF: Tensor, transitions: Transitions) -> "Moves":
        """From where the predictions before these would have put the players."""
        miss_BTSF = miss_BTSF[:, : self.old.shape[1]].nan_to_num().clamp(-MAX_DRIFT, MAX_DRIFT)
        return self._replace(old=transitions.moved(self.old, miss_BTSF))
