"""What mode=sweep searches: a range or a few choices for each of some settings."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sparring.config import values
from sparring.config.compose import reader
from sparring.config.schema import Config
from sparring.config.sweep import OF_THE_WHOLE, listed_values
from sparring.errors import SparringError
from sparring.runs.settings import NEVER_COUNT, RECIPE, RECIPES, spelt, under

MOST_KEYS, MOST_CHOICES = 32, 32
NOT_SEARCHED = (*OF_THE_WHOLE, *NEVER_COUNT, "game", "seed")
FORMS = "interval(LOW,HIGH), log(LOW,HIGH), range(START,STOP) or choice(A,B)"
SPAN = re.compile(r"(interval|log)\s*\((.*)\)")
HYDRAS_LOG = re.compile(r"tag\s*\(\s*log\s*,\s*interval\s*(\(.*\))\s*\)")


@dataclass(frozen=True)
class Span:
    low: float
    high: float
    log: bool
    whole: bool

    @property
    def extremes(self) -> list[str]:
        return [self.spell(self.low), self.spell(self.high)]

    def spell(self, value: float) -> str:
        """With the few digits that tell a hundred places or more in the span apart."""
        if self.whole:
            return str(round(value))
        size = min(value, self.high - self.low) if self.log else self.high - self.low
        rounded = round(value, 3 - math.ceil(math.log10(size)))
        return spelt(float(min(max(rounded, self.low), self.high)))

    def read(self, text: str) -> float | None:
        """None if it lies outside."""
        try:
            value = values.whole_number(text) if self.whole else values.number(text)
        except ValueError:
            return None
        return value if self.low <= value <= self.high else None


@dataclass(frozen=True)
class Choices:
    options: tuple[str, ...]

    @property
    def extremes(self) -> list[str]:
        return list(self.options)

    def spell(self, value: str) -> str:
        return value

    def read(self, text: str) -> str | None:
        return text if text in self.options else None


Space = dict[str, Span | Choices]


def search_space(config: Config, given: Collection[str]) -> Space:
    """`config` is that of training, and `given` are the keys that the user has set."""
    written = config.sweep.space
    if len(written) > MOST_KEYS:
        raise SparringError(f"sweep.space has {len(written)} settings: give up to {MOST_KEYS}")
    for key in written.keys() & given:
        raise SparringError(f"{key} is in sweep.space, and given too: keep one")
    written = written or {k: text for k, text in _usual(config).items() if k not in given}
    if not written:
        raise SparringError("every setting that a sweep tries by default is given: set sweep.space")
    return {key: read_range(key, text) for key, text in written.items()}


def read_range(key: str, text: str) -> Span | Choices:
    """A span is of whole numbers if its setting is."""
    try:
        if under(key, *NOT_SEARCHED) and not under(key, RECIPE, RECIPES):
            raise SparringError("only settings of training can be searched; seeds are sweep.seeds")
        text = HYDRAS_LOG.sub(r"log\1", text.strip())
        if re.match(r"(?!(interval|log|range|choice)\b)\w+\(", text):
            raise SparringError(f"write {FORMS}")
        if span := SPAN.fullmatch(text):
            return _span(key, span[2].split(","), log=span[1] == "log")
        options = [
            spelt(_value(key, each)) for each in listed_values(key, text)[: MOST_CHOICES + 1]
        ]
        if not 2 <= len(set(options)) == len(options) <= MOST_CHOICES:
            raise SparringError(f"write {FORMS}, with 2 to {MOST_CHOICES} different choices")
        return Choices(tuple(options))
    except SparringError as error:
        raise SparringError(f"sweep.space.{key}={text:.80}: {error}") from error


def _span(key: str, ends: list[str], log: bool) -> Span:
    found = [_value(key, end.strip()) for end in ends]
    if not all(type(end) in (int, float) and math.isfinite(end) for end in found):
        raise SparringError("that is for finite numbers: write choice(A,B)")
    if len(found) != 2 or not found[0] < found[1] or (log and found[0] <= 0):
        raise SparringError("give two ends, the lower first" + ", and above 0" * log)
    return Span(found[0], found[1], log, whole=type(found[0]) is int)


def _value(key: str, text: str) -> Any:
    """As the setting's own type."""
    _, node = reader().override(f"{key}={text}")
    return value_of(node, key)


def value_of(node: Any, key: str) -> Any:
    """In nested settings, or None. The last name may hold dots, as an opponent's does."""
    while isinstance(node, dict) and key:
        name, _, key = (key, "", "") if key in node else key.partition(".")
        node = node.get(name)
    return node


def _usual(config: Config) -> dict[str, str]:
    """Around the settings that the game would have, and so of any scale."""

    def around(value: float, below: float, above: float) -> str:
        return f"log({value / below:.3g},{value * above:.3g})"

    def choice(*options: float) -> str:
        return f"choice({','.join(map(spelt, sorted(set(options))))})"

    rl, model = config.train.rl, config.world_model
    rl = rl.for_size(config.policy_size(on_gpu=False))
    if not config.stages().tuning:
        return {
            "world_model.learning_rate": around(model.learning_rate, 4, 4),
            "world_model.lanes": choice(max(1, model.lanes // 2), model.lanes, 2 * model.lanes),
        }
    horizons = (round(max(0, 1 - times * (1 - rl.gamma)), 5) for times in (2, 0.5))
    splits = (max(1, rl.minibatches // 2), 2 * rl.minibatches, 4 * rl.minibatches)
    found = {
        "learning_rate": around(rl.learning_rate, 4, 4),
        "entropy_weight": rl.entropy_weight and around(rl.entropy_weight, 10, 4),
        "value_weight": rl.value_weight and around(rl.value_weight, 8, 2),
        "gamma": rl.gamma < 1 and choice(rl.gamma, *horizons),
        "gae_lambda": "interval(0.8,0.98)",
        "minibatches": rl.matches > 1
        and choice(rl.minibatches, *(each for each in splits if each <= rl.matches)),
        "epochs": choice(max(1, rl.epochs - 1), rl.epochs, rl.epochs + 1),
    }
    return {f"train.rl.{name}": text for name, text in found.items() if isinstance(text, str)}
