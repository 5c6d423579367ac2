"""Finds the cores and the memory that this process really has: by affinity, control groups and Slurm."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from gpulane.gpus.discovery import read_optional, system_path
from gpulane.util.errors import InputError

MAX_WORKERS = "GPULANE_MAX_WORKERS"
# The limit, the use, and the key in memory.stat of what the kernel can take back: in cgroup v2, and in v1.
MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.high", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def max_workers() -> int | None:
    """Returns the machine owner's limit on `workers = "auto"`."""
    if not (text := os.environ.get(MAX_WORKERS, "").strip()):
        return None
    if not (count := _number(text)):
        raise InputError(f"{MAX_WORKERS} is {text!r}; set it to a number of workers, such as 4")
    return count


def cores() -> float:
    limits: list[float] = [len(os.sched_getaffinity(0))]
    for group in _groups("cpu"):
        quota, _, period = (read_optional(group / "cpu.max") or "").partition(" ")
        allowed = _number(quota or read_optional(group / "cpu.cfs_quota_us"))
        if allowed and (every := _number(period or read_optional(group / "cpu.cfs_period_us"))):
            limits.append(allowed / every)
    return max(1.0, min([*limits, *filter(None, [_slurm_cores()])]))


def free_memory() -> int:
    """Returns how many more bytes can be used now."""
    free = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        for limit_file, use_file, cached in MEMORY_FILES:
            if limit := _number(read_optional(group / limit_file)):
                words = (read_optional(group / "memory.stat") or "").split()
                reclaimable = _number(dict(zip(words[::2], words[1::2], strict=False)).get(cached))
                free.append(limit - _number(read_optional(group / use_file)) + reclaimable)
    return int(min(free))


def slurm_memory() -> int | None:
    """Returns the memory of the Slurm allocation. Not every cluster puts that in a control group."""
    per_core = _number(os.environ.get("SLURM_MEM_PER_CPU")) * _slurm_cores()
    return (_number(os.environ.get("SLURM_MEM_PER_NODE")) or per_core) << 20 or None


def slurm_threads() -> dict[str, str]:
    """Returns the variable that keeps a program to the allocation's cores, where Slurm itself does not."""
    is_unbound = 0 < _slurm_cores() < len(os.sched_getaffinity(0)) and "OMP_NUM_THREADS" not in os.environ
    return {"OMP_NUM_THREADS": str(_slurm_cores())} if is_unbound else {}


def _slurm_cores() -> int:
    return _number(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE"))


def _groups(controller: str) -> Iterator[Path]:
    """Yields this process's control group and those above it. A container sees its own as the topmost."""
    for line in (read_optional(system_path("/proc/self/cgroup")) or "0::/").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, group = system_path(f"/sys/fs/cgroup/{controllers and controller}"), PurePosixPath(name)
            yield from (top / str(path).lstrip("/") for path in (group, *group.parents))


def _number(text: str | None) -> int:
    """Returns 0 for "max", -1 and whatever else sets no limit."""
    return int(text) if text and text.isdecimal() else 0
