"""Training, evaluation and play from Python, through the functions that the modes call."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from sparring.agents.bot import Bot, load_bot
from sparring.config.compose import load_job
from sparring.errors import SparringError
from sparring.pipeline import judging, training
from sparring.pipeline.context import Context, running
from sparring.pipeline.display import Display, NoDisplay
from sparring.pipeline.run import Callback, Update
from sparring.sources.registry import AnyGame, source_of

__all__ = ["Bot", "Result", "SparringError", "Update", "evaluate", "load", "train"]

Name = str | os.PathLike[str]

# Torch's seed and thread count are the whole process's. A callback may evaluate, on its own thread.
_turn = threading.RLock()


class Result(SimpleNamespace):
    """A report's fields, as attributes."""


def train(
    game: AnyGame,
    settings: Mapping[str, Any] | None = None,
    *,
    config: Name = "config",
    progress: bool = True,
    callback: Callback | None = None,
) -> Result:
    """As mode=train. `game` is a name, a game, or a function that makes an environment.

    `settings` are the command line's keys, dotted or nested, over `config`, which is as
    --config-name. `callback` is given an Update after each one, and may call its `stop`.
    """
    if not (callback is None or callable(callback)):
        raise SparringError(f"callback must be a function, not a {type(callback).__name__}")
    fixed = {"mode": "train"}
    context = _carry_out(training.train, game, fixed, settings, config, progress, callback)
    fields: dict[str, Any] = {"weights": None, "real_steps": 0, "stopped": False, **context.report}
    paths = {key: Path(fields[key]) for key in ("weights", "path") if fields.get(key)}
    return Result(**fields | paths | {"run": context.journal.folder.absolute()})


def evaluate(
    game: AnyGame,
    weights: Name | Sequence[Name],
    settings: Mapping[str, Any] | None = None,
    *,
    config: Name = "config",
    progress: bool = True,
) -> Result:
    """As mode=evaluate. `weights` is whatever team1 takes, or a list for a tournament."""
    if isinstance(weights, Sequence) and not isinstance(weights, str):
        players: dict[str, Any] = {"agents": [_path("weights", each) for each in weights]}
    else:
        players = {"team1": _path("weights", weights), "agents": None}
    fixed = {"mode": "evaluate", "resume": False, **players}
    return Result(**_carry_out(judging.judge, game, fixed, settings, config, progress).report)


def load(
    weights: Name,
    *,
    sample: bool | None = None,
    seed: int | None = None,
    game: AnyGame | None = None,
) -> Bot:
    """From weights, an export's folder or its ONNX file.

    `sample` is whether it draws its actions or takes the likeliest: by default, as it was judged.
    `game` is needed only for a kit game that is not installed, and for a name such as "champion".
    """
    path = _path("weights", weights)
    with _turn:
        return load_bot(path, source_of(game).spec if game else None, sample, seed)


def _path(argument: str, value: Name) -> str:
    if not isinstance(value, str | os.PathLike):
        hint = ": give its .weights" * isinstance(value, Result)
        raise SparringError(
            f"{argument} must be a path or a name, not a {type(value).__name__}{hint}"
        )
    return os.fspath(value)


def _carry_out(
    work: Callable[[Context], object],
    game: AnyGame,
    fixed: Mapping[str, Any],
    settings: Mapping[str, Any] | None,
    config: Name,
    progress: bool,
    callback: Callback | None = None,
) -> Context:
    """`fixed` are the settings that the call itself decides."""
    settings = {} if settings is None else settings
    if not isinstance(settings, Mapping):
        raise SparringError(f'settings must be a dict, as in {{"seed": 1}}, not {settings!r:.60}')
    with _as_guest():
        overrides = [(str(key), value) for key, value in {**settings, **fixed}.items()]
        job = load_job(_path("config", config), overrides, game)
        for key, value in {"game": job.source.name, **fixed}.items():
            if str(settings.get(key, value)) != str(value):
                raise SparringError(f"{key}={settings[key]} is at odds with this call's {value}")
        with running(job, Display() if progress else NoDisplay(), callback) as context:
            if not context.journal.finished:
                work(context)
    return context


@contextmanager
def _as_guest() -> Iterator[None]:
    """The caller's state neither changes a result nor is changed by the work."""
    with _turn, torch.random.fork_rng(devices=()), torch.inference_mode(False), torch.enable_grad():
        dtype, tf32 = torch.get_default_dtype(), torch.backends.cuda.matmul.allow_tf32
        loop = asyncio._get_running_loop()  # as a notebook has: it waits, while live play runs one
        torch.set_default_dtype(torch.float32)
        asyncio._set_running_loop(None)
        try:
            yield
        finally:
            asyncio._set_running_loop(loop)
            torch.set_default_dtype(dtype)
            torch.backends.cuda.matmul.allow_tf32 = tf32
