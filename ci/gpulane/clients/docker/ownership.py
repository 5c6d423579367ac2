"""Labels each container with the process that owns it, and removes those whose owner is gone."""

import contextlib
import os
import socket
import time
from pathlib import Path
from typing import Any

import docker.errors
import psutil

from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.docker.errors import engine_errors

OWNER_LABEL = "gpulane.owner"

_UNKNOWN_OWNER_GRACE_SECONDS = 600


def owner_labels() -> dict[str, str]:
    return {OWNER_LABEL: f"{_process_space()} {os.getpid()} {_start_time(os.getpid())}"}


def reap(engine: DockerEngine) -> list[str]:
    """Removes what killed runs left behind, and returns the names."""
    with engine_errors("list its containers"):
        containers = engine.api.containers(all=True, filters={"label": OWNER_LABEL})
        removed = []
        for container in filter(_is_abandoned, containers):
            # Another run may be reaping it too.
            with contextlib.suppress(docker.errors.APIError):
                engine.api.remove_container(container["Id"], force=True, v=True)
                removed.append(container["Names"][0].lstrip("/"))
    return removed


def _is_abandoned(container: dict[str, Any]) -> bool:
    space, pid, started = [*container["Labels"][OWNER_LABEL].split(" "), "", ""][:3]
    if space == _process_space() and pid.isdigit() and _start_time(int(pid)) == started:
        return False
    if container["State"] in ("running", "paused"):
        # It stops by itself when its owner dies, so an owner that cannot be seen from here is alive.
        return space == _process_space() and pid.isdigit() and not psutil.pid_exists(int(pid))
    return space == _process_space() or time.time() - container["Created"] > _UNKNOWN_OWNER_GRACE_SECONDS


def _process_space() -> str:
    """Names the boot and the namespace, within which alone a process id has one meaning."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}/{os.getuid()}"
    except OSError:
        return f"{socket.gethostname()}/{os.getuid()}"


def _start_time(pid: int) -> str | None:
    """When a process started, to tell it from a later one with its id. Setting the clock has no effect."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        if not psutil.LINUX:
            return str(process.create_time())
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    except (psutil.Error, OSError):
        return None
