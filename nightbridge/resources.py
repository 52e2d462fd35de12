"""The cores and memory that this process may use. Docker and Slurm limit both by cgroup, which psutil does not see."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    counts = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for folder in _cgroups("cpu"):
        quota = _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:  # microseconds allowed, in a period of so many
            counts.append(max(1, round(quota[0] / quota[1])))
    return min(counts)


def total_memory() -> int:
    limits = [psutil.virtual_memory().total]
    for folder in _cgroups("memory"):
        limits += _numbers(folder, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def free_memory() -> int:
    """Bytes that new processes could take. A cgroup's own count of its use is no guide: it includes cached files."""
    return min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in version 2 and version 1. Each may set a limit."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = CGROUPS / controller if controllers else CGROUPS, Path(name.lstrip("/"))
            yield from (root / each for each in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in those of the files that exist. No limit is spelled `max` or -1, and gives none."""
    texts = [(folder / name).read_text() for name in names if os.access(folder / name, os.R_OK)]
    return [int(word) for text in texts for word in text.split() if word.isdecimal()]
