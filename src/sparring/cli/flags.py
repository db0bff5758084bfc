"""A parser of a tool's flags, whose complaints are one line like any other error."""

import argparse
from typing import NoReturn

from sparring.errors import SparringError


class ToolParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SparringError(f"{message}; see --help")
