"""Data sets, as real steps for the world model.

Shapes: T decisions, S seats.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from sparring.core.names import MASKS
from sparring.core.source import Source
from sparring.core.spaces import Observation
from sparring.data.layout import field_of, row_bytes, row_fields, state_fields
from sparring.data.opening import open_data_set
from sparring.errors import SparringError
from sparring.games.interface import Game, Snapshot
from sparring.training.imagination.experience import MOST_BYTES, SEEN, Segment

RECORDED_SHARE = 0.25  # of the room for real steps, beyond which no more is read


def read_recordings(
    paths: Sequence[Path], game: Source, seats: int, limit: int
) -> Iterator[Segment]:
    """A segment for each file. An episode of `limit` decisions is taken to have been truncated."""
    spec, room = game.spec, int(RECORDED_SHARE * MOST_BYTES)
    for path in paths:
        with open_data_set(path, game) as data:
            if data.seats != seats:
                raise SparringError(f"{path} has {data.seats} seats, and this run has {seats}")
            each = row_bytes(row_fields(spec, seats, data.slots))
            lengths = torch.from_numpy(data.lengths[data.lengths.cumsum() * each <= room])
            if not len(lengths):
                return
            names = {*state_fields(spec), "actions", "action_masks", "rewards"}
            read = data.read(0, int(lengths.sum()), sorted(names))
            rows = {name: torch.from_numpy(values) for name, values in read.items()}
            if isinstance(game, Game):
                state = Snapshot._make(rows[name] for name in Snapshot._fields)
                seen = game.observe(state, data.maps).named()
            else:
                seen = Observation((n, rows[field_of(n)]) for n in spec.zeros(0, 0, "meta"))
        room -= int(lengths.sum()) * each
        ends_T = lengths.cumsum(dim=0) - 1
        last_T, cut_T = (torch.zeros(len(rows["rewards"]), dtype=torch.bool) for _ in range(2))
        last_T[ends_T], cut_T[ends_T] = True, lengths >= limit
        # In another's game, a seat that has left has no head unmasked.
        gone_TS = ~seen[MASKS].any(dim=2) & game.is_outside
        ended_TS = last_T[:, None] | gone_TS.roll(-1, 0)
        segment = {SEEN + name: part for name, part in seen.items()} | {
            "actions": rows["actions"].to(spec.action_dtype),
            "rewards": rows["rewards"],
            "terminated": ended_TS & ~cut_T[:, None],
            "truncated": ended_TS & cut_T[:, None],
            "first": last_T.roll(1),
            "ours": torch.ones_like(ended_TS),
            # A recorder that keeps no rewards leaves them all 0.
            "scored": rows["rewards"].any().expand_as(last_T),
        }
        yield {name: each[None] for name, each in segment.items()}
