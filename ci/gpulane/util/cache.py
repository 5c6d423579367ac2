"""Keeps what is slow to compute between runs. A missing, damaged or read-only cache costs only time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from gpulane.util.files import write_bytes

_KEPT = 8


def cache_folder() -> Path:
    if chosen := os.environ.get("GPULANE_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gpulane"


class FileCache:
    """Stores the last few values that were put under one name, as files."""

    def __init__(self, name: str, kept: int = _KEPT) -> None:
        self._name, self._kept = name, kept

    def get(self, key: bytes) -> bytes | None:
        with suppress(OSError, RuntimeError):  # the latter: the user has no home
            path = self._path(key)
            if path.is_file():
                with path.open("rb") as file:
                    # What another user left in a shared folder is not to be trusted.
                    if os.fstat(file.fileno()).st_uid == os.geteuid():
                        checksum, value = file.read(32), file.read()
                        return value if checksum == _checksum(key, value) else None
        return None

    def put(self, key: bytes, value: bytes) -> None:
        with suppress(OSError, RuntimeError):
            path = self._path(key)
            write_bytes(path, _checksum(key, value) + value)
            others = sorted(set(path.parent.iterdir()) - {path}, key=os.path.getmtime, reverse=True)
            for old in others[self._kept - 1 :]:
                old.unlink()

    def _path(self, key: bytes) -> Path:
        return cache_folder() / self._name / hashlib.sha256(key).hexdigest()[:16]


def _checksum(key: bytes, value: bytes) -> bytes:
    return hashlib.sha256(key + value).digest()
