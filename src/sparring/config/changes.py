"""Reads changes to the settings, each as the type that the schema gives its key."""

import difflib
import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from sparring.config import values
from sparring.config.schema import Config
from sparring.config.spelling import Argument, InPython, Written
from sparring.errors import Choice, SparringError

Settings = dict[str, Any]  # nested, as OmegaConf merges them
Override = str | tuple[str, Any]  # key=value, or a key and a Python value
Key = tuple[str, ...]  # the name of an opponent may hold dots

SCALARS = {int: values.whole_number, float: values.number, bool: values.boolean}
THOUSANDS = r"0[0-9]{2}"
OPTIONS, SPACE = ("environment", "options"), ("sweep", "space")
MISSING = "???"  # OmegaConf would skip it, and keep the default


class Reader:
    def __init__(self, defaults: Settings) -> None:
        """`defaults` has every setting."""
        self._defaults, self.known = defaults, list(keys(defaults))
        self._open = tuple(_open_mappings(Config, defaults))

    def override(self, override: Override) -> tuple[list[str], Settings]:
        """The keys that it gives, and its change."""
        name, value = self.parted(override) if isinstance(override, str) else override
        written = Argument(value) if isinstance(override, str) else InPython(value)
        key, kind = self._find((), Config, name, "")
        change = _nested(self._read(key, kind, written))
        return [each for each in keys(change) if each.startswith(".".join(key))], change

    def parted(self, argument: str) -> tuple[str, str]:
        """The key and the value of key=value."""
        name, equals, value = argument.lstrip("+").partition("=")
        if not equals:
            raise SparringError(f"{argument!r} is not key=value, as in mode=evaluate")
        if name.startswith(self._open) and self._find((), Config, name, "")[1] is float:
            name, _, value = argument.lstrip("+").rpartition("=")  # a path may hold a =
        return name, value

    def file(self, root: Written, also: Mapping[str, Any]) -> Settings:
        """`also` has the types of the keys that the file may hold beside the settings."""
        found = []
        try:
            for name, value in root.entries(of_numbers=False):
                if name in also:
                    found += self._read((name,), also[name], value)
                else:
                    found += self._read(*self._find((), Config, name, value.place), value)
        except ValueError as error:
            raise SparringError(f"{root.place}the file {error}") from error
        except RecursionError as error:
            raise SparringError(f"{root.place}an alias holds itself") from error
        return _nested(found)

    def _find(self, key: Key, kind: Any, name: str, place: str) -> tuple[Key, Any]:
        """The key and type of what `name`, which may be dotted, means within `key`."""
        whole = ".".join((*key, name))
        if whole not in self.known and not whole.startswith(self._open):
            close = difflib.get_close_matches(whole, self.known, n=1)
            close += [each for each in self.known if each.endswith(f".{whole}")]
            hint = f"did you mean {close[-1]}?" if close else "--cfg job lists them"
            raise SparringError(f"{place}{whole} is not a setting: {hint}")
        while name:
            first, _, rest = name.partition(".")
            if key[:2] == SPACE:  # its names are whole dotted keys
                return (*SPACE, ".".join((*key[2:], name))), str
            if key[:2] == OPTIONS:
                kind = Any
            elif get_origin(kind) is not dict:
                kind = _fields(kind)[first]
            else:
                kind = get_args(kind)[1]
                # Left open in the schema is a mapping of numbers, which OmegaConf could not merge.
                kind = dict[str, float] if kind is Any else kind
                first, rest = (name, "") if kind in SCALARS else (first, rest)
            key, name = (*key, first), rest
        return key, kind

    def _read(self, key: Key, kind: Any, written: Written) -> list[tuple[Key, Any, str]]:
        """The key, value and place of each setting in `written`."""
        if key == ("cluster",) and not written.is_mapping() and not written.is_null():
            return self._read(("cluster", "engine"), Choice, written)
        try:
            if key[:2] == OPTIONS and key[2:]:
                return [(key, _option(written), written.place)]
            ranged = key[:2] == SPACE and key[2:]
            if ranged and not written.is_mapping():
                return [(key, _range(written), written.place)]
            if not (ranged or is_dataclass(kind) or get_origin(kind) is dict):
                return [(key, self._value(key, kind, written), written.place)]
            if written.is_reference(for_text=False) and not written.is_mapping():
                return [(key, written.text(), written.place)]
            found: list[tuple[Key, Any, str]] = [] if ranged else [(key, {}, written.place)]
            for name, value in written.entries(of_numbers=kind == dict[str, float]):
                found += self._read(*self._find(key, kind, name, value.place), value)
            return found
        except ValueError as error:
            raise SparringError(f"{written.place}{'.'.join(key)} {error}") from error

    def _value(self, key: Key, kind: Any, written: Written) -> Any:
        if kind is Any:  # text, or else what its default is: true or false, or a list
            default = functools.reduce(dict.__getitem__, key, self._defaults)
            kind = (list[str] if written.is_list() else str) | None
            if isinstance(default, bool) and not written.is_list():
                word = written.text().lower()
                kind = bool if word.isalpha() and word in values.TRUE + values.FALSE else kind
        choices = get_args(kind) if get_origin(kind) in (UnionType, Union) else (kind,)
        [kind] = (each for each in choices if each is not NoneType)
        kind, any_case = str if kind == Choice else kind, kind == Choice
        if written.is_null():
            if NoneType not in choices:
                raise ValueError("needs a value" + ": for text, use quotes" * (kind is str))
            return None
        if written.is_reference(for_text=kind in (str, list[str])):
            return written.text()
        if get_origin(kind) is list:
            [kind], items = get_args(kind), written.items()
            if kind is not str and any(re.fullmatch(THOUSANDS, each.text()) for each in items[1:]):
                raise ValueError("is ambiguous, since commas part its numbers: write 1,024 as 1024")
            return [self._value(key, kind, item) for item in items]
        text = written.text().strip().lower() if any_case else written.text()
        if kind is not str:
            try:
                return SCALARS[kind](written.digits())
            except ValueError as error:
                raise SparringError(f"{written.place}{'.'.join(key)}={text:.60} {error}") from error
        if text == MISSING:
            raise ValueError(f"is {MISSING}: give it a value")
        return _escaped(text)


def _escaped(text: str) -> str:
    """For OmegaConf."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _range(written: Written) -> str:
    """Of sweep.space, where a list is of choices."""
    if not written.is_list():
        return _escaped(written.text())
    return _escaped(f"choice({','.join(each.text() for each in written.items())})")


def _option(written: Written) -> Any:
    """A keyword of the game's, whose type only its spelling can tell."""
    if written.is_null() or written.is_list():
        return None if written.is_null() else list(map(_option, written.items()))
    if written.is_mapping():
        return {name: _option(value) for name, value in written.entries(of_numbers=False)}
    text = written.text()
    word = "" if written.is_quoted() else text.strip().lower()
    if word in ("true", "false", "none"):
        return None if word == "none" else word == "true"
    if re.fullmatch(rf"[-+]?{values.DIGITS}", word):
        return int(written.digits())
    is_number = re.fullmatch(f"{values.DECIMAL}|{values.NOT_FINITE}", word)
    return values.number(word) if is_number else _escaped(text)


def keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items() if isinstance(node, dict) else ():
        yield f"{prefix}{key}"
        yield from keys(value, f"{prefix}{key}.")


@functools.cache
def _fields(section: type) -> dict[str, Any]:
    return get_type_hints(section, include_extras=True)


def _open_mappings(kind: Any, node: Any, prefix: str = "") -> Iterator[str]:
    """What their keys begin with. A mapping takes new keys, unless it holds whole sections."""
    if get_origin(kind) is dict and not is_dataclass(get_args(kind)[1]):
        yield prefix
    elif isinstance(node, dict):
        for name, value in node.items():
            inner = get_args(kind)[1] if get_origin(kind) is dict else _fields(kind)[name]
            yield from _open_mappings(inner, value, f"{prefix}{name}.")


def _nested(found: list[tuple[Key, Any, str]]) -> Settings:
    settings: Settings = {}
    seen: set[Key] = set()
    for key, value, place in found:
        node = settings
        for name in key[:-1]:
            node = node.setdefault(name, {}) if isinstance(node, dict) else node
        if key in seen or not isinstance(node, dict):
            raise SparringError(f"{place}{'.'.join(key)} is given twice: keep one")
        seen.add(key)
        node.setdefault(key[-1], value)
    return settings
