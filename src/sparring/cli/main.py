"""Parses the command line, runs one mode, and turns every expected failure into one line."""

import argparse
import gc
import importlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version

from sparring.errors import SparringError
from sparring.pipeline.display import Display

GUIDE = """\
modes:
  mode=train            collect, pretrain, run PPO and play live (the default)
  mode=collect          write a small data set of the expert's play, or of collect.agent's
  mode=collect_massive  write a large one
  mode=train_wm         pretrain the world model on the latest data set
  mode=eval_wm          roll the world model forward, and write an HTML report
  mode=ablation         measure what pretraining is worth to PPO, and plot it
  mode=sweep            search for the settings that train the best bot, with Optuna
  mode=evaluate         play team1 against team2 in the simulator, or a tournament of agents=[A,B,C]
  mode=validate         play them on a live server
  mode=play             watch them in a window, or play yourself with human_player=true
  mode=replay           play a saved match back, or export it with replay.export=FILE
  mode=serve            run a game server with a browser page and bots
  mode=models           list, show and compare the trained generations
  mode=dashboard        write an HTML page of one training run or several
  mode=levels           make an easy, a medium and a hard bot of team1, and rate them
  mode=export           write team1 as ONNX, in a folder with a model card
  mode=verify           check the simulator against traces=FILE, or the server at live.url
  mode=runs             list the runs, or stop one with runs.stop=RUN
  mode=clean            show what takes the disk's space, and free it with clean.delete=KINDS
  mode=contract         test that a game keeps to what Sparring needs of it
  mode=bench            time each part of Sparring on this machine, and training to a given strength

a game of your own:
  %(prog)s new NAME     write the package of a small game, to change into yours

examples:
  %(prog)s --config-name config_test
  %(prog)s resume=true
  %(prog)s game=gym:CartPole-v1
  %(prog)s -m seed=0,1,2 train.rl.policy_type=world_model,mlp
  %(prog)s mode=evaluate team1=most_recent_rl team2=expert matches=1000
"""
CRASHED = 70  # EX_SOFTWARE of sysexits.h. Python's own 1 is the status of errors that will last.

Command = Callable[[Sequence[str]], None]


def main(command: Command | None = None) -> None:
    # Both signals unwind the stack, so that temporary files and child processes go.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Torch's idle threads would spin for milliseconds, on cores that the simulator's need.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a path may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(run(sys.argv[1:], command))
    except Exception:
        traceback.print_exc()
        sys.exit(CRASHED)


def run(arguments: Sequence[str], command: Command | None = None) -> int:
    """Returns the exit status. `command` is a tool's, in place of the modes."""
    try:
        with Display().compiles() if command else nullcontext():  # a mode's context shows them
            (command or _run_mode)(arguments)
    except SparringError as error:
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(
            f"error: {error.filename or 'a write failed'}: {error.strerror or error}",
            file=sys.stderr,
        )
        return 1
    return 0


def _run_mode(arguments: Sequence[str]) -> None:
    if list(arguments[:1]) == ["new"]:
        from sparring.cli.new import new

        new(arguments[1:])
        return
    parser = argparse.ArgumentParser(
        description="Train game bots in a fast, exact copy of the game.",
        epilog=GUIDE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        exit_on_error=False,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="change a setting")
    parser.add_argument(
        "--config-name", "-cn", default="config", help="config, config_test, config_gpu or a file"
    )
    parser.add_argument(
        "--multirun",
        "-m",
        action="store_true",
        help="a run for each value of key=A,B or key=range(0,3)",
    )
    parser.add_argument("--cfg", "-c", choices=["job"], help="print the checked config and stop")
    parser.add_argument("--version", action="version", version=f"sparring {version('sparring')}")
    try:
        flags, unknown = parser.parse_known_intermixed_args(arguments)
    except argparse.ArgumentError as error:
        raise SparringError(str(error)) from error
    if unknown:
        raise SparringError(f"{unknown[0]} is not a flag: settings are key=value; see --help")

    # Imported late, so that --help does not wait for torch.
    with _importing():
        from sparring.config.compose import load_job, to_yaml
        from sparring.config.schema import RESUMABLE_MODES
        from sparring.pipeline.context import running
        from sparring.pipeline.machine import tune_process

        if flags.multirun:
            from sparring.config.sweep import load_jobs
            from sparring.pipeline.sweep import run_sweep

            jobs = load_jobs(flags.config_name, flags.overrides)
        else:
            jobs = {"": load_job(flags.config_name, flags.overrides)}
    if flags.cfg:
        print("---\n".join(to_yaml(job.config) for job in jobs.values()), end="")
        return
    first = next(iter(jobs.values()))
    name = "train" if first.config.mode in RESUMABLE_MODES else first.config.mode
    mode = importlib.import_module(f"sparring.cli.modes.{name}")
    tune_process()
    if flags.multirun:
        run_sweep(jobs, mode.run)
        return
    if name == "sweep":
        mode.run(first)
        return
    with running(first) as context:
        if not context.journal.finished:
            mode.run(context)


@contextmanager
def _importing() -> Iterator[None]:
    """Imports make little garbage, and the collector would walk all of them many times over."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
