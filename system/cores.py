"""Counts the cores that this process may use, within any Linux cgroup quota such as `docker run --cpus` sets."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

_QUOTA_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def usable_cores() -> int:
    """How many threads can run all the time. A quota rounds down, because exceeding it throttles the process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, cpu_quota())))


@cache
def cpu_quota(process: str = "/proc/self") -> float:
    """The smallest quota among the process's cgroups, in cores. It is infinite if there is no quota."""
    try:
        return min((_quota_in(folder, names) for folder, names in _group_folders(process)), default=math.inf)
    except (OSError, ValueError):  # not Linux, or a sandbox with an unusual /proc
        return math.inf


def _group_folders(process: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The folder of the process's group and of each above it, with the files that would hold a quota there."""
    groups = {}
    for line in _read(f"{process}/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = group
    for line in _read(f"{process}/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind = filesystem.partition(" ")[0]
        if kind not in groups or (kind == "cgroup" and "cpu" not in filesystem.split()[-1].split(",")):
            continue
        # A container mounts only its own part of the tree. Spaces and backslashes are written in octal.
        top, folder = (field.replace("\\040", " ").replace("\\134", "\\") for field in mount.split(" ")[3:5])
        above, parts = _parts(top), _parts(groups[kind])
        if parts[: len(above)] == above and ".." not in parts:
            for end in range(len(above), len(parts) + 1):
                yield os.path.join(folder, *parts[len(above) : end]), _QUOTA_FILES[kind]


def _parts(group: str) -> list[str]:
    return [part for part in group.split("/") if part]


def _quota_in(folder: str, names: tuple[str, ...]) -> float:
    with suppress(OSError):  # the group has no CPU controller
        quota, period = (word for name in names for word in _read(os.path.join(folder, name)).split())
        if quota not in ("max", "-1"):
            return int(quota) / int(period)
    return math.inf


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())
