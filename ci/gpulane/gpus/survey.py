"""Lists the GPUs that this host has, which of them this job may use, and why not the others."""

import os
import shlex
import time
from dataclasses import dataclass

from gpulane.gpus import amd, blocklist, nvidia, podinfo
from gpulane.gpus.discovery import ToolError, ToolHang
from gpulane.gpus.visibility import NVIDIA, allotted, describe, hides_all, of_architecture, runtime_filters
from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.gpus import BlocklistEntry, Gpu
from gpulane.model.project import Architecture, Vendor
from gpulane.model.root_causes import make_finding


@dataclass(frozen=True)
class GpuInventory:
    present: list[Gpu]
    allotted: list[Gpu]
    limits: list[str]  # what may keep GPUs from this job

    def usable(self, arch: Architecture | None) -> list[Gpu]:
        unfit = self.unfit()
        return [gpu for gpu in of_architecture(self.allotted, arch) if gpu not in unfit]

    def could_serve(self, arch: Architecture | None) -> bool:
        """Whether this job was given such GPUs, sound or not. A lost GPU may be of any kind."""
        lost = [gpu for gpu in self.allotted if gpu.health.faults and not gpu.compiler_target]
        return bool(lost or of_architecture(self.allotted, arch))

    def unfit(self) -> dict[Gpu, str]:
        """The allotted GPUs that are faulty or blocklisted, with a sentence on each."""
        entries, reasons = blocklist.read_entries(), {}
        for gpu in self.allotted:
            if gpu.health.faults:
                reasons[gpu] = f"{gpu.label} is faulty: {'; '.join(gpu.health.faults)}"
            elif gpu.id in entries:
                reasons[gpu] = _explain_entry(gpu, entries[gpu.id])
        return reasons

    def candidates(self, arch: Architecture | None, least: int) -> list[Gpu]:
        """The GPUs that a lease may choose from. Raises FindingError if there are fewer than `least`."""
        # A process can use only one MIG instance.
        gpus = [gpu for gpu in self.usable(arch) if least <= 1 or not gpu.parent]
        if len(gpus) < least:
            raise FindingError(self._shortage(arch, least, len(gpus)))
        return gpus

    def _shortage(self, arch: Architecture | None, least: int, usable: int) -> Finding:
        kind = f"{arch.name} GPU" if arch else "GPU"
        need = f"1 {kind} is needed" if least == 1 else f"{least} {kind}s are needed"
        facts = [*self.unfit().values(), f"this host shows {describe(self.present)}", *self.limits]
        if least > 1 and any(gpu.parent for gpu in self.allotted):
            facts.append("MIG instances serve only work that needs one GPU")
        return make_finding(
            "infra",
            "gpu-unavailable",
            f"{need}, but {usable or 'none'} can be used here: {'; '.join(facts)}",
            evidence=[Evidence("gpus", 0, fact) for fact in facts],
            action="CI owner: send this job to a host with such GPUs, or mend this one.",
            key=f"too few {kind}s",
        )


def discover(vendor: Vendor) -> tuple[list[Gpu], list[str]]:
    """All of one vendor's GPUs, and the device files that cannot be opened."""
    try:
        return amd.discover() if vendor == "amd" else (nvidia.discover(), [])
    except ToolError as error:
        finding = make_finding(
            "infra",
            "gpu-hardware" if isinstance(error, ToolHang) else "gpu-unavailable",
            str(error),
            evidence=[Evidence("gpus", 0, str(error))],
            action="Machine owner: check this host's GPU driver; it may need a reload or a reboot.",
        )
        raise FindingError(finding) from None


def take_inventory(vendor: Vendor | None) -> GpuInventory:
    """Discovers one vendor's GPUs, or with None every vendor's, and which are allotted to this job."""
    env = podinfo.variables() | dict(os.environ)
    render_nodes = podinfo.render_nodes()
    inventory = GpuInventory([], [], [])
    vendors: tuple[Vendor, ...] = ("nvidia", "amd")
    for each in vendors:
        if vendor not in (None, each):
            continue
        hidden = hides_all(each, env)
        gpus, closed = ([], []) if hidden else discover(each)
        ours = allotted(gpus, env, render_nodes)
        inventory.present.extend(gpus)
        inventory.allotted.extend(ours)
        limits = [f"{', '.join(closed)} cannot be opened by this user"] if closed else []
        if hidden or len(ours) < len(gpus):
            names = runtime_filters(each, env) + ([NVIDIA] if each == "nvidia" and NVIDIA in env else [])
            limits += [f"{name} is {env[name]!r}" for name in names]
            if each == "amd" and render_nodes:
                limits.append(f"{podinfo.RENDER_DEVICES} allows {', '.join(sorted(render_nodes))}")
        inventory.limits.extend(limit for limit in limits if limit not in inventory.limits)
    return inventory


def usable_gpus(arch: Architecture | None) -> list[Gpu]:
    """This host's sound GPUs of that architecture, inside what the CI engine allotted.

    Raises FindingError if the vendor's tool is broken or hangs. So it does without an architecture when every
    GPU is unfit: taken for a machine with none, this one would skip its GPU tests and pass.
    """
    inventory = take_inventory(arch.vendor if arch else None)
    return inventory.candidates(arch, least=1 if arch is None and inventory.allotted else 0)


def _explain_entry(gpu: Gpu, entry: BlocklistEntry) -> str:
    minutes = max(1, round((entry.until - time.time()) / 60))
    clear = shlex.join(["rm", str(blocklist.entry_path(gpu.id))])
    return f"{gpu.label} is set aside for {minutes} more min ({entry.reason}); to use it now: {clear}"
