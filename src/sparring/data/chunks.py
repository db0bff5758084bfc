"""Packs a chunk as HDF5's LZF and Fletcher-32 filters expect to find it.

h5py's own LZF searches byte by byte, and took longer than playing the rows did. This looks only
for words that repeat the row before, as empty slots and idle fields do.
"""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from sparring.kernels.cache import kept

LZF_SKIPPED = 1  # in a chunk's mask of filters
WORD = 4  # bytes
# LZF's limits, in words: a literal, a copy, and how far back a copy may be from.
LONGEST_LITERAL, LONGEST_COPY, FARTHEST_COPY = 8, 66, 2048


def pack(chunk: NDArray[Any], compress: bool) -> tuple[NDArray[np.uint8], int]:
    """The bytes to store, and the mask of the filters skipped. Its rows are a multiple of four."""
    raw, skipped = np.ascontiguousarray(chunk).reshape(-1).view(np.uint8), 0
    out, size = np.empty(len(raw) + len(raw) // 8 + 64, np.uint8), len(raw)
    if compress:
        back = math.lcm(chunk[0].nbytes, WORD) // WORD
        size = _compress(raw.view(np.uint32), raw, back if back <= FARTHEST_COPY else 1, out)
        skipped = LZF_SKIPPED * (size >= len(raw))
    if size >= len(raw):
        size, out[: len(raw)] = len(raw), raw
    out[size] = 0  # an odd byte counts as a whole number
    low, high = _fletcher(out[: size + size % 2].view("<u2"))
    # HDF5 sums big-endian numbers, and swapping their bytes swaps those of the sums.
    out[size : size + 4] = low >> 8, low & 255, high >> 8, high & 255
    return out[: size + 4], skipped


@kept
@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def _compress(
    words: NDArray[np.uint32], raw: NDArray[np.uint8], back: int, out: NDArray[np.uint8]
) -> int:
    at, size, offset = 0, 0, WORD * back - 1
    while at < len(words):
        start, stop = at, min(at + LONGEST_COPY, len(words))
        while back <= at < stop and words[np.uint64(at)] == words[np.uint64(at - back)]:
            at += 1
        if at > start:
            length = WORD * (at - start) - 2
            out[size] = min(length, 7) << 5 | offset >> 8
            if length >= 7:
                size += 1
                out[size] = length - 7
            out[size + 1] = offset & 255
            size += 2
            continue
        stop, at = min(at + LONGEST_LITERAL, len(words)), at + 1
        while at < stop and (at < back or words[np.uint64(at)] != words[np.uint64(at - back)]):
            at += 1
        out[size] = WORD * (at - start) - 1
        for byte in range(WORD * (at - start)):  # unsigned, so that numba tests for no negative
            out[np.uint64(size + 1 + byte)] = raw[np.uint64(WORD * start + byte)]
        size += 1 + WORD * (at - start)
    return size


@kept
@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def _fletcher(numbers: NDArray[np.uint16]) -> tuple[int, int]:
    low = high = 0
    for start in range(0, len(numbers), 1 << 16):
        for number in numbers[start : start + (1 << 16)]:
            low += number
            high += low
        if low:  # a multiple of 65535 stays apart from 0
            low, high = (low - 1) % 65535 + 1, (high - 1) % 65535 + 1
    return low, high
