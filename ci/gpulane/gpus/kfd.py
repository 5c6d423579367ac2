"""Finds AMD GPUs in the kernel's KFD topology, which is what the ROCm runtime itself reads."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpulane.gpus.discovery import read_optional, system_path
from gpulane.model.gpus import Gpu, Health

KFD = "/sys/class/kfd/kfd"


def is_present() -> bool:
    return system_path(f"{KFD}/topology/nodes").is_dir()


def read_topology() -> tuple[list[Gpu], list[str]]:
    """The GPUs that can be opened, in the runtime's order, and the device files that cannot be."""
    nodes = [node for node in system_path(f"{KFD}/topology/nodes").iterdir() if node.name.isdecimal()]
    gpus: list[Gpu] = []
    closed = []
    for node in sorted(nodes, key=lambda node: int(node.name)):
        # A container may not read the properties of GPUs that it was not given.
        properties = _properties(node / "properties")
        if not properties.get("simd_count") or "drm_render_minor" not in properties:
            continue
        render_node = f"/dev/dri/renderD{properties['drm_render_minor']}"
        denied = [device for device in ("/dev/kfd", render_node) if not _can_open(device)]
        closed += denied
        if not denied:
            gpus.append(_gpu(node, properties, index=len(gpus), render_node=render_node))
    return _without_shared_uuids(gpus), list(dict.fromkeys(closed))


def memory_by_process(render_minor: int) -> list[Path]:
    """The files that say how much of a GPU's memory each process holds. Each is in a folder named by pid."""
    for node in system_path(f"{KFD}/topology/nodes").glob("*"):
        if _properties(node / "properties").get("drm_render_minor") == render_minor:
            with suppress(OSError):  # a process ended meanwhile
                return list(system_path(f"{KFD}/proc").glob(f"[0-9]*/vram_{read_optional(node / 'gpu_id')}"))
    return []


def target_name(version: int) -> str:
    """The compiler target for a KFD version number: 90010 is gfx90a."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else ""


def _gpu(node: Path, properties: dict[str, int], *, index: int, render_node: str) -> Gpu:
    location = properties.get("location_id", 0)
    # The partitions of one GPU share its unique id, and differ in the PCI function.
    partition = location & 7
    pci = f"{properties.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{partition}"
    uuid = f"GPU-{properties['unique_id']:016x}" if properties.get("unique_id") else None
    stable_id = f"{uuid}.{partition}" if uuid and partition else uuid or f"PCI-{pci}"
    device = system_path(f"/sys/class/drm/{Path(render_node).name}/device")
    banks = [_properties(path).get("size_in_bytes", 0) for path in node.glob("mem_banks/*/properties")]
    return Gpu(
        id=stable_id,
        vendor="amd",
        compiler_target=target_name(properties.get("gfx_target_version", 0)),
        name=read_optional(device / "product_name") or "",
        index=index,
        uuid=uuid,
        pci=pci,
        render_node=render_node,
        memory=sum(banks) or _number(device / "mem_info_vram_total"),
        driver=read_optional(system_path("/sys/module/amdgpu/version")),
        firmware=properties.get("fw_version"),
        health=_health(node, device),
    )


def _health(node: Path, device: Path) -> Health:
    counts = _uncorrected_errors(device)
    # Each line is "page : size : flag", where P is pending and F could not be reserved.
    pages = (read_optional(device / "ras/gpu_vram_bad_pages") or "").splitlines()
    unretired = [page for page in pages if page.rstrip().endswith(("P", "F"))]
    return Health(
        concerns=(f"bad memory pages are not yet retired: {len(unretired)}",) if unretired else (),
        ecc_enabled=True if "umc" in counts else None,
        uncorrected_errors=sum(counts.values()) if counts else None,
        memory_used=_number(device / "mem_info_vram_used"),
        processes=_processes(read_optional(node / "gpu_id")),
    )


def _uncorrected_errors(device: Path) -> dict[str, int]:
    """The count of each hardware block. From MI300 on, the files are named after amdgpu's ACA interface."""
    counts: dict[str, int] = {}
    for path in (*device.glob("ras/*_err_count"), *device.glob("ras/aca_*")):
        if count := re.search(r"\bue: (\d+)", read_optional(path) or ""):
            block = path.name.removeprefix("aca_").removesuffix("_err_count")
            counts[block] = max(counts.get(block, 0), int(count[1]))
    return counts


def _processes(gpu_id: str | None) -> tuple[str, ...]:
    if not gpu_id or not gpu_id.isdecimal():
        return ()
    usage = sorted(system_path(f"{KFD}/proc").glob(f"*/vram_{gpu_id}"))
    return tuple(f"pid {path.parent.name}" for path in usage if _number(path))


def _without_shared_uuids(gpus: list[Gpu]) -> list[Gpu]:
    """Drops each UUID that names several devices, which the runtime rejects, and makes ids unique."""
    uuids, ids = Counter(gpu.uuid for gpu in gpus), Counter(gpu.id for gpu in gpus)
    return [
        replace(
            gpu,
            uuid=gpu.uuid if uuids[gpu.uuid] == 1 else None,
            id=gpu.id if ids[gpu.id] == 1 else f"{gpu.id}-{Path(gpu.render_node or '').name}",
        )
        for gpu in gpus
    ]


def _can_open(device: str) -> bool:
    return os.access(system_path(device), os.R_OK | os.W_OK)


def _properties(path: Path) -> dict[str, int]:
    pairs = re.findall(r"^(\w+) (\d+)\s*$", read_optional(path) or "", re.MULTILINE)
    return {name: int(value) for name, value in pairs}


def _number(path: Path) -> int | None:
    text = read_optional(path) or ""
    return int(text) if text.isdecimal() else None
