"""Keeps a person's play as data sets to pretrain on: one file for each match.

Shapes: S seats, H action heads.
"""

import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparring.core.provenance import Provenance
from sparring.data.archive import Archive
from sparring.data.layout import Rows, row_fields
from sparring.data.writer import new_data_set
from sparring.errors import SparringError
from sparring.games.interface import Game, SimulatorEnv
from sparring.games.kit.game import KitGame

SAVE_SECONDS = 5.0  # of play, that a killed process loses at the most
LANES, SEGMENT, UPDATES, MOST_EPOCHS = 8, 32, 300, 50  # of the pretraining that is suggested


class Destination(NamedTuple):
    """Where the matches go that can be trained on together, and what they are stamped with."""

    folder: Path
    gamma: float
    provenance: Provenance


def demonstrations_folder(out: Path, game: Game, seats: int) -> Path:
    return out / "data" / "demonstrations" / f"{game.spec.name}-v{game.spec.rules_version}-{seats}p"


def recorded_matches(folder: Path) -> list[Path]:
    return list(folder.glob("[!.]*.h5"))


class Demonstration:
    """Follows the one match of a simulator, from its start. Only `seat` will be imitated."""

    def __init__(self, env: SimulatorEnv, seat: int, target: Destination) -> None:
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        self.path = target.folder / f"{stamp}-{secrets.token_hex(3)}.h5"
        self._simulator, self._seat, self._target = env.simulator, seat, target
        snapshot, self._spec = env.simulator.snapshot, env.game.spec
        self._map = env.maps.documents()[int(snapshot.map_ids[0])]
        self._fields = row_fields(
            self._spec, snapshot.players.shape[1], snapshot.projectiles.shape[1]
        )
        self._own_S = np.arange(snapshot.players.shape[1]) == seat
        self._before, self._rows = self._state(), list[Rows]()
        self.saved = 0  # rows
        self._writing = threading.Lock()
        self._timer: threading.Timer | None = None

    def note(self, played_H: Sequence[float] | None = None) -> None:
        """Call it after each step. `played_H` stands for an action that the heads cannot hold."""
        outcome = self._simulator.outcome
        actions_SH = outcome.actions[0].numpy().copy()
        if played_H is not None:
            actions_SH[self._seat] = played_H
        rewards_S = outcome.rewards[0].numpy().copy()
        followed = {"actions": actions_SH, "expert_actions": actions_SH, "rewards": rewards_S}
        self._rows.append(self._before | followed)
        self._before = self._state()

    def save_soon(self) -> None:
        """On a thread, so that it happens even if no further step ever comes."""
        if self._timer is None:
            self._timer = threading.Timer(SAVE_SECONDS, self._save_in_passing)
            self._timer.daemon = True
            self._timer.start()

    def save(self) -> None:
        if timer := self._timer:
            timer.cancel()
        self._timer = None
        with self._writing:
            if len(noted := list(self._rows)) == self.saved:
                return
            fields, (_, gamma, provenance) = self._fields, self._target
            rows: Rows = {
                name: np.array([row[name] for row in noted], fields[name].dtype)
                for name in noted[0]
            }
            with new_data_set(
                self.path, self._spec, fields, [self._map], gamma, provenance
            ) as file:
                file.append(rows, [len(noted)])
            self.saved = len(noted)

    def _save_in_passing(self) -> None:
        with suppress(SparringError):  # the rows are still here, and the last `save` says why
            self.save()

    def _state(self) -> Rows:
        now, seen = self._simulator.snapshot, self._simulator.observation
        parts = {"players": now.players, "projectiles": now.projectiles, "private": now.private}
        row = {
            name: part[0].numpy().copy() for name, part in (parts | {"tokens": seen.tokens}).items()
        }
        masks_SH = seen.masks[0].numpy() & self._own_S[:, None]
        return row | {
            "action_masks": masks_SH,
            "agent_skills": self._own_S,
            "map_ids": np.zeros(()),
        }


class Stock(NamedTuple):
    """What a folder of demonstrations holds."""

    words: str
    commands: list[tuple[str, list[str]]]  # each one's purpose, and its arguments


def take_stock(folder: Path, game: Game, out: Path) -> Stock:
    lengths = []
    for path in recorded_matches(folder):
        with suppress(SparringError), closing(Archive(path)) as archive:  # pretraining names it
            lengths.append(int(archive.attribute("total_timesteps")))
    count, rows = len(lengths), sum(lengths)
    words = f"{count:,} match{'es' * (count != 1)} of yours, with {rows:,} decisions, in {folder}"
    # A person's matches are few, so they are read often.
    epochs = min(-(-UPDATES * LANES * SEGMENT // max(rows, 1)), MOST_EPOCHS)
    settings = [f"game={game.spec.name}", f"world_model.data={folder}"]
    settings += [f"world_model.epochs={epochs}", f"world_model.lanes={LANES}"]
    settings += [f"out={out}"] * (out != Path())
    if not isinstance(game, KitGame):  # whose scripted players alone keep to the heads
        settings.append("world_model.state_weight=0")
    commands = [
        ("to pretrain on it", ["mode=train_wm", *settings]),
        ("to pretrain, and go on to PPO", [*settings, "train.run_collect=false"]),
    ]
    return Stock(words + ". Pretraining needs a second, to validate on" * (count < 2), commands)
