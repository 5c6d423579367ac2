"""Stores the entries that keep a faulty GPU from every job on the host, in the lock folder."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from gpulane.gpus.locks import LockFile, file_name, lock_folder, make_lock_folder
from gpulane.model.gpus import BlocklistEntry

SUFFIX = ".aside"


def entry_path(gpu_id: str) -> Path:
    return lock_folder() / file_name(gpu_id, SUFFIX)


def write_entry(entry: BlocklistEntry) -> None:
    with LockFile(make_lock_folder() / f"{os.urandom(8).hex()}.partial") as partial:
        try:
            partial.write(msgspec.json.encode(entry))
            partial.path.replace(entry_path(entry.gpu))
        finally:
            partial.path.unlink(missing_ok=True)


def read_entries() -> dict[str, BlocklistEntry]:
    """The entries that have not expired, by GPU id."""
    entries = []
    with suppress(OSError):
        for path in lock_folder().glob(f"*{SUFFIX}"):
            with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
                if path.is_file():
                    entries.append(msgspec.json.decode(path.read_bytes(), type=BlocklistEntry))
    return {entry.gpu: entry for entry in entries if entry.until > time.time()}
