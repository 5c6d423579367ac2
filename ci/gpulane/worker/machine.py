"""Measures the machine around one process, in its own container. model/machine.py is the other side."""

import contextlib
import functools
import ipaddress
import os
import re
import socket
from pathlib import Path
from typing import NamedTuple

from .folders import ROOT
from .frames import Event

SHM = "/dev/shm"
SHM_SECONDS = 0.02  # between looks at a small /dev/shm, which empties when the process that filled it dies
LOW_BYTES, LOW_INODES, LOW_SHARE = 2 << 30, 100, 0.1
# Asking a network file system can hang, so of those only the ones that the tests use anyway are measured.
LOCAL_TYPES = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay", "vfat"}
USED_FOLDERS = ("TMPDIR", "HOME", "HF_HOME", "XDG_CACHE_HOME", "TORCH_HOME")


class Space(NamedTuple):
    size: int
    short: bool


def space_at(path: str) -> Space | None:
    try:
        disk = os.statvfs(path)
    except OSError:
        return None
    if not disk.f_blocks or disk.f_flag & os.ST_RDONLY:
        return None
    size = disk.f_blocks * disk.f_frsize
    no_bytes = disk.f_bavail * disk.f_frsize < min(LOW_BYTES, size * LOW_SHARE)
    return Space(size, no_bytes or disk.f_favail < min(LOW_INODES, disk.f_files * LOW_SHARE))


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _mount_points(folders: list[str]) -> list[str]:
    """Lists the file systems that hold `folders`, and the other local ones that this user may write to."""
    types = {}
    for line in _read("/proc/self/mounts").splitlines():
        _, path, kind, *_ = line.split(" ")
        types[re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)] = kind
    points = [
        path
        for path, kind in types.items()
        if kind in LOCAL_TYPES
        and not path.startswith(("/proc/", "/sys/"))
        and os.path.isdir(path)
        and os.access(path, os.W_OK)
    ]
    for folder in map(Path, map(os.path.realpath, folders)):
        points += [str(path) for path in (folder, *folder.parents) if str(path) in types][:1]
    return list(dict.fromkeys(points))


class Disks:
    """Follows which disks are short, and which of them this worker's processes have filled."""

    def __init__(self) -> None:
        self._before: dict[str, Space] = {}
        self._filled: set[str] = set()

    def begin(self, log: str) -> None:
        """Measures before a process starts."""
        folders = [".", "/tmp", log, *filter(None, map(os.environ.get, USED_FOLDERS))]
        self._before = {path: space for path in _mount_points(folders) if (space := space_at(path))}
        self._filled = {path for path in self._filled & self._before.keys() if self._before[path].short}

    @property
    def small_shm(self) -> bool:
        return SHM in self._before and self._before[SHM].size <= LOW_BYTES

    def look(self, *paths: str) -> None:
        """Notes which of these disks, or of all, have become short."""
        for path in paths or self._before:
            if not self._before[path].short and (space := space_at(path)) and space.short:
                self._filled.add(path)

    def short(self) -> list[Event]:
        self.look()
        return [
            {"path": path, "short_before": path not in self._filled}
            for path, before in self._before.items()
            if before.short or path in self._filled
        ]


def measure(disks: Disks) -> Event:
    return {
        "short_disks": disks.short(),
        "small_shm": disks.small_shm,
        "addresses": _own_addresses(),
        "packages": project_packages(ROOT),
    }


@functools.cache
def _own_addresses() -> list[str]:
    """Lists this machine's addresses and names, without asking a name server."""
    own = {socket.gethostname(), "127.0.0.1", "::1"}
    own.update(re.findall(r"(\S+)\n\s+/32 host LOCAL", _read("/proc/net/fib_trie")))
    for line in _read("/proc/net/if_inet6").splitlines():
        with contextlib.suppress(ValueError):
            own.add(str(ipaddress.IPv6Address(int(line[:32], 16))))
    for line in _read("/etc/hosts").splitlines():
        address, *names = line.partition("#")[0].split() or [""]
        if address in own or address.startswith("127."):
            own.update(names)
    return sorted(name.lower() for name in own)


@functools.cache
def project_packages(root: str) -> list[str]:
    found = (Path(root).glob(f"{folder}*/__init__.py") for folder in ("", "src/", "python/"))
    return sorted({path.parent.name for paths in found for path in paths})
