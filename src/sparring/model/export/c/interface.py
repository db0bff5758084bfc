"""What a host sees of a library: its names and structs, and the header that declares them."""

import itertools
import re
import string
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from sparring.core.spaces import Continuous, Head
from sparring.games.embedding import PLAYERS, Embedding, Group, Limits
from sparring.games.interface import GameSpec

HERE = Path(__file__).parent
PROJECTILES, SHARED, CAN_ACT = "projectiles", "shared", "can_act"
_WORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
const const_cast consteval constexpr constinit continue decltype default delete do double else enum
errno explicit export extern false far float for friend goto if inline int interface linux long
mutable namespace near new noexcept not not_eq nullptr operator or or_eq private protected public
register requires restrict return short signed sizeof small static static_assert stderr stdin stdout
struct switch template this thread_local throw true try typedef typeid typename typeof union unix
unsigned using virtual void volatile while xor xor_eq
"""
RESERVED = frozenset(_WORDS.split())  # by C, by C++, or as macros of the usual headers


@dataclass(frozen=True)
class Member:
    name: str
    count: int | None  # of an array
    limits: Limits

    @property
    def places(self) -> list[str]:
        if self.count is None:
            return [self.name]
        return [f"{self.name}[{at}]" for at in range(self.count)]


class Control(NamedTuple):
    name: str
    whole: bool
    meaning: str = ""


def identifiers(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """A game's own names, as C can take them, and all different."""
    found, used = [], {*RESERVED, *taken}
    for name in names:
        word = re.sub(r"[^a-z0-9_]", "_", name.lower())
        word = word if word[:1].isalpha() else f"field_{word}"
        word += "_" * word.endswith("_t")
        while word in used:
            word += "_"
        used.add(word)
        found.append(word)
    return found


def members(group: Group) -> list[Member]:
    """Fields such as board_0, board_1 and board_2 are one array."""
    fields, found = list(group.fields.items()), list[Member]()
    while fields:
        name, limits = fields[0]
        stem, count = name.removesuffix("_0"), 0
        while fields[count : count + 1] == [(f"{stem}_{count}", limits)]:
            count += 1
        found.append(Member(stem, count, limits) if count > 1 else Member(name, None, limits))
        del fields[: max(count, 1)]
    names = identifiers(each.name for each in found)
    return [replace(each, name=name) for each, name in zip(found, names, strict=True)]


def struct_of(group: Group) -> str:
    return f"Sparring{group.name.removesuffix('s').title()}"


def count_of(group: Group) -> str | None:
    """The state's member that counts its rows. What is shared has one row."""
    return None if group.name == SHARED else f"{group.name.removesuffix('s')}_count"


@dataclass(frozen=True)
class Interface:
    name: str  # as export.name: it takes the place of Sparring in every name
    spec: GameSpec
    embedding: Embedding
    delay: int = 0

    @property
    def library(self) -> str:
        return f"{self.name.lower()}_bot"

    @property
    def controls(self) -> list[Control]:
        """The members of a seat's controls: the heads, the controller's, and `can_act`."""
        found = []
        for head in self.spec.heads:
            low, high = (
                (head.low, head.high) if isinstance(head, Continuous) else (0, head.size - 1)
            )
            found.append(Control(head.name, isinstance(head, Head), f"from {low:g} to {high:g}"))
        if controller := self.embedding.controller:
            found += itertools.starmap(Control, controller.controls.items())
        names = identifiers((each.name for each in found), [CAN_ACT])
        last = Control(CAN_ACT, True, "0 while no control has an effect, as out of turn")
        return [*(each._replace(name=n) for each, n in zip(found, names, strict=True)), last]

    def renamed(self, text: str) -> str:
        """With the library's name at the start of each of its identifiers and file names."""
        text = re.sub(r"Sparring(?=[A-Z])", self.name, text)
        text = re.sub(r"sparring(?=_)", self.name.lower(), text)
        return re.sub(r"SPARRING(?=_)", self.name.upper(), text)

    def filled(self, template: str, **values: object) -> str:
        """A file of this folder. The values go in as they are."""
        text = string.Template(self.renamed((HERE / template).read_text(encoding="utf-8")))
        return text.safe_substitute(values, game=self.spec.name)

    def header(self) -> str:
        embedding, spec = self.embedding, self.spec
        constants = {
            "rules_version": spec.rules_version,
            "decision_seconds": float(spec.decision_seconds),
            "delay_decisions": self.delay,
            "logits": spec.logits,
            "min_players": embedding.players[0],
            "max_players": embedding.players[-1],
            "min_side": embedding.sides[0],
            "max_side": embedding.sides[1],
            "max_tiles": embedding.tiles.most if embedding.tiles else 0,
            **embedding.constants,
        }
        lines = [f"#define SPARRING_{name.upper()} {value}" for name, value in constants.items()]
        slots = embedding.snapshot.projectiles.shape[1]
        slots = str(slots).replace(PLAYERS, f"({PLAYERS})")
        lines.append(f"#define SPARRING_MAX_PROJECTILES({PLAYERS}) ({slots})")
        controls = [
            (f"{'int32_t' if each.whole else 'float'} {each.name}", each.meaning)
            for each in self.controls
        ]
        structs = [
            *(_struct(struct_of(g), map(_declared, members(g))) for g in embedding.groups),
            "/* All of the match. Where a seat may not see something, the library hides it. */\n"
            + _struct("SparringState", itertools.chain(*map(_in_state, embedding.groups))),
            _struct("SparringControls", controls),
        ]
        notes = f"\n{textwrap.indent(embedding.notes, '   ')}\n" if embedding.notes else ""
        parts = {"constants": "\n".join(lines), "structs": "\n\n".join(structs), "notes": notes}
        return self.filled("sparring_bot.h", **{k: self.renamed(v) for k, v in parts.items()})


def _declared(member: Member) -> tuple[str, str]:
    low, high, whole = member.limits
    limits = "whole, " * whole + f"from {low:g} to {high:g}"
    size = "" if member.count is None else f"[{member.count}]"
    return f"float {member.name}{size}", limits * (member.limits != Limits())


def _in_state(group: Group) -> list[tuple[str, str]]:
    pointer, count = f"const {struct_of(group)} *{group.name}", count_of(group)
    if count is None:
        return [(pointer, "one, of the whole match")]
    if group.name == PROJECTILES:
        most = "up to SPARRING_MAX_PROJECTILES(players); later slots are empty"
        return [(pointer, "by slot"), (f"int32_t {count}", most)]
    return [(pointer, "by seat"), (f"int32_t {count}", "the match's players")]


def _struct(name: str, declarations: Iterable[tuple[str, str]]) -> str:
    lines = [f"    {text};" + f" /* {note} */" * bool(note) for text, note in declarations]
    return "\n".join((f"typedef struct {name} {{", *lines, f"}} {name};"))
