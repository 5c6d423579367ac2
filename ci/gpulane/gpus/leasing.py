"""Waits for a job's GPUs, and holds them while it runs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from gpulane.gpus.leases import LeaseRequest
from gpulane.gpus.locks import lock_folder
from gpulane.gpus.survey import GpuInventory, take_inventory
from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.gpus import Gpu
from gpulane.model.phrases import plural
from gpulane.model.project import Architecture
from gpulane.model.root_causes import make_finding
from gpulane.util.console import say
from gpulane.util.escape import one_line

POLL = 0.1
REMINDER = 60.0  # CI engines end a step that stays silent


@contextmanager
def lease(arch: Architecture | None, *, least: int, most: int, wait: float) -> Iterator[list[Gpu]]:
    """Leases at least `least` GPUs, and up to `most` if they are free. A cpu target gets none.

    Raises FindingError at once if this host cannot serve the request, or after `wait` seconds.
    """
    most = max(least, most)
    if most < 1 or (arch and arch.vendor == "cpu"):
        yield []
        return
    inventory = take_inventory(arch.vendor if arch else None)
    with lease_among(inventory, arch, least=least, most=most, wait=wait) as gpus:
        yield gpus


@contextmanager
def lease_among(
    inventory: GpuInventory, arch: Architecture | None, *, least: int, most: int, wait: float
) -> Iterator[list[Gpu]]:
    if not inventory.candidates(arch, least):
        yield []
        return
    with ExitStack() as held:
        try:
            request = held.enter_context(closing(LeaseRequest(least=least, most=most)))
            gpus = _wait_for(request, inventory, arch, least=least, wait=wait)
        except OSError as error:
            raise FindingError(_lock_folder_finding(error)) from None
        yield gpus


def _wait_for(
    request: LeaseRequest, inventory: GpuInventory, arch: Architecture | None, *, least: int, wait: float
) -> list[Gpu]:
    started = time.monotonic()
    next_reminder = 0.0
    while True:
        # Asked each time, since another job may blocklist a GPU meanwhile.
        candidates = inventory.candidates(arch, least)
        taken = request.try_take([gpu.id for gpu in _idle_first(candidates)])
        if taken or not least:
            return [gpu for gpu in candidates if gpu.id in taken]
        waited = time.monotonic() - started
        need = f"{least} of this host's {plural(len(candidates), 'GPU')}"
        obstacles = one_line("; ".join(dict.fromkeys(request.obstacles)), 1000)
        if waited >= wait:
            raise FindingError(_gave_up(need, obstacles, wait))
        if waited >= next_reminder:
            say(f"waiting for {need}, behind {obstacles}")
            next_reminder = waited + REMINDER
        time.sleep(POLL)


def _idle_first(gpus: list[Gpu]) -> list[Gpu]:
    """Sorts idle GPUs first, since programs that take no lease may be using some."""
    return sorted(gpus, key=lambda gpu: gpu.crowded)


def _gave_up(need: str, obstacles: str, wait: float) -> Finding:
    return make_finding(
        "infra",
        "gpu-unavailable",
        f"waited {wait:g} s in vain for {need}, behind {obstacles}",
        evidence=[Evidence("gpus", 0, obstacles)],
        action="Retry. If it recurs, CI owner: let this host run fewer jobs at once.",
        retryable=True,
        key="GPUs busy",
    )


def _lock_folder_finding(error: OSError) -> Finding:
    return make_finding(
        "infra",
        "workspace",
        f"GPU locks cannot be kept in {lock_folder()}: {error.strerror}",
        evidence=[Evidence("gpus", 0, str(error))],
        action="Machine owner: let every user write to that folder, or set GPULANE_LOCK_DIR for all jobs.",
        retryable=False,
        key="lock folder",
    )
