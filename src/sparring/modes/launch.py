"""Finds this process's part in a run: alone, or as a rank of torchrun's or of Ray's."""

import functools
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from sparring.cluster.config import LOOPBACK, MAX_RANKS, RAY
from sparring.cluster.group import JOIN, joined, reporting, serve
from sparring.errors import SparringError
from sparring.extras import require_extra
from sparring.games.registry import load_game
from sparring.modes.machine import choose_device, tune_process
from sparring.modes.schema import RESUMABLE_MODES, Config
from sparring.modes.self_check import checked_backend
from sparring.training.ranks import ALONE, Ranks
from sparring.viewer.config import HUMAN


@contextmanager
def launched(config: Config) -> Iterator[tuple[Ranks, str]]:
    """The ranks, and the name of the leader's device. A follower never gets into the block."""
    by_torchrun = "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1
    by_ray = config.cluster.engine == RAY
    if not (by_torchrun or by_ray):
        yield ALONE, config.device
        return
    if by_torchrun and by_ray:
        raise SparringError("cluster=ray starts its own ranks: run it without torchrun")
    if config.mode not in RESUMABLE_MODES:
        raise SparringError(
            f"mode={config.mode} runs in one process: torchrun and cluster=ray are for "
            + ", ".join(RESUMABLE_MODES)
        )
    if config.collect.render_mode == HUMAN:
        raise SparringError(f"collect.render_mode={HUMAN} shows a collection of one process only")
    if config.device.startswith("cuda:"):
        raise SparringError(f"device={config.device} is one GPU: several ranks need device=cuda")
    with (_torchrun if by_torchrun else _ray)(config) as found:
        yield found


@contextmanager
def _torchrun(config: Config) -> Iterator[tuple[Ranks, str]]:
    _check_size(config, int(os.environ["WORLD_SIZE"]))
    device, _ = choose_device(config.device, int(os.environ["LOCAL_RANK"]))
    one_machine = os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=JOIN))
    except RuntimeError as error:
        raise SparringError(f"torchrun's ranks did not meet within {JOIN.seconds} s") from error
    store = dist.PrefixStore(f"sparring/{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
    if rank:
        _follow(store, rank, size, str(device), one_machine)
    with joined(store, 0, size, device, one_machine) as (ranks, watch):
        try:
            yield ranks, str(device)
        finally:
            watch.dismiss()


@contextmanager
def _ray(config: Config) -> Iterator[tuple[Ranks, str]]:
    require_extra(RAY, "cluster=ray")
    from sparring.cluster.on_ray import connected

    _check_size(config, config.cluster.workers or 2)
    on_gpu = choose_device(config.device)[0].type == "cuda"
    with connected(config.cluster, on_gpu) as cluster:
        size = cluster.ranks(min(_shares(config).values(), default=MAX_RANKS))
        name = f"cuda:{cluster.reserve_gpu()}" if on_gpu else "cpu"
        if not on_gpu:
            torch.set_num_threads(1)  # as each of the others has
        store = cluster.start(size, functools.partial(_follow_on_ray, "cuda" if on_gpu else "cpu"))
        with joined(store, 0, size, choose_device(name)[0], cluster.host == LOOPBACK) as (ranks, _):
            yield ranks, name


def _follow_on_ray(device: str, host: str, port: int, rank: int, size: int) -> None:
    try:
        _follow(dist.TCPStore(host, port, timeout=JOIN), rank, size, device, host == LOOPBACK)
    finally:
        os._exit(1)  # the actor would live on, and hold its connections open


def _follow(store: dist.Store, rank: int, size: int, name: str, one_machine: bool) -> None:
    # The leader gets these too, and needs every rank for its last checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    with reporting(store, rank):
        device, _ = choose_device(name)
    tune_process()
    with joined(store, rank, size, device, one_machine) as (ranks, _), reporting(store, rank):
        serve(ranks, functools.partial(checked_backend, device=device))


def _shares(config: Config) -> dict[str, int]:
    """How many parts each of the run's stages can be split into, by the key that decides it."""
    (_, pretraining, tuning), rl, found = config.stages(), config.train.rl, {}
    if pretraining:
        found["world_model.lanes"] = config.world_model.lanes
    if tuning:
        kinds = len(config.tuning_seats(load_game(config.game)))
        found["train.rl.matches"] = rl.matches // (rl.minibatches * kinds)
    return {key: most for key, most in found.items() if key not in config.gpu.sized}


def _check_size(config: Config, size: int) -> None:
    for key, most in _shares(config).items():
        if size > most:
            raise SparringError(f"{key} is enough for {most} ranks, not for {size}: raise it")
