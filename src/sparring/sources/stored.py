"""Another's game, as far as a file describes it."""

from typing import NoReturn

from sparring.core.source import EnvironmentConfig, Source
from sparring.core.spaces import EnvSpec
from sparring.errors import SparringError
from sparring.sources.specs import spec_of


class StoredSource(Source):
    """Its spec is enough to read its data sets and to run its bots, but not to play it."""

    def __init__(self, own: str, spaces: str, rules_version: int = 1, name: str = "") -> None:
        """`own` is its spec's name. With no `spaces`, it is enough to list its files."""
        self._name = name or own
        self.spec = EnvSpec(name=own, parts={}, heads=(), rules_version=rules_version)
        try:
            self.spec = spec_of(own, spaces) if spaces else self.spec
        except (ValueError, LookupError, TypeError) as error:
            raise SparringError(f"the stored spaces of {own} are damaged") from error

    @property
    def name(self) -> str:
        return self._name

    def default_environment(self) -> EnvironmentConfig:
        return EnvironmentConfig(1, [], 1)

    def vec_env(self, *_: object, **__: object) -> NoReturn:
        raise SparringError(f"{self.spec.name} is known only from a file: give the game itself")
