"""Takes ended matches from collection. Threads add their observations, and write them in order."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from sparring.core.source import EnvFactory
from sparring.data.layout import Field, Rows, row_bytes
from sparring.data.writer import DataWriter
from sparring.games.interface import Game, Snapshot
from sparring.training.transfer import uploaded

BLOCK_BYTES = 8 << 20  # of the rows that are handed on at once
OBSERVED_BYTES = {"cpu": 4 << 20, "cuda": 64 << 20}  # at once; a CPU's stay in its cache
OBSERVERS = 2  # threads, which keep up with the one that plays
WAITING_BLOCKS = 8


class Outbox:
    def __init__(
        self,
        envs: EnvFactory,
        device: torch.device,
        fields: dict[str, Field],
        writer: DataWriter,
    ) -> None:
        self._game, self._maps, self._device = envs.source, envs.maps, device
        self._fields, self._writer = fields, writer
        one = envs.spec.zeros(1, envs.seats, "meta").values()
        self._observed_rows = max(1, OBSERVED_BYTES[device.type] // sum(p.nbytes for p in one))
        self._block_rows = BLOCK_BYTES // row_bytes(fields)
        self._matches: list[Rows] = []
        self._lengths: list[int] = []
        self._writes: deque[Future[None]] = deque()
        # Torch's own threads would spin on the cores that these need.
        self._torch_threads = torch.get_num_threads()
        self._observers = ThreadPoolExecutor(OBSERVERS, "observer", _start_observer, (device,))
        self._writing = ThreadPoolExecutor(1, "writer")

    def add(self, match: Rows) -> None:
        self._matches.append(match)
        self._lengths.append(len(match["rewards"]))
        if sum(self._lengths) >= self._block_rows:
            self._send()

    def drain(self) -> None:
        """Afterwards the writer has every match, and no thread is using it."""
        if self._matches:
            self._send()
        while self._writes:
            self._writes.popleft().result()

    def close(self) -> None:
        self._writing.shutdown(cancel_futures=True)
        self._observers.shutdown(cancel_futures=True)
        torch.set_num_threads(self._torch_threads)

    def _send(self) -> None:
        if len(self._writes) == WAITING_BLOCKS:
            self._writes.popleft().result()
        rows, lengths = self._observers.submit(self._observed, self._matches), self._lengths
        self._writes.append(
            self._writing.submit(lambda: self._writer.append(rows.result(), lengths))
        )
        self._matches, self._lengths = [], []

    def _observed(self, matches: list[Rows]) -> Rows:
        rows = {name: np.concatenate([match[name] for match in matches]) for name in matches[0]}
        if not isinstance(self._game, Game):  # its observations were stored as it played
            return rows
        count = len(rows["rewards"])
        for name in ("tokens", "action_masks"):
            rows[name] = np.empty((count, *self._fields[name].shape), self._fields[name].dtype)
        for start in range(0, count, self._observed_rows):
            part = slice(start, start + self._observed_rows)
            tensors = (torch.from_numpy(rows[name][part]) for name in Snapshot._fields)
            snapshot = Snapshot(*(uploaded(tensor, self._device) for tensor in tensors))
            tokens, masks = self._game.observe_tokens(snapshot, self._maps)
            rows["tokens"][part] = tokens.cpu().numpy()
            rows["action_masks"][part] = masks.cpu().numpy()
        return rows


def _start_observer(device: torch.device) -> None:
    torch.set_num_threads(1)
    if device.type == "cuda":
        # A new thread is on the first GPU, and on the stream where it would wait for the players.
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream(device))
