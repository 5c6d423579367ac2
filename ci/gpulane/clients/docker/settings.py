"""Turns a container's mounts, limits and GPUs into the engine's settings."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpulane.clients.docker.engine import EngineInfo
from gpulane.model.gpus import Gpu
from gpulane.model.images import ContainerOptions, Mount
from gpulane.util.retry import ServiceError

_KFD = "/dev/kfd"
_CDI_KIND = "nvidia.com/gpu"
_FIRST_PODMAN_WITH_GPUS = (5, 4)


@dataclass(frozen=True, kw_only=True)
class ContainerRequest:
    image: str  # present on this machine
    purpose: str  # goes into the container's name
    options: ContainerOptions = field(default_factory=ContainerOptions)
    root: Path | None = None  # mounted at its own path, and where commands start
    mounts: Sequence[Mount] = ()  # besides the root and the options' own
    gpus: Sequence[Gpu] = ()


def host_config(request: ContainerRequest, engine: EngineInfo) -> dict[str, Any]:
    options = request.options
    amd_devices = _amd_devices(request.gpus)
    config: dict[str, Any] = {
        "Init": True,
        "AutoRemove": True,  # for when gpulane is killed
        "Mounts": _mounts(request),
        "Tmpfs": {path: f"exec,mode=1777,size={size}" for path, size in options.tmpfs.items()},
        "Devices": [_device(device) for device in (*amd_devices, *options.devices)],
        "DeviceRequests": _nvidia_requests(request, engine),
        "GroupAdd": _device_groups(amd_devices, engine),
        "Ulimits": [
            {"Name": name, "Soft": soft, "Hard": hard} for name, (soft, hard) in options.ulimits.items()
        ],
        "CapAdd": list(options.cap_add),
        "SecurityOpt": list(options.security_opt),
    }
    if amd_devices and engine.podman and engine.rootless:
        # What Podman's command line makes of `--group-add keep-groups`, which its API does not know.
        config["Annotations"] = {"run.oci.keep_original_groups": "1"}
    if options.network:
        config["NetworkMode"] = options.network
    if options.ipc:
        config["IpcMode"] = options.ipc
    if options.ipc != "host":
        config["ShmSize"] = options.shm_size
    if options.memory:
        # Equal limits forbid swap, so running out is a prompt kill and not a crawl.
        config["Memory"] = config["MemorySwap"] = options.memory
    return config


def gpu_variables(request: ContainerRequest, engine: EngineInfo) -> dict[str, str]:
    """Limits NVIDIA's runtime to the leased GPUs. Where it is the default, NVIDIA's images would get all."""
    ids = () if _uses_cdi(request, engine) else _nvidia_ids(request.gpus)
    return {"NVIDIA_VISIBLE_DEVICES": ",".join(ids) or "void"}


def _mounts(request: ContainerRequest) -> list[dict[str, Any]]:
    root = request.root
    own = [Mount(source=str(root), target=str(root))] if root else []
    by_target = {mount.target: mount for mount in (*request.options.mounts, *own, *request.mounts)}
    return [
        {
            "Type": "bind",
            "Source": os.path.normpath(Path(root or ".").absolute() / os.path.expanduser(mount.source)),
            "Target": mount.target,
            "ReadOnly": mount.read_only,
        }
        for mount in by_target.values()
    ]


def _amd_devices(gpus: Sequence[Gpu]) -> list[str]:
    nodes = [gpu.render_node for gpu in gpus if gpu.vendor == "amd" and gpu.render_node]
    return [_KFD, *nodes] if nodes else []


def _device(text: str) -> dict[str, str]:
    source, target, permissions = [*text.split(":"), "", ""][:3]
    return {
        "PathOnHost": source,
        "PathInContainer": target or source,
        "CgroupPermissions": permissions or "rwm",
    }


def _device_groups(devices: Sequence[str], engine: EngineInfo) -> list[str]:
    """The devices' groups, by number, since "render" and "video" are other groups in the image, or none."""
    if engine.rootless:  # the host's groups have no numbers in its containers
        if not engine.podman:
            _check_open_without_groups(devices)
        return []
    groups = {os.stat(device).st_gid for device in devices if os.path.exists(device)}
    return [str(group) for group in sorted(groups - {0})]


def _check_open_without_groups(devices: Sequence[str]) -> None:
    for device in filter(os.path.exists, devices):
        status = os.stat(device)
        shift = 6 if status.st_uid == os.getuid() else 3 if status.st_gid == os.getgid() else 0
        if status.st_mode >> shift & 0o6 != 0o6 and "system.posix_acl_access" not in os.listxattr(device):
            raise ServiceError(
                "gpu-unavailable",
                f"only its group may open {device}, and rootless Docker drops the user's groups",
                action="Machine owner: give the user access with setfacl, or use Podman or Docker as root.",
                lasting=True,
            )


def _nvidia_ids(gpus: Sequence[Gpu]) -> list[str]:
    return [gpu.uuid or str(gpu.index) for gpu in gpus if gpu.vendor == "nvidia"]


def _uses_cdi(request: ContainerRequest, engine: EngineInfo) -> bool:
    if request.options.cdi is not None:
        return request.options.cdi
    # Podman ignores any other kind of request, silently.
    offered = all(f"{_CDI_KIND}={gpu}" in engine.cdi_devices for gpu in _nvidia_ids(request.gpus))
    return engine.podman or offered


def _nvidia_requests(request: ContainerRequest, engine: EngineInfo) -> list[dict[str, Any]]:
    ids = _nvidia_ids(request.gpus)
    if not ids:
        return []
    if engine.podman and tuple(map(int, re.findall(r"[0-9]+", engine.version)[:2])) < _FIRST_PODMAN_WITH_GPUS:
        raise ServiceError(
            "gpu-unavailable",
            f"Podman {engine.version} ignores requests for NVIDIA GPUs that come through its API",
            action="Machine owner: upgrade to Podman 5.4 or newer, or use Docker.",
            lasting=True,
        )
    if _uses_cdi(request, engine):
        return [{"Driver": "cdi", "DeviceIDs": [f"{_CDI_KIND}={gpu}" for gpu in ids]}]
    return [{"Driver": "", "DeviceIDs": ids, "Capabilities": [["gpu"]]}]
