"""The samples that come with a library, and the two C programs that use it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sparring.games.embedding import Group
from sparring.model.export.c.binding import Match, State
from sparring.model.export.c.interface import Interface, count_of, members, struct_of


class Decision(NamedTuple):
    state: State
    controls: list[list[float]]  # that Sparring gave, for each of the bot's seats


class Sample(NamedTuple):
    """A match from its start."""

    match: Match
    decisions: list[Decision]


def samples_text(samples: Iterable[Sample]) -> str:
    """Its format is in README.md."""
    lines = []
    for match, decisions in samples:
        width, height, rows = match.map
        sizes = width, height, len(rows), max(map(len, rows), default=0)
        lines.append(_line("match", match.seed, match.players, *sizes, len(decisions)))
        lines.append(_line("seats", len(match.seats), *match.seats))
        lines += [f"tiles {row}" for row in rows]
        for state, controls in decisions:
            for name, rows_F in state.items():
                lines.append(_line(name, len(rows_F), *map(_number, rows_F.ravel().tolist())))
            lines += [_line("controls", *map(_number, seat)) for seat in controls]
    return "\n".join(lines) + "\n"


def check_program(interface: Interface) -> str:
    reading = [
        f'state.{group.name} = read_rows("{group.name}", sizeof *state.{group.name}, '
        f"&rows[{at}], {f'&state.{count_of(group)}' if count_of(group) else 'NULL'});"
        for at, group in enumerate(interface.embedding.groups)
    ]
    comparing = [
        f'same &= agrees("{each.name}", found->{each.name}, {"0" if each.whole else "ROUNDING"});'
        for each in interface.controls
    ]
    return interface.filled("check.c", reading=_lines(reading, 3), comparing=_lines(comparing, 1))


def example_program(interface: Interface, sample: Sample) -> str:
    match, groups = sample.match, interface.embedding.groups
    state = sample.decisions[-1].state
    setting = [f"match.players = {match.players};"]
    setting += [f"match.width = {match.map.width};", f"match.height = {match.map.height};"]
    if rows := match.map.rows:
        setting += [f"match.rows = {len(rows)};", f"match.columns = {len(rows[0])};"]
        setting += ["match.tiles =", *(f'    "{_escaped(row)}"' for row in rows)]
        setting[-1] += ";"
    filling = [interface.renamed(line) for group in groups for line in _filling(group, state)]
    printing = [
        f'printf("{each.name} %{"d" if each.whole else "g"}\\n", controls.{each.name});'
        for each in interface.controls
    ]
    parts = {"setting": setting, "filling": filling, "printing": printing}
    return interface.filled("example.c", **{key: _lines(part, 1) for key, part in parts.items()})


def _filling(group: Group, state: State) -> Iterator[str]:
    if not len(rows := state[group.name]):
        return
    yield f"{struct_of(group)} {group.name}[] = {{"
    for row in rows:
        numbers, given = map(_float, row), []
        for member in members(group):
            own = ", ".join(next(numbers) for _ in member.places)
            if own != "0":
                given.append(f".{member.name} = {own if member.count is None else f'{{{own}}}'}")
        yield f"    {{{', '.join(given) or 0}}},"
    yield from ("};", f"state.{group.name} = {group.name};")
    if count := count_of(group):
        yield f"state.{count} = {len(rows)};"


def _number(value: float) -> str:
    """The shortest text that reads back as the same float32."""
    return str(np.float32(value)).removesuffix(".0")


def _float(value: float) -> str:
    text = _number(value)
    return text if text.lstrip("-").isdigit() else f"{text}f"


def _escaped(text: str) -> str:
    return "".join(c if " " <= c <= "~" and c not in '"\\?' else f"\\{ord(c):03o}" for c in text)


def _line(*words: object) -> str:
    return " ".join(map(str, words))


def _lines(lines: Sequence[str], depth: int) -> str:
    return f"\n{'    ' * depth}".join(lines)
