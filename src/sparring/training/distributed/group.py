"""Forms the group of ranks around a store, and sets the followers to work."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import psutil
import torch
import torch.distributed as dist

from sparring.core.devices import Backend
from sparring.core.source import Source
from sparring.errors import SparringError, TemporaryError
from sparring.model.fused.precision import gradients_in
from sparring.model.layers.triton_scan import set_precision
from sparring.sources.outside import Hosting
from sparring.sources.registry import load_source
from sparring.training.distributed import collection, ppo, pretraining
from sparring.training.distributed.config import LOOPBACK
from sparring.training.distributed.watch import WAY_ON, Watch, failure, leave_word
from sparring.training.ranks import RankLost, Ranks

JOIN = timedelta(seconds=45)
PATIENCE = timedelta(days=7)  # followers wait while the leader judges; `Watch` notices a death
WORK = {"collect": collection.work, "pretrain": pretraining.work, "ppo": ppo.work}


def host_store(host: str) -> dist.TCPStore:
    """On a free port of that address. A socket of torch's own would be on every interface."""
    listener = socket.create_server((host, 0))
    port, descriptor = listener.getsockname()[1], listener.detach()
    return dist.TCPStore(host, port, None, True, JOIN, master_listen_fd=descriptor, use_libuv=False)


def join_store(host: str, port: int) -> dist.TCPStore:
    """Here and above, no libuv: torch's builds for Windows lack it."""
    return dist.TCPStore(host, port, timeout=JOIN, use_libuv=False)


@contextmanager
def joined(
    store: dist.Store, rank: int, size: int, device: torch.device, one_machine: bool
) -> Iterator[tuple[Ranks, Watch]]:
    """On one machine, the ranks listen on loopback alone, whatever the environment names."""
    _meet(store, rank, size, device)
    if one_machine:
        for name, addresses in psutil.net_if_addrs().items():
            if any(each.address == LOOPBACK for each in addresses):
                os.environ.update(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=name)
    watch = Watch(store, rank, size)
    try:
        yield _connect(store, rank, size, device), watch
    except RankLost as error:
        raise failure(store) or TemporaryError(f"a rank died: {WAY_ON}") from error
    finally:
        watch.stop()


@contextmanager
def reporting(store: dist.Store, rank: int) -> Iterator[None]:
    """Leaves word of a follower's error, for the leader to tell."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, RankLost):
            leave_word(store, rank, error)
        raise


def serve(ranks: Ranks, backend_for: Callable[[Source], Backend]) -> None:
    """Do the leader's jobs, until it ends this process."""
    games: dict[str, tuple[Source, Backend]] = {}
    while True:
        job = ranks.receive(0)
        set_precision(job["precision"])
        if job["game"] not in games:
            game = load_source(job["game"], Hosting(**job["loading"]))
            games[job["game"]] = game, backend_for(game)
        with gradients_in(job["gradient_precision"]):
            WORK[job["kind"]](job, ranks, *games[job["game"]])


def _connect(store: dist.Store, rank: int, size: int, device: torch.device) -> Ranks:
    nccl: Any = None
    try:
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=PATIENCE)
        if device.type == "cuda":
            nccl = dist.new_group(backend="nccl", timeout=PATIENCE)
    except RuntimeError as error:
        raise TemporaryError(
            f"the ranks cannot reach each other ({str(error).splitlines()[0]}): "
            "set GLOO_SOCKET_IFNAME to the network that they share"
        ) from error
    return Ranks(rank, size, nccl)


def _meet(store: dist.Store, rank: int, size: int, device: torch.device) -> None:
    """Gloo would wait for a missing rank for as long as for any message."""
    keys = [f"device/{number}" for number in range(size)]
    try:
        store.set(keys[rank], device.type)
        store.wait(keys, JOIN)
        kinds = sorted({store.get(key).decode() for key in keys})
    except RuntimeError as error:
        cause = f"not all {size} ranks joined within {JOIN.seconds} s: check that each has started"
        raise failure(store) or TemporaryError(cause) from error
    if len(kinds) > 1:
        raise SparringError(f"the ranks are on {' and '.join(kinds)}: set device to one of them")
