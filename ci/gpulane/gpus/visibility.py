"""Reads the variables that say which GPUs a job may use, and sets them to show a process just those."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from gpulane.gpus import kfd
from gpulane.model.gpus import Gpu
from gpulane.model.project import Architecture, Vendor

CUDA, HIP, ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
NVIDIA = "NVIDIA_VISIBLE_DEVICES"

# With older firmware, RCCL demands HSA_NO_SCRATCH_RECLAIM=1, and some releases abort without it.
_SCRATCH_RECLAIM_FIRMWARE = {"gfx942": 177, "gfx950": 24}


def runtime_filters(vendor: Vendor, env: Mapping[str, str]) -> list[str]:
    """The variables that the vendor's runtime obeys, in order. Each indexes what the one before left."""
    names = [ROCR, HIP if HIP in env else CUDA] if vendor == "amd" else [CUDA]
    if vendor == "amd" and "SLURM_JOB_ID" in env and env.get(ROCR) == env.get(names[-1]):
        names = [ROCR]  # Slurm puts the same numbers in every vendor's variable
    return [name for name in names if name in env]


def hides_all(vendor: Vendor, env: Mapping[str, str]) -> bool:
    """Whether the variables plainly hide every GPU, so that the driver need not be asked."""
    return any(env[name].strip() in ("", "-1", "NoDevFiles") for name in runtime_filters(vendor, env))


def allotted(gpus: Sequence[Gpu], env: Mapping[str, str], render_nodes: Collection[str] | None) -> list[Gpu]:
    """Those of one vendor's GPUs that the CI engine left to this job."""
    if not gpus:
        return []
    vendor, left = gpus[0].vendor, list(gpus)
    for name in runtime_filters(vendor, env):
        left = _select(left, env[name])
    if not runtime_filters(vendor, env):
        left = _granted_by_slurm(left, env.get("SLURM_STEP_GPUS") or env.get("SLURM_JOB_GPUS"))
    if vendor == "amd":
        return [gpu for gpu in left if render_nodes is None or gpu.render_node in render_nodes]
    granted = _granted_to_container(gpus, env.get(NVIDIA, ""))
    return [gpu for gpu in left if gpu in granted]


def _select(gpus: Sequence[Gpu], value: str) -> list[Gpu]:
    """The GPUs that a variable's value names. Like the runtimes, stops at the first entry that names none."""
    selected: dict[str, Gpu] = {}
    for entry in value.split(","):
        named = _named(gpus, entry.strip())
        if not named:
            break
        selected |= {gpu.id: gpu for gpu in named}
    return list(selected.values())


def _named(gpus: Sequence[Gpu], entry: str) -> list[Gpu]:
    """The GPUs that an index, or the start of one UUID, names. A GPU in MIG mode stands for its instances."""
    wholes = list(dict.fromkeys(gpu.parent or gpu.id for gpu in gpus))
    if re.fullmatch(r"[0-9]{1,6}", entry):
        ids = set(wholes[int(entry) : int(entry) + 1])
    elif re.fullmatch(r"(GPU|MIG)-.+", entry, re.IGNORECASE):
        uuids = {gpu.uuid: gpu.id for gpu in gpus} | {gpu.parent: gpu.parent for gpu in gpus if gpu.parent}
        ids = {name for uuid, name in uuids.items() if uuid and uuid.lower().startswith(entry.lower())}
    else:
        return []
    return [gpu for gpu in gpus if gpu.id in ids or gpu.parent in ids] if len(ids) == 1 else []


def _granted_by_slurm(gpus: list[Gpu], value: str | None) -> list[Gpu]:
    """Applies Slurm's own list, where a site sets no vendor's variable, and no control group has done so."""
    return _select(gpus, value) if value and len(value.split(",")) < len(gpus) else gpus


def _granted_to_container(gpus: Sequence[Gpu], value: str) -> Sequence[Gpu]:
    """Applies NVIDIA_VISIBLE_DEVICES, unless the container runtime has applied it already.

    More GPUs show than it lists only where the runtime has not: on a bare host, or in a privileged container.
    """
    named = [_named(gpus, entry.strip()) for entry in value.split(",")]
    if len(named) >= len(gpus) or not all(named):
        return gpus
    return [gpu for group in named for gpu in group]


def matches(gpu: Gpu, arch: Architecture) -> bool:
    return gpu.vendor == arch.vendor and gpu.compiler_target == base_target(arch.compiler_target or arch.name)


def base_target(target: str) -> str:
    """Strips a compiler target's features: gfx942:xnack+ is gfx942, and 9.0a+PTX is 9.0."""
    capability = re.match(r"\d+\.\d+", target)
    return capability[0] if capability else target.partition(":")[0]


def of_architecture(gpus: Sequence[Gpu], arch: Architecture | None) -> list[Gpu]:
    """The GPUs of `arch`. Without one, the kind with the most memory: an integrated GPU is not for tests."""
    if arch:
        return [gpu for gpu in gpus if matches(gpu, arch)]
    best = max(gpus, key=lambda gpu: gpu.memory or 0, default=None)
    return [
        gpu
        for gpu in gpus
        if best and (gpu.vendor, gpu.compiler_target) == (best.vendor, best.compiler_target)
    ]


def visibility(chosen: Sequence[Gpu], leased: Sequence[Gpu], *, in_container: bool) -> dict[str, str | None]:
    """The variables to set (None: unset) so that a process sees exactly `chosen`, in that order.

    Indices are preferred to UUIDs, since much test code reads these variables as integers.
    """
    variables: dict[str, str | None] = dict.fromkeys((CUDA, HIP, ROCR, "GPU_DEVICE_ORDINAL"))
    if not chosen:
        # HIP takes an empty value for no filter, and torch counts an empty ROCR list as one device.
        # Where there are AMD GPUs, Ray refuses two values that differ.
        return variables | {CUDA: "-1" if kfd.is_present() else "", HIP: "-1"}
    if any(gpu.by_uuid for gpu in chosen):
        names = [gpu.uuid or gpu.id for gpu in chosen]
    elif in_container:
        inside = [gpu.id for gpu in sorted(leased, key=lambda gpu: gpu.index)]
        names = [str(inside.index(gpu.id)) for gpu in chosen]
    else:
        names = [str(gpu.index) for gpu in chosen]
    if chosen[0].vendor == "amd":
        return variables | _amd_selection(names, in_container=in_container) | _firmware_settings(chosen)
    return variables | {CUDA: ",".join(names), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def _amd_selection(names: Sequence[str], *, in_container: bool) -> dict[str, str]:
    """Selects AMD GPUs. HIP's variable is always set, since Ray refuses ROCR's alone.

    HIP's alone also keeps amdsmi's numbers right. But scripts often overwrite it, so on a shared host, where
    no container confines them to the lease, ROCR's does.
    """
    if in_container:
        return {HIP: ",".join(names)}
    return {ROCR: ",".join(names), HIP: ",".join(map(str, range(len(names))))}


def _firmware_settings(gpus: Sequence[Gpu]) -> dict[str, str]:
    old = any(
        gpu.firmware and gpu.firmware < _SCRATCH_RECLAIM_FIRMWARE.get(gpu.compiler_target, 0) for gpu in gpus
    )
    return {"HSA_NO_SCRATCH_RECLAIM": "1"} if old else {}


def describe(gpus: Sequence[Gpu]) -> str:
    """Counts the GPUs by kind, such as "8 x AMD Instinct MI300X (gfx942)"."""
    kinds = Counter(
        f"{gpu.name or gpu.vendor.upper() + ' GPU'} ({gpu.compiler_target or 'architecture unknown'})"
        for gpu in gpus
    )
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items()) or "no GPU"
