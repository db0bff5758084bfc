"""Prints a data set's layout, statistics, action balance and damage."""

from collections.abc import Sequence
from pathlib import Path

from sparring.cli.flags import ToolParser
from sparring.core.plain_text import plain, plain_errors
from sparring.errors import SparringError


def inspect_data(arguments: Sequence[str]) -> None:
    parser = ToolParser(description=__doc__, epilog="The exit status is 1 if any field is damaged.")
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="default: the newest under the working directory"
    )
    name = parser.parse_args(arguments).file

    # Imported late, so that --help does not wait for torch.
    from sparring.analysis.inspection import describe
    from sparring.data.sources import find_data_sets

    with plain_errors():
        path, *others = find_data_sets([] if name is None else [name], Path())
        if others:
            raise SparringError(f"{name} names {len(others) + 1} data sets: give one, as {path}")
        for line in describe(path):
            print(plain(line), flush=True)
