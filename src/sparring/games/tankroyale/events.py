"""Events as the wire has them, and as the rows that rules write and bots read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sparring.games.tankroyale.bot import terms as t

Event = dict[str, Any]

_BODY = {"energy": t.ITS_ENERGY, "x": t.ITS_X, "y": t.ITS_Y}
_BULLET = {"power": t.ITS_POWER, "x": t.ITS_X, "y": t.ITS_Y, "direction": t.ITS_HEADING}
# By kind: its type, and the column of each field. A bullet is given by the column of its owner.
FIELDS: dict[int, tuple[str, dict[str, int]]] = {
    t.FIRED: ("BulletFiredEvent", {"bullet": t.SEAT}),
    t.HIT_WALL: ("BotHitWallEvent", {"victimId": t.SEAT}),
    t.COLLIDED: (
        "BotHitBotEvent",
        {"botId": t.SEAT, "victimId": t.OTHER, **_BODY, "rammed": t.AMOUNT},
    ),
    t.SCANNED: (
        "ScannedBotEvent",
        {"scannedByBotId": t.SEAT, "scannedBotId": t.OTHER, **_BODY}
        | {"direction": t.ITS_HEADING, "speed": t.ITS_SPEED},
    ),
    t.MISSED: ("BulletHitWallEvent", {"bullet": t.SEAT}),
    t.BULLETS_MET: ("BulletHitBulletEvent", {"bullet": t.SEAT, "hitBullet": t.OTHER}),
    t.HIT: (
        "BulletHitBotEvent",
        {"bullet": t.SEAT, "victimId": t.OTHER, "damage": t.AMOUNT, "energy": t.ITS_ENERGY},
    ),
    t.DIED: ("BotDeathEvent", {"victimId": t.SEAT}),
}
KINDS = {name: kind for kind, (name, _) in FIELDS.items()}
BULLETS = {"bullet": 0, "hitBullet": t.SECOND}  # and how far along the row each lies


def to_wire(row: Sequence[float], ids: Sequence[int]) -> Event:
    name, fields = FIELDS[int(row[t.KIND])]
    event: Event = {"type": name}
    for field, column in fields.items():
        value: Any = ids[int(row[column])] if column in (t.SEAT, t.OTHER) else row[column]
        if (shift := BULLETS.get(field)) is not None:
            value = {"bulletId": int(row[shift + t.ITS_ID]), "ownerId": value}
            value |= {key: row[shift + at] for key, at in _BULLET.items()}
        event[field] = bool(value) if field == "rammed" else value
    return event


def to_rows(events: Iterable[Event], seats: Mapping[int, int]) -> list[list[float]]:
    """In the order in which a bot takes them. `seats` are by id. Other kinds are left out."""
    rows = []
    for event in events:
        if (kind := KINDS.get(event["type"])) is not None:
            rows.append(row := [float(kind), *[0.0] * (t.EVENT_SIZE - 1)])
            for field, column in FIELDS[kind][1].items():
                value = event[field]
                if (shift := BULLETS.get(field)) is not None:
                    for key, at in (_BULLET | {"bulletId": t.ITS_ID}).items():
                        row[shift + at] = float(value[key])
                    value = value["ownerId"]
                row[column] = float(seats[value] if column in (t.SEAT, t.OTHER) else value)
    return sorted(rows)


def sent_to(bot: int, observed: Iterable[Event]) -> list[Event]:
    """What this bot gets of the events that an observer does. None hears of a death."""
    own = []
    for event in observed:
        kind = KINDS.get(event["type"], t.DIED)
        if kind == t.DIED:
            continue
        whose = event[next(iter(FIELDS[kind][1]))]
        if bot == (whose["ownerId"] if isinstance(whose, dict) else whose) or (
            kind == t.HIT and bot == event["victimId"]
        ):
            own.append(event)
        if kind == t.BULLETS_MET and bot == event["hitBullet"]["ownerId"]:
            own.append(event | {"bullet": event["hitBullet"], "hitBullet": event["bullet"]})
    return own
