"""Where packs are kept. A writer only adds files of its own, so writers need no lock."""

import contextlib
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Protocol

from gpulane.caches.packs import parse_name
from gpulane.util.buckets import Remote, local_folder
from gpulane.util.files import replacing

_ABANDONED_NS = 24 * 3600 * 10**9


class PackStore(Protocol):
    """Its methods may raise any error, as fsspec's back ends do."""

    def sizes(self) -> dict[str, int]: ...
    def open(self, name: str) -> IO[bytes]: ...
    def put(self, name: str, source: Path) -> None: ...
    def remove(self, name: str) -> None: ...


def open_store(location: str) -> PackStore:
    folder = local_folder(location)
    return Folder(folder) if folder else Bucket(location)


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for entry in os.scandir(self._path) if self._path.exists() else ():
            with contextlib.suppress(FileNotFoundError):
                sizes[entry.name] = entry.stat().st_size
        return sizes

    def open(self, name: str) -> IO[bytes]:
        return (self._path / name).open("rb")

    def put(self, name: str, source: Path) -> None:
        with source.open("rb") as pack, replacing(self._path / name) as copy:
            shutil.copyfileobj(pack, copy)

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)


class Bucket(Remote):
    def open(self, name: str) -> IO[bytes]:
        file: IO[bytes] = self.system.open(self.path(name), "rb")
        return file

    def put(self, name: str, source: Path) -> None:
        with self.adding(name) as path:
            self.system.put_file(str(source), path)


def surplus(sizes: Mapping[str, int], limit: int) -> list[str]:
    """Names the oldest packs beyond the limit, and those that killed writers left unfinished."""
    names = []
    for pack in sorted(filter(None, map(parse_name, sizes)), reverse=True):
        if sizes[pack.name] <= limit:
            limit -= sizes[pack.name]
        else:
            names.append(pack.name)
    for name in sizes:
        begun = parse_name(name[1:].rsplit(".", 2)[0]) if name.endswith(".partial") else None
        if begun and begun.created < time.time_ns() - _ABANDONED_NS:
            names.append(name)
    return names
