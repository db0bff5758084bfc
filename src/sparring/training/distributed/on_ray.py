"""Starts the other ranks as Ray actors, as Ray Train does. This process is rank 0."""

import os
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch.distributed as dist

from sparring.errors import SparringError, TemporaryError
from sparring.training.distributed.config import LOOPBACK, ClusterConfig
from sparring.training.distributed.group import JOIN, host_store
from sparring.training.distributed.watch import abandon

CONNECT_SECONDS = 5

# Takes the store's host and port, a rank, and how many there are.
Follower = Callable[[str, int, int, int], None]


class Worker:
    def __init__(self, variables: dict[str, str]) -> None:
        os.environ.update(variables)

    def gpu(self) -> str:
        return os.environ["CUDA_VISIBLE_DEVICES"]

    def run(self, follower: Follower, *arguments: Any) -> None:
        follower(*arguments)


class RayCluster:
    """Used within `connected`."""

    def __init__(self, ray: Any, stack: ExitStack, config: ClusterConfig, on_gpu: bool) -> None:
        self._ray, self._stack, self._config, self._on_gpu = ray, stack, config, on_gpu
        self.host: str = ray.util.get_node_ip_address()

    def ranks(self, most: int) -> int:
        """`most` is how many the work can be split among."""
        kind = "GPU" if self._on_gpu else "CPU"
        there, asked = int(self._ray.cluster_resources().get(kind, 0)), self._config.workers
        if (asked or 2) > there:
            # A standing cluster may have lost a machine, and get it back.
            raise (TemporaryError if self._config.address else SparringError)(
                f"cluster=ray needs {asked or 2} {kind}s, one for each worker, and has {there}"
            )
        return asked or max(2, min(there, most))

    def reserve_gpu(self) -> int:
        """One of this machine's, for the leader, so that Ray gives it to no other rank."""
        strategies = self._ray.util.scheduling_strategies
        node = self._ray.get_runtime_context().get_node_id()
        holder = self._actor(strategies.NodeAffinitySchedulingStrategy(node, soft=False))
        try:
            name: str = self._ray.get(holder.gpu.remote(), timeout=JOIN.seconds)
        except self._ray.exceptions.RayError as error:
            raise TemporaryError(
                "cluster=ray has no free GPU on this machine, for rank 0"
            ) from error
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return visible.split(",").index(name) if visible else int(name)

    def start(self, size: int, follower: Follower) -> dist.Store:
        store = host_store(self.host)
        for rank in range(1, size):
            self._actor("DEFAULT").run.remote(follower, self.host, store.port, rank, size)
        return store

    def _actor(self, strategy: Any) -> Any:
        options = {"num_cpus": 1, "num_gpus": int(self._on_gpu), "scheduling_strategy": strategy}
        variables = {} if self._config.address else {"HOME": str(Path.home())}
        actor = self._ray.remote(Worker).options(**options).remote(variables)
        self._stack.callback(self._ray.kill, actor)
        return actor


@contextmanager
def connected(config: ClusterConfig, on_gpu: bool) -> Iterator[RayCluster]:
    """Leaving the block ends the actors, and the cluster too if it was started here."""
    with ExitStack() as stack:
        ray = _join(config) if config.address else stack.enter_context(embedded(config.workers))
        stack.callback(ray.shutdown)
        yield RayCluster(ray, stack, config, on_gpu)


@contextmanager
def embedded(workers: int | None) -> Iterator[Any]:
    """A cluster of this machine, on loopback. Gives the module `ray`."""
    with tempfile.TemporaryDirectory(prefix="sparring-") as home, ExitStack() as stack:
        # Without this file, Ray asks the clouds' metadata addresses where it is, whether or not
        # its usage reports are off.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "USERPROFILE": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        with _variables(variables):
            ray = _import_ray(on_loopback=True)
            stack.callback(ray.shutdown)
            _init(
                ray, "local", include_dashboard=False, num_cpus=workers, object_store_memory=1 << 27
            )
        yield ray


def _join(config: ClusterConfig) -> Any:
    way_out = "start one with `ray start --head`, and join this machine to it"
    try:
        socket.create_connection(config.head(), CONNECT_SECONDS).close()
    except OSError as error:
        raise TemporaryError(
            f"cluster.address={config.address} cannot be reached ({error.strerror or error}): "
            + way_out
        ) from error
    ray = _import_ray(on_loopback=config.head()[0] in (LOOPBACK, "localhost"))
    cause = f"cluster.address={config.address} does not answer as a Ray cluster of this machine"
    silence = TemporaryError(f"{cause}: {way_out}")
    timer = threading.Timer(JOIN.seconds, abandon, [silence])  # Ray tries for minutes
    timer.start()
    try:
        _init(ray, str(config.address))
    except (ConnectionError, RuntimeError, ValueError) as error:
        kind = TemporaryError if isinstance(error, ConnectionError) else SparringError
        raise kind(f"cluster.address={config.address}: {str(error).splitlines()[0]}") from error
    finally:
        timer.cancel()
    return ray


def _init(ray: Any, address: str, **options: Any) -> None:
    with _keeping_sigterm():
        ray.init(address, logging_level="ERROR", log_to_driver=False, **options)


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray's own handler would exit before the run has taken its checkpoint."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)


def _import_ray(on_loopback: bool) -> Any:
    """It reads these as it is imported."""
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # or it uploads the working folder
    if on_loopback:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too
    import ray

    return ray


@contextmanager
def _variables(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
