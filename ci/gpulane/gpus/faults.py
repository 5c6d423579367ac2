"""Tells a faulty GPU from a failing test, and keeps it from later jobs."""

import time
from collections.abc import Sequence

from gpulane.gpus import blocklist
from gpulane.gpus.survey import discover
from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.gpus import BlocklistEntry, Gpu
from gpulane.model.root_causes import make_finding
from gpulane.util.console import say

BLOCK_SECONDS = 3600.0


def find_fault(gpu: Gpu) -> Finding | None:
    """Asks the driver whether the GPU is faulty now. Memory errors from before its discovery do not count."""
    try:
        present, _ = discover(gpu.vendor)
    except FindingError as error:
        return error.finding
    return fault_since(gpu, present)


def fault_since(before: Gpu, present: list[Gpu]) -> Finding | None:
    now = find_again(before, present)
    faults = list(now.health.faults) if now else ["the driver no longer lists it"]
    if now and before.health.uncorrected_errors is not None:
        new_errors = (now.health.uncorrected_errors or 0) - before.health.uncorrected_errors
        if new_errors > 0:
            faults.append(f"new uncorrected ECC errors: {new_errors}")
    return fault_finding(before, faults) if faults else None


def fault_finding(gpu: Gpu, faults: Sequence[str]) -> Finding:
    return make_finding(
        "infra",
        "gpu-hardware",
        f"{gpu.label} is faulty: {'; '.join(faults)}",
        evidence=[Evidence("gpus", 0, fault) for fault in faults],
        action="Machine owner: reset this GPU or reboot its host, and have it replaced if the fault returns.",
        key=f"faulty {gpu.id}",
    )


def find_again(before: Gpu, present: list[Gpu]) -> Gpu | None:
    """Finds the same GPU in a newer listing. A lost GPU is known only by its PCI address."""
    same = [gpu for gpu in present if gpu.id == before.id]
    lost = [gpu for gpu in present if gpu.pci == before.pci and gpu.health.faults]
    return next(iter(same + lost), None)


def set_aside(gpu: Gpu, reason: str) -> None:
    """Keeps the GPU from every job on this host for an hour. A failure to record that is only a warning."""
    line = " ".join(reason.split())[:300].encode(errors="replace").decode()
    try:
        blocklist.write_entry(BlocklistEntry(gpu=gpu.id, reason=line, until=time.time() + BLOCK_SECONDS))
    except OSError as error:
        say(f"{gpu.label} could not be set aside: {error}")
