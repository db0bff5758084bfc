"""The cluster's settings."""

import re
from dataclasses import dataclass

from sparring.errors import Choice, SparringError, check_choice, check_range

LOCAL, RAY = "local", "ray"
LOOPBACK = "127.0.0.1"
MAX_RANKS = 1024


@dataclass
class ClusterConfig:
    engine: Choice
    address: str | None  # of a Ray cluster's head; None starts one on this machine
    workers: int | None  # ranks, the leader among them; on Ray, None is every GPU or core

    def check(self) -> None:
        check_choice("cluster", self.engine, (LOCAL, RAY))
        if self.workers is not None:
            check_range("cluster.workers", self.workers, 2, MAX_RANKS)
        if self.engine == LOCAL and self.address:
            raise SparringError("cluster.address needs cluster=ray")
        if self.address:
            self.head()

    def head(self) -> tuple[str, int]:
        found = re.fullmatch(r"([\w.-]+):(\d{1,5})", self.address or "", re.ASCII)
        if not found or not 0 < int(found[2]) < 65536:
            raise SparringError(
                f"cluster.address={self.address} is not HOST:PORT, as `ray start --head` prints it"
            )
        return found[1], int(found[2])
