"""Keeps text that came from a file from steering the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparring.errors import SparringError


def plain(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except SparringError as error:
        raise SparringError(plain(str(error))) from error
