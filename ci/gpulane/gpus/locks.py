"""Keeps file locks in a folder that all of the host's users share. They are freed when a process dies."""

import fcntl
import os
import socket
import stat
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from gpulane.util.allocation import this_node

LARGEST_CONTENT = 1 << 16

# A flock outlives its owner in any child that shares the descriptor, so forked children close these.
_open_descriptors: set[int] = set()


def _close_inherited() -> None:
    while _open_descriptors:
        os.close(_open_descriptors.pop())


os.register_at_fork(after_in_child=_close_inherited)


def lock_folder() -> Path:
    """The folder of locks. Each of Slurm's nodes has its own, since all inherit one GPULANE_LOCK_DIR."""
    folder, node = _lock_folder_of_host(), this_node()
    is_this_host = node == socket.gethostname().partition(".")[0] and "GPULANE_LOCK_DIR" not in os.environ
    return Path(f"{folder}-{node}") if node and not is_this_host else folder


def _lock_folder_of_host() -> Path:
    """Its default depends on the host alone, so that all users agree on it."""
    if configured := os.environ.get("GPULANE_LOCK_DIR"):
        return Path(configured).absolute()
    with suppress(OSError):
        if os.stat("/run/lock").st_mode & stat.S_IWOTH and not os.statvfs("/run/lock").f_flag & os.ST_RDONLY:
            return Path("/run/lock/gpulane")
    return Path("/tmp/gpulane-locks")


def make_lock_folder() -> Path:
    """Creates the lock folder. It is not sticky, so that any user can clear what a killed job left."""
    folder = lock_folder()
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)
    return folder


def file_name(gpu_id: str, suffix: str) -> str:
    return quote(gpu_id, safe=":") + suffix


# Another user may have made the folder or file an instant ago, and not yet opened it up.
@retry(
    retry=retry_if_exception_type((PermissionError, FileNotFoundError)),
    stop=stop_after_attempt(4),
    wait=wait_fixed(0.05),
    reraise=True,
)
def _open_shared(path: Path) -> int:
    flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return os.open(path, flags)
    os.fchmod(descriptor, 0o666)
    return descriptor


class LockFile:
    """A file that one process can lock, and whose content anyone can read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._owner = os.getpid()
        self._descriptor: int | None = _open_shared(path)
        _open_descriptors.add(self._descriptor)

    def __enter__(self) -> "LockFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        if self._descriptor is None:
            raise ValueError(f"{self.path} is closed")
        return self._descriptor

    def try_lock(self) -> bool:
        try:
            fcntl.flock(self, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def read(self) -> bytes:
        return os.pread(self.fileno(), LARGEST_CONTENT, 0)

    def write(self, content: bytes) -> None:
        os.ftruncate(self.fileno(), 0)
        os.pwrite(self.fileno(), content, 0)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None and os.getpid() == self._owner:
            _open_descriptors.discard(descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)
