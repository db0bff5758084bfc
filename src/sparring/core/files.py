"""Whole-or-nothing writes, and reads of text as people really save it."""

import codecs
import errno
import gzip
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeGuard

from sparring.errors import SparringError, TemporaryError

# A file's name, hidden, and then its writer's process id.
TEMPORARY_NAME = re.compile(
    r"\..+\.(h5|shard|safetensors|onnx|replay|json|yaml|html|png)\.\d{1,9}\.tmp"
)
IN_USE_SECONDS, RETRY_SECONDS = 5.0, 0.02


class InUse(TemporaryError):
    """Windows lets no file be replaced or deleted while another process has it open."""


def user_path(text: str) -> Path:
    """A leading ~ is the home folder. One that names no user is part of the name."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  (Path.expanduser raises on the latter)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failed write, such as a full disk, against `path`."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOSPC:
            cause = "the disk is full; free some space or choose another out=DIR"
        else:
            cause = os.strerror(error.errno) if error.errno else str(error)
        raise SparringError(f"cannot write {path}: {cause}") from error


def _when_free(path: Path, change: Callable[[], object]) -> None:
    """Readers, indexers and virus scanners let go within moments."""
    deadline = time.perf_counter() + IN_USE_SECONDS
    while True:
        try:
            change()
            return
        except PermissionError as error:
            if time.perf_counter() > deadline:
                raise InUse(
                    f"cannot write {path}: it is open in another program, or read-only"
                ) from error
        time.sleep(RETRY_SECONDS)


def move(source: Path, target: Path) -> None:
    with writing(target):
        _when_free(target, lambda: source.replace(target))


def remove(path: Path) -> None:
    with writing(path):
        _when_free(path, lambda: path.unlink(missing_ok=True))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` if the block finishes, and goes if it fails."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path):
        folder_is_new = not path.parent.exists()
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            move(temporary, path)
        finally:
            with suppress(InUse):  # mode=clean finds it
                remove(temporary)
            if folder_is_new and not path.exists():
                with suppress(OSError):  # another writer may have come
                    path.parent.rmdir()


def link(source: Path, target: Path) -> None:
    """Give a file a second name, or a copy on a disk that has no hard links."""
    with replacing(target) as temporary:
        try:
            os.link(source, temporary)  # unlike a symbolic link, this needs no rights on Windows
        except OSError:
            shutil.copyfile(source, temporary)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_writable(path: Path) -> None:
    """Refuse, before a long run, a file that could not be written after it."""
    if path.is_dir():
        raise SparringError(f"cannot write {path}: it is a folder")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_text(path: Path, limit_bytes: int) -> str:
    """Read UTF-8 or UTF-16 text, gzipped or not, refusing more than `limit_bytes` unpacked."""
    try:
        with path.open("rb") as file:
            packed = file.read(2) == b"\x1f\x8b"
        with gzip.open(path) if packed else path.open("rb") as stream:
            raw = stream.read(limit_bytes + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SparringError(f"{path} is a damaged gzip file: {error}") from error
    except OSError as error:
        raise SparringError(f"cannot read {path}: {error.strerror}") from error
    if len(raw) > limit_bytes:
        raise SparringError(f"{path} is over the limit of {limit_bytes >> 20} MiB: split it")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise SparringError(f"{path} is not UTF-8 text (byte {error.start})") from error


def is_number(value: object) -> TypeGuard[float]:
    """Whether a JSON value is a number that float32 can hold."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e30


def read_json_values(path: Path, limit_bytes: int) -> Iterator[tuple[int, Any]]:
    """Yield the line number and value of each JSON document in a file: one, or one to a line."""
    text = read_text(path, limit_bytes)
    decoder, at, line, counted = json.JSONDecoder(object_pairs_hook=_without_repeats), 0, 1, 0
    while True:
        while at < len(text) and (text[at].isspace() or text[at] == "\ufeff"):
            at += 1
        if at == len(text):
            return
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise SparringError(f"{path}, line {error.lineno}: not JSON ({error.msg})") from error
        except (RecursionError, ValueError) as error:
            raise SparringError(f"{path}, line {line}: not JSON ({error})") from error
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.60} is given twice")
    return found
