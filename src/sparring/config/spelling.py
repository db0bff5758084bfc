"""The ways to write settings, as key=value, in Python and in YAML, each value as it was given.

None guesses a value's type from its looks. `changes.py` asks for the shape that the schema has.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import yaml

from sparring.core.files import read_text
from sparring.errors import SparringError
from sparring.runs.settings import UNTAGGED

MAX_FILE_BYTES = 1 << 20
TEXT_TAG = "tag:yaml.org,2002:str"
YAML_NULLS = ("", "~", "null", "Null", "NULL")
OCTAL = r"[-+]?0[0_]*[1-7][0-7_]+"  # where that gives another number than decimal does
QUOTED = r"""'[^']*'|"[^"]*\""""
CALL = r"(?:choice|interval|log|range|tag)\((?:[^()]|\([^()]*\))*\)"
LIST_ITEM = rf"\s*({QUOTED}|[^,]*?)\s*(?:,|$)"  # in quotes, it may hold a comma
HINTS = {  # by the words of PyYAML's error
    "double-quoted": "Put a path with backslashes in single quotes",
    r"character '\t'": "Indent with spaces, not tabs",
    "mapping values are not": "Check the indents, and that a plain space follows each key's colon",
}


class Written(Protocol):
    """A value. Asking it for a shape that it does not have raises ValueError, with the cause."""

    @property
    def place(self) -> str:
        """What an error about it begins with."""

    def is_null(self) -> bool: ...

    def is_reference(self, for_text: bool) -> bool:
        """Whether it holds a ${reference} to another setting."""

    def is_list(self) -> bool: ...

    def is_mapping(self) -> bool: ...

    def is_quoted(self) -> bool:
        """Whether it is text, even if it looks like a number."""

    def text(self) -> str: ...

    def digits(self) -> str:
        """The text of a number."""

    def items(self) -> list["Written"]:
        """A lone value is a list of one."""

    def entries(self, of_numbers: bool) -> Iterator[tuple[str, "Written"]]: ...


@dataclass(frozen=True)
class Argument:
    """What follows the = on a command line, or a part of that."""

    typed: str
    place: str = ""

    def is_null(self) -> bool:
        return self.typed == "null"

    def is_reference(self, for_text: bool) -> bool:
        return not for_text and "${" in self.typed

    def is_list(self) -> bool:
        return self.typed.strip().startswith("[") and self.typed.strip().endswith("]")

    def is_mapping(self) -> bool:
        return self.typed.strip().startswith("{") and self.typed.strip().endswith("}")

    def is_quoted(self) -> bool:
        return bool(re.fullmatch(QUOTED, self.typed))

    def text(self) -> str:
        return self.typed[1:-1] if self.is_quoted() else self.typed

    def digits(self) -> str:
        return self.text()

    def items(self) -> list[Written]:
        inside = self.typed.strip()[1:-1] if self.is_list() else self.typed
        return [Argument(item) for item in re.findall(LIST_ITEM, inside) if item]

    def entries(self, of_numbers: bool) -> Iterator[tuple[str, Written]]:
        if not self.is_mapping():
            raise ValueError("holds settings of its own: give one of them, or {key:value,...}")
        for entry in filter(None, split(self.typed.strip()[1:-1], calls=not of_numbers)):
            # A name may be a path, with a drive's colon in it. A number has none.
            name = r".+" if of_numbers else r"[^:]+"
            if not (match := re.fullmatch(rf"({QUOTED}|{name})\s*:\s*(.*)", entry)):
                raise ValueError(f"holds {entry}, which is not key:value")
            yield Argument(match[1].strip()).text(), Argument(match[2])


def split(text: str, calls: bool = False) -> Iterator[str]:
    """At the commas outside of quotes and brackets, and perhaps of `calls` such as log(1,2)."""
    depth = start = 0
    whole = rf"{QUOTED}|{CALL}" if calls else QUOTED
    for match in re.finditer(rf"(?<![^\s,:\[{{])(?:{whole})|[\[\]{{}},]", text):
        depth += (match[0] in "[{") - (match[0] in "]}")
        if match[0] == "," and depth <= 0:
            yield text[start : match.start()].strip()
            start = match.end()
    yield text[start:].strip()


@dataclass(frozen=True)
class InPython:
    """A Python value. Text is read as on a command line, but is never a list or a mapping."""

    value: Any
    place: str = ""

    def is_null(self) -> bool:
        return self.value is None

    def is_reference(self, for_text: bool) -> bool:
        return not for_text and isinstance(self.value, str) and "${" in self.value

    def is_list(self) -> bool:
        return isinstance(self.value, Sequence) and not isinstance(self.value, str | bytes)

    def is_mapping(self) -> bool:
        return isinstance(self.value, Mapping)

    def is_quoted(self) -> bool:
        return isinstance(self.value, str | os.PathLike)

    def text(self) -> str:
        if not isinstance(self.value, str | os.PathLike | Number | np.generic):
            raise ValueError(f"takes text, a path or a number, not a {type(self.value).__name__}")
        return str(self.value)

    digits = text

    def items(self) -> list[Written]:
        return [replace(self, value=each) for each in self.value] if self.is_list() else [self]

    def entries(self, of_numbers: bool) -> Iterator[tuple[str, Written]]:
        if not self.is_mapping():
            raise ValueError("must hold settings, as key: value")
        for name, value in self.value.items():
            yield str(name), replace(self, value=value)


@dataclass(frozen=True)
class InFile:
    """A node of a YAML file."""

    node: yaml.Node
    source: str
    resolved: bool  # Sparring wrote it, so it holds neither references nor slips

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.node.start_mark.line + 1}: "

    def is_null(self) -> bool:
        return self._is_plain() and self.node.value in YAML_NULLS

    def is_reference(self, for_text: bool) -> bool:
        scalar = isinstance(self.node, yaml.ScalarNode)
        return scalar and "${" in self.node.value and not self._is_exact()

    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def is_quoted(self) -> bool:
        return not self._is_plain()

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            raise ValueError("takes one value: put text with brackets or a colon in single quotes")
        text: str = self.node.value
        if self.node.style == '"' and not self._is_exact() and not text.isprintable():
            raise ValueError(
                "has a backslash in double quotes, which is an escape: use single ones"
            )
        return text

    def digits(self) -> str:
        text = self.text()
        if self._is_plain() and re.fullmatch(OCTAL, text):
            raise ValueError("is ambiguous, since a leading 0 means octal in YAML: leave it out")
        return text

    def items(self) -> list[Written]:
        return [replace(self, node=node) for node in self.node.value] if self.is_list() else [self]

    def entries(self, of_numbers: bool) -> Iterator[tuple[str, Written]]:
        if self.is_null():  # its settings are all commented out
            return
        if not self.is_mapping():
            raise ValueError("must hold settings, as key: value")
        pairs = [(replace(self, node=k).text(), replace(self, node=v)) for k, v in self.node.value]
        taken = {name for name, _ in pairs}
        for name, value in pairs:
            if name != "<<":
                yield name, value
                continue
            for merged in value.items():  # YAML's merge key, which yields to the others
                inherited = [pair for pair in merged.entries(of_numbers) if pair[0] not in taken]
                taken.update(name for name, _ in inherited)
                yield from inherited

    def _is_plain(self) -> bool:
        scalar = isinstance(self.node, yaml.ScalarNode) and not self.node.style
        return scalar and self.node.tag != TEXT_TAG

    def _is_exact(self) -> bool:
        return self.resolved or self.node.tag == TEXT_TAG


class _Loader(yaml.BaseLoader):
    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        return UNTAGGED  # so that a written !!str stands out


def read_yaml(path: Path, source: str, resolved: bool = False) -> InFile | None:
    """None if the file is empty. Errors begin with `source`."""
    try:
        node = yaml.compose(read_text(path, MAX_FILE_BYTES), _Loader)
    except yaml.MarkedYAMLError as error:  # whose own words would quote the line, a secret's too
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        hint = "".join(f". {way_out}" for words, way_out in HINTS.items() if words in cause)
        raise SparringError(f"{source}{line}: not YAML ({cause}){hint}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise SparringError(f"{source} is not YAML: {error}") from error
    return InFile(node, source, resolved) if node else None
