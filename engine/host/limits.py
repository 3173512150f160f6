"""How much memory and how many cores this process may use, within a container's limits too."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def usable_memory() -> int:
    """In bytes."""
    if not hasattr(os, "sysconf"):
        return 1 << 40  # Windows does not overcommit, so the allocation itself fails cleanly.
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max", group / "memory.limit_in_bytes")
    return min(limits)


def usable_cores() -> int:
    """A share of a core counts as a whole one."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for group in _groups("cpu"):
        match _numbers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def _groups(controller: str) -> Iterator[Path]:
    """The process's control group and those above it, of version 1 or 2. Each may set a limit.

    A container may see only its own group, as the root, under the name that it has outside.
    """
    with suppress(OSError, ValueError):
        for line in _MEMBERSHIPS.read_text("utf-8").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, own = _GROUPS / controller if controllers else _GROUPS, Path(name.lstrip("/"))
                yield from (root / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """The positive ones in those files that exist. No limit is written as `max` or -1."""
    words = []
    for file in files:
        with suppress(OSError):
            words += file.read_text("ascii").split()
    return [int(word) for word in words if word.isdecimal() and int(word)]
