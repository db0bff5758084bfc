"""Every check in its turn, and what came of each."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from torch import Tensor

from sparring.contract import cuda
from sparring.contract.checks import CHECKS
from sparring.contract.rules import check_rules
from sparring.contract.trial import Skipped, Trial
from sparring.core.devices import Backend
from sparring.core.failures import describe_failure
from sparring.errors import SparringError
from sparring.games.kit.game import KitGame

OK, FAILED, SKIPPED = "ok", "FAILED", "skipped"


def run_checks(trial: Trial, backend: Backend, traces: Path | None) -> Iterator[tuple[str, ...]]:
    """Each check's name and verdict, with what it promises, or why it failed or was skipped."""
    played: dict[str, Tensor] = {}

    def attempt(name: str, promise: str, check: Callable[[], object]) -> tuple[str, ...]:
        try:
            check()
        except Skipped as reason:
            return name, SKIPPED, str(reason)
        except SparringError as error:
            return name, FAILED, str(error)
        except Exception as error:  # the game's own code may raise anything
            return name, FAILED, describe_failure(error, type(trial.game).__module__)
        return name, OK, promise

    def bounds() -> None:
        if isinstance(trial.game, KitGame):  # which can name the line
            check_rules(trial.game, trial.environment)
        played.update(cuda.play_checked(trial))

    promise = "the rules compile, and no action makes them index outside an array"
    yield attempt("bounds", promise, bounds)
    if not played:  # without bounds checks, such rules could corrupt this process
        return
    for check in CHECKS:
        yield attempt(check.__name__, str(check.__doc__), functools.partial(check, trial))
    promise = "simulated CUDA equals the CPU, bit for bit"
    yield attempt("simulated_cuda", promise, lambda: cuda.require_as_on_cpu(trial, played))
    narrow = "no 64-bit float and " * (not trial.game.float64)
    promise = f"the kernels compile for sm_90, with {narrow}no allocation"
    yield attempt("cuda_code", promise, lambda: cuda.compile_kernels(trial, traces))
    yield attempt("gpu", "it equals the CPU, bit for bit", lambda: cuda.gpu(trial, backend))
