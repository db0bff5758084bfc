"""Another's game, as far as a file describes it."""

from typing import NoReturn

from sparring.core.source import EnvironmentConfig, Source
from sparring.core.spaces import EnvSpec
from sparring.errors import SparringError
from sparring.sources.codec import Codec


class StoredSource(Source):
    """Its spec is enough to read its data sets and to run its bots, but not to play it."""

    def __init__(self, name: str, spaces: str, rules_version: int = 1) -> None:
        """With no `spaces`, it is enough to list its files."""
        self.spec = EnvSpec(name=name, parts={}, heads=(), rules_version=rules_version)
        try:
            self.spec = Codec(name, spaces).spec if spaces else self.spec
        except (ValueError, LookupError, TypeError) as error:
            raise SparringError(f"the stored spaces of {name} are damaged") from error

    def default_environment(self) -> EnvironmentConfig:
        return EnvironmentConfig(1, [], 1)

    def vec_env(self, *_: object, **__: object) -> NoReturn:
        raise SparringError(f"{self.spec.name} is known only from a file: give the game itself")
