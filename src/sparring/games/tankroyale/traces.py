"""Replays recorded rounds: each turn from the recorded state before it, and each round whole."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparring.core.devices import Backend
from sparring.core.files import is_number
from sparring.games.tankroyale import events
from sparring.games.tankroyale import state as s
from sparring.games.tankroyale.arena import BULLET, Arena, Message, Player, score_report, setup_of
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.spec import SPEC
from sparring.games.traces import Compared, TraceReport, read_matches, require

TOLERANCE, REQUIRED_SHARE = 0.01, 0.9999
MOST_PLAYERS = 32


class Turn(NamedTuple):
    """In the wire's words. The lists that are by seat have None where nothing was sent."""

    intents: list[Message | None]
    states: dict[int, Message]  # by seat
    bullets: list[Message]
    events: list[Message]
    seen: list[list[Message] | None]


class Trace(NamedTuple):
    """One round."""

    place: str  # for a message
    setup: s.Setup
    players: list[Player]
    turns: list[Turn]
    results: list[Message]  # by seat; none, if the round was cut short


def read_traces(path: Path) -> Iterator[Trace]:
    return read_matches(path, SPEC.name, _parse, ticks="turns")


def replay(path: Path, backend: Backend) -> TraceReport:
    return compare(path, read_traces(path), backend)


def compare(source: Path | str, traces: Iterable[Trace], backend: Backend) -> TraceReport:
    whole: list[bool] = []

    def compared(trace: Trace) -> Compared:
        faults = list(_play(trace, backend, corrected=True))
        whole.extend([not any(_play(trace, backend, corrected=False))] * bool(trace.results))
        words = (f"{trace.place}, turn {n}: {fault}" for n, fault in enumerate(faults, 1) if fault)
        return np.array([bool(fault) for fault in faults]), words

    report = TraceReport.of(source, map(compared, traces), REQUIRED_SHARE)
    return replace(report, rounds=len(whole), rounds_matched=sum(whole))


def _play(trace: Trace, backend: Backend, corrected: bool) -> Iterator[str]:
    """How each turn differs, if it does. Played whole, the last must have the scores too."""
    arena, origins = Arena(trace.setup, trace.players, backend), dict[int, tuple[int, Message]]()
    _place(arena, trace.turns[0])
    for turn in trace.turns:
        for seat, intent in enumerate(turn.intents):
            if intent is not None:
                arena.intend(seat, intent)
        arena.step()
        last = turn is trace.turns[-1] and bool(trace.results)
        fault = _difference(arena, turn)
        if not fault and arena.is_over != last and (trace.results or turn is not trace.turns[-1]):
            fault = f"the round is {'not ' * last}over in the simulator"
        if corrected:
            _correct(arena, turn, origins)
        elif last and not fault:
            fault = _differs("scores", list(map(score_report, arena.scores)), trace.results)
        _order_scans(arena, turn)
        yield fault


def _place(arena: Arena, first: Turn) -> None:
    """The first turn moves nobody, so its tick says how the round began."""
    bots = arena.world.bots
    for seat, state in first.states.items():
        bots[seat, : len(t.STATE)] = [state[name] for name in t.STATE]
    bots[:, t.HEAT], bots[:, s.PRESENT] = s.FIRST_HEAT, 1


def _order_scans(arena: Arena, turn: Turn) -> None:
    """Fire assist aims at a bot's first scan, and the server orders them by chance."""
    bots = arena.world.bots
    for bot, seen in zip(bots, turn.seen, strict=True):
        if scanned := [each["scannedBotId"] for each in seen or () if "scannedBotId" in each]:
            bot[[s.SCAN_X, s.SCAN_Y]] = bots[arena.ids.index(scanned[0]), [t.X, t.Y]]


def _correct(arena: Arena, turn: Turn, origins: dict[int, tuple[int, Message]]) -> None:
    """Put the recorded state in place of the simulator's. A bullet is exact only as it is fired."""
    world, seats = arena.world, {number: seat for seat, number in enumerate(arena.ids)}
    world.bots[:, [s.PRESENT, s.AT_WALL, s.HAS_SCAN]] = 0
    for seat, state in turn.states.items():
        world.bots[seat, : len(t.STATE)] = [state[name] for name in t.STATE]
        world.bots[seat, s.PRESENT] = state["energy"] >= 0
    for row in events.to_rows(turn.events, seats):
        bot = world.bots[int(row[t.SEAT])]
        if row[t.KIND] == t.HIT_WALL:
            bot[s.AT_WALL] = 1
        elif row[t.KIND] == t.SCANNED:
            bot[s.HAS_SCAN] = 1
    fired = (each["bullet"] for each in turn.events if each["type"] == events.FIELDS[t.FIRED][0])
    origins |= {bullet["bulletId"]: (arena.turn, bullet) for bullet in fired}
    flying = sorted(origins.keys() & {each["bulletId"] for each in turn.bullets})
    flying = flying[: len(world.bullets) - len(world.bots)]
    world.counters[[s.BULLETS, s.LAST_ID]] = len(flying), max(origins, default=0)
    for row, (began, bullet) in zip(world.bullets, map(origins.__getitem__, flying), strict=False):
        x, y, angle = bullet["x"], bullet["y"], math.radians(bullet["direction"])
        row[: len(BULLET)] = [
            bullet[name] if name != "ownerId" else seats[bullet[name]] for name in BULLET
        ]
        row[s.B_FROM_X : s.B_AGE + 1] = (
            x,
            y,
            math.cos(angle),
            math.sin(angle),
            arena.turn - began + 1,
        )


def _difference(arena: Arena, turn: Turn) -> str:
    told = arena.events()
    pairs: list[tuple[str, Any, Any]] = [
        ("bots", arena.states(), turn.states),
        ("bullets", arena.bullets(), sorted(turn.bullets, key=lambda each: each["bulletId"])),
        ("events", _sorted(told), _sorted(turn.events)),
    ]
    for seat, seen in enumerate(turn.seen):
        if seen is not None:
            own = arena.events_for(seat, told)
            pairs.append((f"bot {arena.ids[seat]}'s events", _sorted(own), _sorted(seen)))
    return next(filter(None, (_differs(*pair) for pair in pairs)), "")


def _sorted(told: Sequence[Message]) -> list[Message]:
    """By type and ids, since the wire has them in any order."""

    def key(event: Message) -> list[Any]:
        bullets = [event[name]["bulletId"] for name in events.BULLETS if name in event]
        return [event["type"], *bullets, *(event[n] for n in sorted(event) if n.endswith("Id"))]

    return sorted(told, key=key)


def _differs(what: str, ours: Any, theirs: Any) -> str:
    """The first difference, in what both have."""
    if isinstance(ours, dict | list):
        keyed = isinstance(ours, dict) and all(isinstance(key, str) for key in ours)
        if not keyed and (
            len(ours) != len(theirs) or (isinstance(ours, dict) and ours.keys() != theirs.keys())
        ):
            return f"{what}: recorded {len(theirs)}, simulated {len(ours)}"
        keys = ours.keys() & theirs.keys() if isinstance(ours, dict) else range(len(ours))
        found = (_differs(f"{what} {key}", ours[key], theirs[key]) for key in sorted(keys))
        return next(filter(None, found), "")
    if isinstance(ours, float):
        apart = abs(ours - theirs)
        same = min(apart, abs(apart - 360) if what.endswith("irection") else apart) <= TOLERANCE
    else:
        same = ours == theirs
    return "" if same else f"{what}: recorded {theirs}, simulated {ours}"


def _parse(game: Any, line: int) -> Trace:
    columns, count = game["columns"], len(game["players"])
    require(2 <= count <= MOST_PLAYERS, f"a round has 2 to {MOST_PLAYERS} players")
    players = [Player(int(p["id"]), p["teamId"], bool(p["isDroid"])) for p in game["players"]]
    seats = {player.id: seat for seat, player in enumerate(players)}
    require(len(seats) == count, "two players have one id")

    def named(kind: str, row: Any, needed: Iterable[str] = ()) -> Message:
        fields = dict(zip(columns[kind], row, strict=True))
        for name in needed:
            value = fields[name]
            if name in events.BULLETS:
                fields[name] = named("bullets", value, BULLET)
            elif not (kind == "intents" and value is None):
                require(is_number(value) or isinstance(value, bool), f"{name} must be a number")
                require(
                    name in ("bulletId", "id") or not name.endswith("Id") or value in seats,
                    f"{name} names no player",
                )
        return fields

    def event(row: Any) -> Message:
        kind = events.KINDS.get(row[0])
        return {"type": row[0]} | named(
            row[0], row[1:], () if kind is None else events.FIELDS[kind][1]
        )

    turns = []
    for each in game["turns"]:
        require(len(each["intents"]) == len(each["seen"]) == count, "each player needs an intent")
        states = [named("bots", row, ("id", *t.STATE)) for row in each["bots"] if row]
        turns.append(
            Turn(
                [row and named("intents", row, t.INTENT) for row in each["intents"]],
                {seats[state["id"]]: state for state in states},
                [named("bullets", row, BULLET) for row in each["bullets"]],
                list(map(event, each["events"])),
                [rows and list(map(event, rows)) for rows in each["seen"]],
            )
        )
    require(len(turns[0].states) == count, "the first turn must have every player")
    results = [dict(each, totalScore=each["totalScore"]) for each in game["results"]]
    require(len(results) == count, "each player needs a result")
    return Trace(f"line {line}", setup_of(game["setup"]), players, turns, results)
