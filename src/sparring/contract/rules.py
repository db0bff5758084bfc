"""The quick check of a kit game's rules, which is made once for each change of them.

Shapes: M matches, S seats, H action heads.
"""

import ast
import hashlib
import inspect
import textwrap
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sparring.contract.trial import SEED, Trial
from sparring.core.source import EnvironmentConfig
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.games.kit.game import KitGame
from sparring.kernels.compiler import shapes_of
from sparring.kernels.debugging import with_guards
from sparring.kernels.faults import mistake
from sparring.kernels.launch import dry_run

MATCHES = SimulatorConfig(128, SEED)
FEWEST, MOST = 300, 2000  # decisions of each, through as many matches as those take
HOLDS = (1, 2, 4, 16, 64)  # decisions for which an action lasts: only a held one reaches a wall
ANSWERS = {
    "play": "whether the match is over",
    "legal": "whether the choice is legal",
    "sees": "whether the seat sees that place",
}


def check_rules(game: KitGame, environment: EnvironmentConfig | None = None) -> None:
    """Play with every index and number watched, and raise SparringError at the first mistake."""
    _play(Trial(game, environment or game.default_environment()))


def check_once(game: KitGame, environment: EnvironmentConfig) -> bool:
    """Returns whether there was anything new to check."""
    trial = Trial(game, environment)
    if (mark := _mark(trial)).exists():
        return False
    _play(trial)
    with suppress(OSError):  # it is then checked again
        mark.touch()
    return True


def _play(trial: Trial) -> None:
    for name, answer in ANSWERS.items():
        if rule := getattr(trial.game, name, None):
            _check_returns(rule.py_func, answer)
    decisions = trial.game.match_decisions(trial.environment)
    holds_M = torch.arange(MATCHES.matches) % len(HOLDS)
    with with_guards():
        simulator = trial.start(MATCHES, min(decisions, MOST))
        actions_MSH = trial.actions(0, MATCHES)
        for step in range(max(FEWEST, simulator.decisions + 10)):
            due_M = step % torch.tensor(HOLDS)[holds_M] == 0
            actions_MSH = trial.actions(step, MATCHES).where(due_M[:, None, None], actions_MSH)
            simulator.step(actions_MSH)


def _check_returns(function: Any, answer: str) -> None:
    """None would compile, and count as false."""
    lines, first = inspect.getsourcelines(function)
    with suppress(SyntaxError):  # of a lambda's part of a line
        body = ast.parse(textwrap.dedent("".join(lines))).body[0]
        returns = (node.value for node in ast.walk(body) if isinstance(node, ast.Return))
        if isinstance(body, ast.FunctionDef) and not any(returns):
            fault = f"has no return: it must return {answer}"
            raise SparringError(mistake(function, first + body.lineno - 1, fault))


def _mark(trial: Trial) -> Path:
    """A file beside the compiled kernels, named for all that the check's result depends on."""
    with dry_run() as launches:
        trial.start(replace(MATCHES, matches=1))
    kernel, (_, arguments) = launches[0]
    given = kernel.name, shapes_of(arguments), trial.environment, trial.maps.documents()
    digest = hashlib.sha256(repr(given).encode()).hexdigest()[:12]
    return Path(kernel.guarded.cpu.stats.cache_path) / f"{trial.spec.name}-{digest}.checked"
