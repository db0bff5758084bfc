"""mode=contract: test that a game keeps the promises that the rest of Sparring relies on."""

import functools
from collections.abc import Callable

from torch import Tensor

from sparring.contract import cuda
from sparring.contract.checks import CHECKS
from sparring.contract.trial import Trial
from sparring.core.devices import Backend
from sparring.core.files import user_path
from sparring.errors import SparringError
from sparring.games.registry import describe_failure
from sparring.pipeline.context import Context


def run(context: Context) -> None:
    config, trial = context.config, Trial(context.game, context.environment)
    traces = user_path(config.traces) if config.traces else None
    passed: list[str] = []
    failed: dict[str, str] = {}
    skipped: dict[str, str] = {}
    played: dict[str, Tensor] = {}

    def attempt(name: str, promise: str, check: Callable[[], object], obstacle: str = "") -> None:
        if obstacle:
            skipped[name] = obstacle
            context.say(f"skipped {name}: {obstacle}")
            return
        try:
            check()
        except SparringError as error:
            failed[name] = str(error)
        except Exception as error:  # the game's own code may raise anything
            failed[name] = describe_failure(error, type(context.game).__module__)
        else:
            passed.append(name)
        context.say(
            f"FAILED  {name}: {failed[name]}" if name in failed else f"ok      {name}: {promise}"
        )

    context.announce()
    context.say("the first run after an edit compiles the game's kernels three times over")
    promise = "the rules compile, and no action makes them index outside an array"
    attempt("bounds", promise, lambda: played.update(cuda.play_checked(trial)))
    if not failed:  # without bounds checks, such rules could corrupt this process
        for check in CHECKS:
            attempt(check.__name__, str(check.__doc__), functools.partial(check, trial))
        extra = "" if cuda.has_cuda_compiler() else "it needs Sparring's `gpu` extra, but no GPU"
        promise = "simulated CUDA equals the CPU, bit for bit"
        attempt("simulated_cuda", promise, lambda: cuda.require_as_on_cpu(trial, played), extra)
        promise = "the kernels compile for sm_90, with no 64-bit float and no allocation"
        attempt("cuda_code", promise, lambda: cuda.compile_kernels(trial, traces), extra)
        backend = Backend.on(context.device)
        obstacle = "" if backend.cuda else "it needs a GPU"
        attempt("gpu", "it equals the CPU, bit for bit", lambda: cuda.gpu(trial, backend), obstacle)
    context.report.update(passed=passed, failed=failed, skipped=skipped)
    if failed:
        raise SparringError(f"game={config.game} breaks the contract: {', '.join(failed)}")
