"""Sorts files into groups whose maps fit in memory together."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_GROUP_MAPS = 512
# Tables give every map the room of the largest, and a map's text grows with its area.
MAX_GROUP_TEXT = 1 << 20  # characters: the number of maps times the longest


class MapList(NamedTuple):
    """Stands for a file's maps, in a hundredth of the memory."""

    digests: NDArray[np.uint64]
    longest: int

    @classmethod
    def of(cls, documents: Sequence[str]) -> "MapList":
        digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in documents)
        return cls(np.frombuffer(b"".join(digests), np.uint64), max(map(len, documents)))


@dataclass(eq=False)
class Group:
    # For each file, by its number: where each of its maps stands among the group's.
    map_ids: dict[int, NDArray[np.int32]] = field(default_factory=dict)


def group_files(lists: Sequence[MapList]) -> list[Group]:
    """Each file joins the group to which it adds the fewest maps, if it fits in any."""
    groups: list[Group] = []
    known: list[MapList] = []  # each group's distinct maps, in order of arrival
    for file, maps in enumerate(lists):
        options = []
        for index, held in enumerate(known):
            both = _joined(held, maps)
            count, added = len(both.digests), len(both.digests) - len(held.digests)
            if not added or (count <= MAX_GROUP_MAPS and count * both.longest <= MAX_GROUP_TEXT):
                options.append((added, index))
        if options:
            index = min(options)[1]
        else:
            index = len(groups)
            groups.append(Group())
            known.append(MapList(maps.digests[:0], 0))
        known[index] = _joined(known[index], maps)
        places = {digest: place for place, digest in enumerate(known[index].digests.tolist())}
        groups[index].map_ids[file] = np.array([places[d] for d in maps.digests.tolist()], np.int32)
    return groups


def _joined(first: MapList, second: MapList) -> MapList:
    digests = dict.fromkeys(first.digests.tolist() + second.digests.tolist())
    return MapList(np.array(list(digests), np.uint64), max(first.longest, second.longest))
