"""Marks that keep a faulty GPU from every job on the host. They lie beside the locks."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from gpulane.gpus.locks import LockFile, file_name, lock_folder, make_lock_folder
from gpulane.model.gpus import SetAside

SUFFIX = ".aside"


def mark_path(gpu_id: str) -> Path:
    return lock_folder() / file_name(gpu_id, SUFFIX)


def write_mark(mark: SetAside) -> None:
    with LockFile(make_lock_folder() / f"{os.urandom(8).hex()}.partial") as partial:
        try:
            partial.write(msgspec.json.encode(mark))
            partial.path.replace(mark_path(mark.gpu))
        finally:
            partial.path.unlink(missing_ok=True)


def read_marks() -> dict[str, SetAside]:
    """Those still in force, by GPU id."""
    marks = []
    with suppress(OSError):
        for path in lock_folder().glob(f"*{SUFFIX}"):
            with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
                if path.is_file():
                    marks.append(msgspec.json.decode(path.read_bytes(), type=SetAside))
    return {mark.gpu: mark for mark in marks if mark.until > time.time()}
