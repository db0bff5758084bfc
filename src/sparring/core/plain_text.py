"""Keeps text that came from a file from steering the terminal."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sparring.errors import SparringError


def plain(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[plain(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except SparringError as error:
        raise SparringError(plain(str(error))) from error
