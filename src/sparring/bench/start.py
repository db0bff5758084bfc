"""The warm start: a new process, from its command to the end of its first simulated match."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict

import torch

from sparring.bench.case import Case, Laps, Series
from sparring.bench.simulation import new_simulator
from sparring.errors import SparringError
from sparring.pipeline.context import Context

PROGRAM = "from sparring.cli.main import main; main()"
PLAYED = "evaluate: finished"


def start(context: Context) -> Iterator[Series]:
    def laps(matches: int) -> Laps:
        new_simulator(context, context.batch("evaluate", matches), "expert")  # compiles
        while True:
            with tempfile.TemporaryDirectory(prefix="sparring-bench-") as out:
                yield 0
                yield from _start(_overrides(context, matches, out))

    case = Case("mode=evaluate", laps, 1, torch.get_num_threads(), key="warm_start_seconds")
    game, device = context.config.game, context.device
    yield Series(game, "start", "warm start", "seconds", device, [case], 12, new_process=True)


def _overrides(context: Context, matches: int, out: str) -> list[str]:
    config = context.config
    environment = (
        f"environment.{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in asdict(context.environment).items()
    )
    return [
        *("mode=evaluate", "team1=expert", "team2=expert", f"matches={matches}", f"out={out}"),
        *(f"game={config.game}", f"seed={config.seed}", f"device={config.device}", *environment),
    ]


def _start(overrides: list[str]) -> Laps:
    command, line = [sys.executable, "-P", "-c", PROGRAM, *overrides], ""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        try:
            for line in process.stdout or ():
                if line.startswith(PLAYED):
                    yield 1
                    return
            raise SparringError(f"the warm start, {' '.join(overrides)}, failed: {line}")
        finally:
            process.kill()
