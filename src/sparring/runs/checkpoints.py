"""Checkpoint files: a State's tensors as safetensors, and the rest as JSON in the header."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from sparring.core.files import InUse, remove, replacing
from sparring.core.progress import State
from sparring.core.provenance import Provenance, check_stamp
from sparring.errors import SparringError, check_range
from sparring.model.checksum import CHECKSUM, checksum, with_checksum
from sparring.model.weights import read_header

FORMAT_VERSION = 1
TENSOR = "$tensor"  # the one key of what stands for a tensor in the JSON


@dataclass
class CheckpointConfig:
    every_seconds: float
    keep: int

    def check(self) -> None:
        check_range("checkpoints.every_seconds", self.every_seconds, 0, 1_000_000)
        check_range("checkpoints.keep", self.keep, 1, 10_000)


class DamagedCheckpoint(SparringError):
    pass


class Checkpoints:
    """A run's checkpoints, numbered in the order in which they were taken."""

    def __init__(self, run_folder: Path) -> None:
        self._folder, self._number = run_folder / "checkpoints", 0

    def paths(self) -> list[Path]:
        """The newest first."""
        found = (path for path in self._folder.glob("*.safetensors") if path.stem.isdecimal())
        return sorted(found, key=lambda path: int(path.stem), reverse=True)

    def load(
        self, provenance: Provenance, say: Callable[[str], None]
    ) -> tuple[State, Provenance] | None:
        """The newest that is sound, which the next to be saved will follow."""
        paths = self.paths()
        for path in paths:
            try:
                found = load_checkpoint(path, provenance)
            except DamagedCheckpoint as error:
                say(f"{error}; falling back to the one before" if path != paths[-1] else str(error))
                continue
            self._number = int(path.stem)
            return found
        return None

    def save(self, state: State, provenance: Provenance, keep: int) -> None:
        """Nothing is pruned until the new one is whole."""
        path = self._folder / f"{self._number + 1:06}.safetensors"
        save_checkpoint(path, state, provenance)
        self._number += 1
        for other in self.paths():  # any with a higher number is a damaged one
            if not self._number - keep < int(other.stem) <= self._number:
                with suppress(InUse):  # the next save tries again
                    remove(other)

    def header(self) -> dict[str, str]:
        """Of the newest that has one, without the time that checking it would take."""
        return next(filter(None, map(read_header, self.paths())), {})


def save_checkpoint(path: Path, state: State, provenance: Provenance) -> None:
    tensors: dict[str, Tensor] = {}
    fields = {
        "format": "sparring checkpoint",
        "format_version": FORMAT_VERSION,
        **asdict(provenance),
        "state": json.dumps(without_tensors(state, tensors)),
    }
    with replacing(path) as temporary:
        temporary.write_bytes(with_checksum(fields, tensors))


def load_checkpoint(path: Path, provenance: Provenance) -> tuple[State, Provenance]:
    """The state, and the stamp that it was saved with. It must be of `provenance`'s rules."""
    try:
        with safe_open(path, framework="pt") as file:
            header, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (SafetensorError, OSError) as error:
        raise DamagedCheckpoint(f"the checkpoint {path} is damaged ({error})") from error
    if header.get(CHECKSUM) != checksum(header, tensors):
        raise DamagedCheckpoint(f"the checkpoint {path} is damaged (its checksum is wrong)")
    game, rules_version = provenance.game, provenance.rules_version
    check_stamp(path, header, "checkpoint", FORMAT_VERSION, game, rules_version)
    state = with_tensors(header["state"], tensors)
    return state, replace(provenance, seed=int(header["seed"]), config=header["config"])


def with_tensors(text: str, tensors: Mapping[str, Tensor]) -> State:
    """From the JSON of `without_tensors`."""
    state: State = json.loads(
        text, object_hook=lambda node: tensors[node[TENSOR]] if TENSOR in node else node
    )
    return state


def without_tensors(node: Any, tensors: dict[str, Tensor]) -> Any:
    """Moves copies of them to `tensors`, since safetensors refuses views of one storage."""
    if isinstance(node, Tensor):
        name = str(len(tensors))
        tensors[name] = node.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {TENSOR: name}
    if isinstance(node, dict):
        if TENSOR in node or not all(isinstance(key, str) for key in node):
            raise TypeError(f"JSON would not give back the keys {list(node)}")
        return {key: without_tensors(value, tensors) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [without_tensors(value, tensors) for value in node]
    return node
