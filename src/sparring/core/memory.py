"""How much of the machine's memory this process may still take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

# Of the free memory, for the size that a refusal names: needs are estimates, and room varies.
SUGGESTED_SHARE = 0.75
OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def host_bytes() -> int:
    """Within a container's limit, and less what the process holds. Others' use comes and goes."""
    own = psutil.Process().memory_info()
    held: int = own.rss - getattr(own, "shared", 0)
    return max(0, min([psutil.virtual_memory().total, *_group_limits()]) - held)


def _group_limits() -> Iterator[int]:
    """Of this process's control group on Linux, in either version, and of the groups above it."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            root, file = GROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, file = GROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(name.lstrip("/"))
        for each in (group, *group.parents):
            # A container sees its own group as the root, and a group with no limit says "max".
            with suppress(OSError, ValueError):
                yield int((root / each / file).read_text())
