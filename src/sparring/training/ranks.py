"""The processes that share a stage's work, and what they send each other.

Messages go through Gloo as safetensors and JSON, never as pickles. A GPU's gradients use NCCL.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from safetensors.torch import load, save
from torch import Tensor

from sparring.core.progress import State
from sparring.errors import SparringError
from sparring.runs.checkpoints import with_tensors, without_tensors

Item = TypeVar("Item")


class RankLost(SparringError):
    pass


@dataclass(frozen=True)
class Ranks:
    """Rank 0 leads: it alone judges, logs and checkpoints."""

    rank: int = 0
    size: int = 1
    gradient_group: dist.ProcessGroup | None = None  # None is Gloo's

    @property
    def others(self) -> range:
        """Those that follow."""
        return range(1, self.size)

    def send(self, state: State, rank: int) -> None:
        tensors: dict[str, Tensor] = {}
        text = json.dumps(without_tensors(state, tensors))
        message = _as_tensor(save(tensors | {"json": _as_tensor(text.encode())}))
        with _connected():
            dist.send(torch.tensor(len(message)), rank)
            dist.send(message, rank)

    def receive(self, rank: int) -> State:
        with _connected():
            dist.recv(length := torch.tensor(0), rank)
            dist.recv(message := torch.empty(int(length), dtype=torch.uint8), rank)
        tensors = load(message.numpy().tobytes())
        return with_tensors(tensors["json"].numpy().tobytes().decode(), tensors)

    def gather(self, state: State) -> list[State]:
        """The leader gets every rank's, in order. Another gets only its own."""
        if self.rank:
            self.send(state, 0)
            return [state]
        return [state, *map(self.receive, self.others)]

    def share(self, state: State) -> State:
        """Every rank gets the leader's."""
        if self.rank:
            return self.receive(0)
        for rank in self.others:
            self.send(state, rank)
        return state

    def total(self, count: int) -> int:
        counts = self.gather({"count": count})
        return int(self.share({"total": sum(each["count"] for each in counts)})["total"])

    def own(self, items: Sequence[Item]) -> Sequence[Item]:
        """Items are dealt to the ranks in turn."""
        return items[self.rank :: self.size]

    def interleaved(self, own: Sequence[Item]) -> list[Item]:
        """For the leader, this undoes `own`."""
        parts = [each["own"] for each in self.gather({"own": own})]
        return [item for turn in zip(*parts, strict=True) for item in turn]

    def average_gradients(self, parameters: Sequence[Tensor]) -> None:
        """In place. A parameter that no rank used is left with none, as it would be on one."""
        if self.size == 1:
            return
        used = torch.tensor([each.grad is not None for each in parameters], dtype=torch.int32)
        parts = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        flat = torch.cat([part.flatten() for part in parts])
        with _connected():
            dist.all_reduce(flat, group=self.gradient_group)
            dist.all_reduce(used)  # on the host, which so need not wait for a GPU
        means = (flat / self.size).split([each.numel() for each in parameters])
        for each, mean, users in zip(parameters, means, used.tolist(), strict=True):
            each.grad = mean.view_as(each).clone() if users else None


ALONE = Ranks()


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise RankLost("the connection to a rank broke") from error


def _as_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
