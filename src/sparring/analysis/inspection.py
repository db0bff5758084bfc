"""Describes a data set, and goes on past any damage so as to find the rest."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparring.analysis.columns import Columns
from sparring.core.provenance import check_stamp
from sparring.core.source import Source
from sparring.core.spaces import Continuous, EntitySet, Integers, Vector
from sparring.data.archive import SEATED_FIELDS, Archive, Damage
from sparring.data.foreign import block_rows, stored_bounds, stored_fields
from sparring.data.layout import (
    CHUNK_ROWS,
    FORMAT_VERSION,
    Field,
    Rows,
    feature_lists,
    field_of,
    index_bounds,
    row_bytes,
    row_fields,
)
from sparring.data.opening import foreign_layout, game_of
from sparring.errors import SparringError
from sparring.games.foreign import ForeignLayout
from sparring.games.interface import GameSpec

BLOCK_ROWS, BLOCK_BYTES = 8 * CHUNK_ROWS, 32 << 20  # at most, or one chunk, where they are longer
SHOWN_CHARACTERS = 72  # of an attribute
CHOICES_TO_A_LINE = 12
MOST_COLUMNS = 64  # of an observation's part; a wider one, such as an image, is summed up as one
ACTIONS = {"actions": "played", "expert_actions": "expert"}


def describe(path: Path) -> Iterator[str]:
    """The report's lines. If the file is not sound, SparringError follows the last."""
    with closing(Archive(path)) as archive:
        yield f"{path}: {path.stat().st_size / 2**20:,.1f} MiB"
        yield from _layout(archive)
        game = game_of(path)
        name, rules = game.spec.name, game.spec.rules_version
        if layout := foreign_layout(archive, game):
            yield f"\na {layout.program} data set, for game={name}; a row is one tick"
        else:
            check_stamp(path, archive.attributes(), "data set", FORMAT_VERSION, name, rules)
        inspection = _Inspection(archive, game, layout)
        yield from inspection.report()
    if inspection.damage:
        fields = ", ".join(f"`{field}`" for field in inspection.damage)
        raise SparringError(f"{path} is damaged in {fields}: collect the data again")


def _layout(archive: Archive) -> Iterator[str]:
    yield "\nlayout"
    width = 2 + max([16, *map(len, archive.names())])
    for name in archive.names():
        try:
            array = archive.array(name)
        except Damage:
            yield f"  {name:<{width}}not an array of rows"
        else:
            kind = "text" if array.dtype.kind in "OS" else str(array.dtype)
            yield f"  {name:<{width}}{kind:<9}{array.shape}"
    yield "\nattributes"
    for name, value in archive.attributes().items():
        text = " ".join(" ".join(map(str, np.ravel(value))).split())
        yield f"  {name:<17} {text[:SHOWN_CHARACTERS]}{'...' * (len(text) > SHOWN_CHARACTERS)}"


class _Inspection:
    def __init__(self, archive: Archive, game: Source, foreign: ForeignLayout | None) -> None:
        self._archive, self._game, self._spec, self._foreign = archive, game, game.spec, foreign
        self.damage: dict[str, str] = {}  # the first that was found in each field
        self._labels: dict[str, Sequence[str]] = {}
        fields = self._foreign_fields(foreign) if foreign else self._own_fields()
        self._rows, self._arrays = archive.commonest(fields, axis=0), {}
        for name, field in fields.items():
            with self._noting():
                self._arrays[name] = archive.shaped(name, self._rows, field)
        sound = {name: fields[name] for name in self._arrays}
        fitting = min(BLOCK_ROWS, BLOCK_BYTES // max(row_bytes(sound), 1))
        self._block_rows = max(fitting, block_rows(archive, sound) if sound else 1)
        self._columns = {
            name: Columns(len(labels))
            for name in self._arrays
            if name not in ACTIONS and (labels := self._labels.get(name, [name]))
        }
        # For each head: how often each choice was made, or else its numbers.
        self._choices: dict[str, list[Any]] = {
            name: [
                Columns(1) if isinstance(head, Continuous) else np.zeros(head.size, np.int64)
                for head in game.spec.heads
            ]
            for name in ACTIONS
        }

    def report(self) -> Iterator[str]:
        if not self._foreign:
            self._check_attributes()
        yield from self._matches()
        for start in range(0, self._rows, self._block_rows):
            self._tally(self._read(start))
        yield from self._statistics()
        yield from self._balance()
        yield "\ndamage"
        yield from [f"  `{name}` {cause}" for name, cause in self.damage.items()] or ["  none"]

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except Damage as damage:
            self.damage.setdefault(damage.field, damage.cause)

    def _own_fields(self) -> dict[str, Field]:
        spec, slots = self._spec, 0
        self._bounds = index_bounds(spec, self._count_maps())
        self._labels["action_masks"] = [head.name for head in spec.heads]
        if isinstance(spec, GameSpec):
            self._labels.update(
                tokens=spec.token_features,
                players=spec.player_fields,
                projectiles=spec.projectile_fields,
                private=spec.private_fields,
            )
        else:
            for name, part in spec.parts.items():
                if (
                    isinstance(part, Vector | Integers | EntitySet)
                    and part.shape[-1] <= MOST_COLUMNS
                ):
                    self._labels[field_of(name)] = list(map(str, range(part.shape[-1])))
        with self._noting():
            slots = self._archive.slots(spec)
        return row_fields(spec, self._archive.commonest(SEATED_FIELDS, axis=1), slots)

    def _foreign_fields(self, layout: ForeignLayout) -> dict[str, Field]:
        with self._noting():
            self._archive.seats(layout.arrays(0))
        fields = stored_fields(layout, self._archive.commonest(layout.arrays(0), axis=1))
        self._bounds = stored_bounds(layout)
        for name, (shape, _) in fields.items():
            if len(shape) == 2:
                self._labels[name] = list(map(str, range(shape[1])))
        return fields

    def _count_maps(self) -> int:
        with self._noting():
            documents = self._archive.documents()
            try:
                self._game.read_maps(documents, "cannot be used")
            except SparringError as error:
                self.damage["maps"] = str(error)
            return len(documents)
        return np.iinfo(np.int32).max  # no index can be blamed for maps that are missing

    def _check_attributes(self) -> None:
        for name, columns in feature_lists(self._spec).items():
            with self._noting():
                self._archive.check_columns(name, columns)
        with self._noting():
            self._archive.seats()
        self._expect("total_timesteps", [self._rows])
        if isinstance(self._spec, GameSpec):
            self._expect("token_dim", [len(self._spec.token_features)])
        self._expect("num_actions", [len(self._spec.heads)])
        self._expect("action_names", [head.name for head in self._spec.heads])
        self._expect("action_sizes", [head.size for head in self._spec.heads])

    def _expect(self, name: str, expected: Sequence[object]) -> None:
        with self._noting():
            if np.ravel(self._archive.attribute(name)).tolist() != expected:
                self.damage[name] = f"should be {' '.join(map(str, expected))}"

    def _matches(self) -> Iterator[str]:
        with self._noting():
            lengths = self._archive.lengths(self._rows)
            spec, span = self._spec, f"of {lengths.min():,} to {lengths.max():,} rows"
            if not self._foreign:
                self._expect("num_episodes", [len(lengths)])
            if isinstance(spec, GameSpec):
                hours = self._rows * spec.decision_seconds / 3600
                hours /= spec.decision_ticks if self._foreign else 1
                played = f"{hours:,.1f} hours of play, in {len(lengths):,} matches"
            else:  # which has no clock
                played = f"in {len(lengths):,} episodes"
            yield f"\n{self._rows:,} rows, {played} {span}"

    def _read(self, start: int) -> Rows:
        rows = {}
        for name, array in self._arrays.items():
            with self._noting():
                rows[name] = self._archive.read(name, array, start, start + self._block_rows)
                self._archive.check_values(name, rows[name], start, self._bounds.get(name))
        return rows

    def _tally(self, rows: Rows) -> None:
        for name, values in rows.items():
            if name in self._columns:
                self._columns[name].add(values)
            elif name in ACTIONS and "action_masks" in rows:
                # Another program may keep one mask for all heads.
                masks = np.broadcast_to(np.atleast_3d(rows["action_masks"]), values.shape)
                for head, counts in enumerate(self._choices[name]):
                    chosen = values[..., head][masks[..., head]]
                    if isinstance(counts, Columns):
                        counts.add(chosen)
                    else:  # a choice that is out of range has been noted as damage
                        chosen = chosen[(chosen >= 0) & (chosen < len(counts))].astype(int)
                        counts += np.bincount(chosen, minlength=len(counts))

    def _statistics(self) -> Iterator[str]:
        yield f"\n{'statistics':<32}" + "".join(f"{t:>12}" for t in ("min", "mean", "std", "max"))
        for name, columns in self._columns.items():
            labels = [f"{name}.{label}" for label in self._labels.get(name, ())] or [name]
            for label, numbers in zip(labels, columns.table(), strict=True):
                yield _numbers(label, numbers)

    def _balance(self) -> Iterator[str]:
        yield "\naction balance, in percent of the decisions where the head has an effect"
        for index, head in enumerate(self._spec.heads):
            counts = {title: self._choices[name][index] for name, title in ACTIONS.items()}
            if isinstance(head, Continuous):
                yield f"  {head.name}: a number from {head.low:g} to {head.high:g}"
                yield from (_numbers(f"  {t}", each.table()[0]) for t, each in counts.items())
                continue
            total = max(int(each.sum()) for each in counts.values())
            yield f"  {head.name}: {total:,} decisions"
            for low in range(0, head.size if total else 0, CHOICES_TO_A_LINE):
                shown = range(low, min(low + CHOICES_TO_A_LINE, head.size))
                yield "    choice" + "".join(f"{choice:>7}" for choice in shown)
                for title, each in counts.items():
                    yield f"    {title}" + _percentages(each, shown)


def _numbers(label: str, numbers: NDArray[np.float64]) -> str:
    return f"  {label:<30}" + "".join(f"{number:>12.4g}" for number in numbers)


def _percentages(counts: NDArray[np.int64], shown: range) -> str:
    return "".join(f"{100 * counts[choice] / max(counts.sum(), 1):>7.1f}" for choice in shown)
