"""Finds this process's part in a run: alone, or as one of several ranks.

Run as a child process, it is a follower on the leader's machine.
"""

import functools
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.distributed as dist

from sparring.config.schema import RESUMABLE_MODES, Config
from sparring.core.extras import require_extra
from sparring.core.processes import Child, child_messages, reply
from sparring.core.source import Source
from sparring.errors import SparringError, TemporaryError
from sparring.pipeline.machine import choose_device, tune_process
from sparring.pipeline.self_check import checked_backend
from sparring.sources.registry import has_name
from sparring.training.distributed.config import LOOPBACK, MAX_RANKS, RAY
from sparring.training.distributed.group import (
    JOIN,
    host_store,
    join_store,
    joined,
    reporting,
    serve,
)
from sparring.training.ranks import ALONE, Ranks
from sparring.viewer.config import HUMAN

OPEN_STORE = (
    "warning: torchrun listens on every interface, and whoever reaches it can run code here. "
    "On one machine, leave torchrun out and set cluster.workers={}, which stays on loopback."
)


@contextmanager
def launched(config: Config, game: Source) -> Iterator[tuple[Ranks, str]]:
    """The ranks, and the name of the leader's device. A follower never gets into the block."""
    by_torchrun = "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1
    by_ray = config.cluster.engine == RAY
    if not (by_torchrun or by_ray or config.cluster.workers):
        yield ALONE, config.device
        return
    if by_torchrun and (by_ray or config.cluster.workers):
        raise SparringError("cluster=ray and cluster.workers start ranks too: leave torchrun out")
    if config.mode not in RESUMABLE_MODES:
        raise SparringError(
            f"mode={config.mode} runs in one process: several ranks are for "
            + ", ".join(RESUMABLE_MODES)
        )
    if config.collect.render_mode == HUMAN:
        raise SparringError(f"collect.render_mode={HUMAN} shows a collection of one process only")
    if config.device.startswith("cuda:"):
        raise SparringError(f"device={config.device} is one GPU: several ranks need device=cuda")
    if not has_name(game):
        raise SparringError(
            f"several ranks each load the game by name, and {game.name} was given as a function "
            "or an object, or is in an editor: install it, or give it as gym:MODULE:ID, "
            "pettingzoo:MODULE or godot:PATH"
        )
    shares, threads = _shares(config, game), torch.get_num_threads()
    try:
        with (_torchrun if by_torchrun else _ray if by_ray else _local)(config, shares) as found:
            yield found
    finally:  # the process may go on to other work
        torch.set_num_threads(threads)
        if dist.is_initialized():
            dist.destroy_process_group()


@contextmanager
def _local(config: Config, shares: dict[str, int]) -> Iterator[tuple[Ranks, str]]:
    assert config.cluster.workers is not None
    _check_size(shares, size := config.cluster.workers)
    device, _ = choose_device(config.device)
    if device.type == "cpu":
        torch.set_num_threads(1)  # as each of the others has
    elif size > (there := torch.cuda.device_count()):
        raise SparringError(f"cluster.workers={size} needs a GPU for each, and there are {there}")
    with ExitStack() as stack:
        store = host_store(LOOPBACK)
        followers = [stack.enter_context(Child(__name__)) for _ in range(1, size)]
        for rank, follower in enumerate(followers, 1):
            name = "cpu" if device.type == "cpu" else f"cuda:{rank}"
            follower.send([name, LOOPBACK, store.port, rank, size])
        for follower in followers:  # its imports may take long, and its death is told at once
            follower.receive(None)
        with _leading(store, size, device, one_machine=True) as found:
            yield found


@contextmanager
def _torchrun(config: Config, shares: dict[str, int]) -> Iterator[tuple[Ranks, str]]:
    _check_size(shares, int(os.environ["WORLD_SIZE"]))
    device, _ = choose_device(config.device, int(os.environ["LOCAL_RANK"]))
    one_machine = os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=JOIN))
    except RuntimeError as error:
        raise TemporaryError(f"torchrun's ranks did not meet within {JOIN.seconds} s") from error
    store = dist.PrefixStore(f"sparring/{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
    if rank:
        _follow(store, rank, size, str(device), one_machine)
    if one_machine:
        print(OPEN_STORE.format(size), file=sys.stderr)
    with _leading(store, size, device, one_machine) as found:
        yield found


@contextmanager
def _leading(
    store: dist.Store, size: int, device: torch.device, one_machine: bool
) -> Iterator[tuple[Ranks, str]]:
    with joined(store, 0, size, device, one_machine) as (ranks, watch):
        try:
            yield ranks, str(device)
        finally:
            watch.dismiss()


@contextmanager
def _ray(config: Config, shares: dict[str, int]) -> Iterator[tuple[Ranks, str]]:
    require_extra(RAY, "cluster=ray")
    from sparring.training.distributed.on_ray import connected

    _check_size(shares, config.cluster.workers or 2)
    on_gpu = choose_device(config.device)[0].type == "cuda"
    with connected(config.cluster, on_gpu) as cluster:
        size = cluster.ranks(min(shares.values(), default=MAX_RANKS))
        name = f"cuda:{cluster.reserve_gpu()}" if on_gpu else "cpu"
        if not on_gpu:
            torch.set_num_threads(1)  # as each of the others has
        store = cluster.start(size, functools.partial(_follow_at, "cuda" if on_gpu else "cpu"))
        with joined(store, 0, size, choose_device(name)[0], cluster.host == LOOPBACK) as (ranks, _):
            yield ranks, name


def _follow_at(device: str, host: str, port: int, rank: int, size: int) -> None:
    try:
        _follow(join_store(host, port), rank, size, device, host == LOOPBACK)
    finally:
        os._exit(1)  # an actor would live on, and hold its connections open


def _follow(store: dist.Store, rank: int, size: int, name: str, one_machine: bool) -> None:
    # The leader gets these too, and needs every rank for its last checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    with reporting(store, rank):
        device, _ = choose_device(name)
    tune_process()
    with joined(store, rank, size, device, one_machine) as (ranks, _), reporting(store, rank):
        serve(ranks, functools.partial(checked_backend, device=device))


def _shares(config: Config, game: Source) -> dict[str, int]:
    """How many parts each of the run's stages can be split into, by the key that decides it."""
    (_, pretraining, tuning), rl, found = config.stages(), config.train.rl, {}
    if pretraining:
        found["world_model.lanes"] = config.world_model.lanes
    if tuning:
        kinds = len(config.tuning_seats(game))
        found["train.rl.matches"] = rl.matches // (max(rl.minibatches, game.copy_unit) * kinds)
    return {key: most for key, most in found.items() if key not in config.gpu.sized}


def _check_size(shares: dict[str, int], size: int) -> None:
    for key, most in shares.items():
        if size > most:
            raise SparringError(f"{key} is enough for {most} ranks, not for {size}: raise it")


if __name__ == "__main__":
    place = next(child_messages())
    reply("ready")
    _follow_at(*place)
