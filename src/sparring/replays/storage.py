"""The replay file: gzip of one line of JSON, and then the moments as float32.

A moment is a row of its time, scores, players and projectiles. The rows' bytes are stored
transposed, which puts alike ones side by side for gzip.
"""

import gzip
import json
import secrets
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sparring.core.files import is_number, replacing
from sparring.errors import SparringError
from sparring.games.registry import load_game
from sparring.replays.replay import MAX_BYTES, MAX_MOMENTS, Moment, Replay

FORMAT, VERSION, SUFFIX = "sparring replay", 1, ".replay"
MAX_HEADER_BYTES, MAX_SEATS, MAX_SLOTS = 1 << 20, 1024, 16384
LARGEST_NUMBER = 1e7
HEADER: dict[str, type] = {"game": str, "map": str, "source": str, "names": list, "scores": list}
HEADER |= {"moments": int, "slots": int, "player_fields": list, "projectile_fields": list}


def replay_folder(out: Path) -> Path:
    return out / "replays"


def new_replay_path(out: Path, game: str) -> Path:
    """A name that begins with the time, and that no other process will choose."""
    name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{game}-{secrets.token_hex(3)}{SUFFIX}"
    return replay_folder(out) / name


def list_replays(out: Path) -> list[Path]:
    """Newest first."""
    paths = [path for path in replay_folder(out).glob(f"*{SUFFIX}") if path.is_file()]
    return sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path.name), reverse=True)


def header_of(replay: Replay) -> dict[str, Any]:
    spec, last = replay.game.spec, replay.moments[-1]
    return {
        "format": FORMAT,
        "version": VERSION,
        "game": spec.name,
        "rules_version": spec.rules_version,
        "source": replay.source,
        "names": replay.names,
        "seconds": round(replay.end - replay.start, 3),
        "scores": last.scores.tolist(),
        "results": replay.results,
        "moments": len(replay.moments),
        "slots": len(last.projectiles),
        "player_fields": spec.player_fields,
        "projectile_fields": spec.projectile_fields,
        "map": replay.map_document,
    }


def save_replay(replay: Replay, path: Path) -> None:
    """It needs at least one moment."""
    rows = np.array(
        [
            np.concatenate(([seconds], scores, players.ravel(), projectiles.ravel()), dtype="<f4")
            for seconds, players, projectiles, scores in replay.moments
        ]
    )
    body = json.dumps(header_of(replay)).encode() + b"\n" + rows.view(np.uint8).T.tobytes()
    with replacing(path) as temporary:
        temporary.write_bytes(gzip.compress(body, 6, mtime=0))


def read_header(path: Path) -> dict[str, Any]:
    """What `header_of` gave, without reading the moments. Quick enough to list a folder."""
    with _opened(path) as (header, _):
        return header


def load_replay(path: Path) -> Replay:
    with _opened(path) as (header, stream):
        try:
            game = load_game(header["game"][:80])
        except SparringError as error:
            raise SparringError(f"{path}: {error}") from error
        fields = game.spec.player_fields, game.spec.projectile_fields
        if (tuple(header["player_fields"]), tuple(header["projectile_fields"])) != fields:
            raise SparringError(f"{path} is of another version of {game.spec.name}: record it anew")
        count, seats, slots = header["moments"], len(header["names"]), header["slots"]
        if 0 not in game.teams(seats):
            raise _damaged(path, "it has too few players")
        ends = np.cumsum([1, seats, seats * len(fields[0]), slots * len(fields[1])])
        size = 4 * count * int(ends[-1])
        if size > MAX_BYTES or count > MAX_MOMENTS:
            raise SparringError(
                f"{path} is over the limit of {MAX_BYTES >> 20} MiB unpacked, "
                f"or of {MAX_MOMENTS:,} moments"
            )
        body = stream.read(size + 1)
    if len(body) != size:
        raise _damaged(path, "its length is not what its header says")
    rows = np.frombuffer(body, np.uint8).reshape(-1, count).T.copy().view("<f4")
    if not (np.abs(rows) < LARGEST_NUMBER).all() or (np.diff(rows[:, 0]) < 0).any():
        raise _damaged(path, "it holds a number out of range, or its times go back")
    seconds, scores, players, projectiles = np.split(rows, ends[:-1], axis=1)
    replay = Replay(game, header["map"], header["names"], header["source"])
    try:
        replay.backdrop = replay.view.backdrop(game.read_maps([header["map"]], str(path)), 0)
    except RecursionError as error:
        raise _damaged(path, "its map is nested too deeply") from error
    replay.results = header.get("results")
    players_TSF = players.reshape(count, seats, len(fields[0]))
    projectiles_TAF = projectiles.reshape(count, slots, len(fields[1]))
    parts = seconds[:, 0].tolist(), players_TSF, projectiles_TAF, scores.astype(np.int32)
    replay.moments = list(map(Moment, *parts))
    return replay


@contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], gzip.GzipFile]]:
    try:
        with gzip.open(path) as stream:
            yield _parse_header(stream.readline(MAX_HEADER_BYTES), path), stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SparringError(f"{path} is not a replay, or is damaged: {error}") from error
    except OSError as error:
        raise SparringError(f"cannot read {path}: {error.strerror}") from error


def _parse_header(line: bytes, path: Path) -> dict[str, Any]:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise SparringError(f"{path} is not a replay: record one with replay.save=true")
    if header.get("version") != VERSION:
        raise SparringError(
            f"{path} has format version {header.get('version')!r:.20}, and this Sparring reads "
            f"{VERSION}: upgrade it"
        )
    if not all(type(header.get(key)) is kind for key, kind in HEADER.items()):
        raise _damaged(path, "its header lacks a field")
    names, results = header["names"], header.get("results")
    by_seat = [header["scores"]] + [results] * (results is not None)
    if not (
        1 <= len(names) <= MAX_SEATS
        and all(isinstance(name, str) for name in names)
        and all(isinstance(each, list) and len(each) == len(names) for each in by_seat)
        and all(is_number(value) for each in (*by_seat, [header.get("seconds")]) for value in each)
        and header["moments"] >= 1
        and 0 <= header["slots"] <= MAX_SLOTS
    ):
        raise _damaged(path, "its header holds a value out of range")
    return header


def _damaged(path: Path, cause: str) -> SparringError:
    return SparringError(f"{path} is a damaged replay: {cause}")
