"""The bot for JavaScript, and a page on which it plays in the game's own simulator."""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.games.embedding import Buffer, Call
from sparring.games.interface import Game
from sparring.games.view import TEAM_COLOURS
from sparring.kernels.launch import dry_run, map_tensors
from sparring.model.export.c.build import WASM, build
from sparring.model.export.c.interface import HERE, SHARED, Interface, members
from sparring.model.export.c.rules import WORDS

MAPS = 4  # that the page carries
STEP = "rule_step"


def bot_script(interface: Interface, wasm: bytes) -> str:
    about = {
        "decisionSeconds": interface.spec.decision_seconds,
        "constants": {name.upper(): value for name, value in interface.embedding.constants.items()},
        "groups": [
            {
                "name": g.name,
                "single": g.name == SHARED,
                "members": [(m.name, m.count) for m in members(g)],
            }
            for g in interface.embedding.groups
        ],
        "controls": [each[:2] for each in interface.controls],
    }
    return _script(interface, "sparring_bot.js", about, wasm=wasm)


class PageGame:
    """A simulator of one match, before its first launch, as the rule and the memory of a page."""

    def __init__(self, game: Game, envs: EnvFactory, seed: int) -> None:
        self._teams = game.teams(envs.seats)
        self._maps = game.read_maps(envs.maps.documents()[:MAPS], "the page's maps")
        with dry_run() as launches:
            self._simulator = game.simulator(envs.environment, self._maps, SimulatorConfig(1, seed))
        kernel, (_, arguments) = launches[-1]
        self._tensors: dict[Buffer, Tensor] = {}
        self.call = Call(kernel.rule, map_tensors(arguments, self._buffer))

    @property
    def buffers(self) -> Sequence[Buffer]:
        return list(self._tensors)

    def script(self, interface: Interface, step: str) -> str:
        """`step` is the compiled rule."""
        table, contents = np.zeros((len(self._tensors), WORDS), "<i8"), bytearray()
        offsets = {}
        for row, tensor in zip(table, self._tensors.values(), strict=True):
            row[0] = offsets[id(tensor)] = table.nbytes + len(contents)
            contents += tensor.numpy().tobytes() + bytes(-tensor.nbytes % 16)
        simulator, embedding, maps = self._simulator, interface.embedding, self._maps
        outcome = {
            n: getattr(simulator.outcome, n) for n in ("actions", "ended", "kills", "results")
        }
        named = {**simulator.snapshot._asdict(), **outcome, "drivers": simulator.drivers}
        named["masks"] = simulator.observation.masks
        hosted = [embedding.host_map(maps, at) for at in range(len(maps.documents()))]
        first = embedding.groups[0]
        about = {
            "buffers": len(table),
            "words": WORDS,
            "tensors": {n: (offsets[id(t)], _dtype(t), t.numel()) for n, t in named.items()},
            "groups": {
                g.name: (g.tensor, *named[g.tensor].shape[1:], g.column) for g in embedding.groups
            },
            "heads": [each.name for each in interface.controls[: len(interface.spec.heads)]],
            "scripted": interface.spec.scripted,
            "side": embedding.tiles.pixels if embedding.tiles else 0,
            "teams": self._teams,
            "colours": TEAM_COLOURS,
            "positions": {"x", "y"} <= set(first.fields) and first.name == "players",
            "maps": [
                {"width": width, "height": height, "tiles": rows, **maps.scenery(at)._asdict()}
                for at, (width, height, rows) in enumerate(hosted)
            ],
        }
        sources = {name: (HERE / name).read_bytes() for name in ("game.c", "platform.h")}
        (wasm,) = build("game", sources, {STEP: step}, WASM).values()
        memory = zlib.compress(table.tobytes() + contents)
        return _script(interface, "game.js", about, wasm=wasm, memory=memory)

    def _buffer(self, tensor: Tensor) -> Buffer:
        for buffer, known in self._tensors.items():
            if known is tensor:
                return buffer
        buffer = Buffer(str(len(self._tensors)), tuple(tensor.shape), _dtype(tensor))
        self._tensors[buffer] = tensor
        return buffer


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _script(interface: Interface, template: str, about: dict[str, Any], **blobs: bytes) -> str:
    texts = {name: base64.b64encode(blob).decode() for name, blob in blobs.items()}
    return interface.filled(template, about=json.dumps(about), **texts)
