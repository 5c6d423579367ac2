"""Where records are kept. A writer only ever adds a file of its own, so writers need no lock."""

import atexit
import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from gpulane.history.store.names import SUFFIX
from gpulane.util import limits
from gpulane.util.buckets import Remote, local_folder, reason_of
from gpulane.util.cache import cache_folder
from gpulane.util.errors import InputError
from gpulane.util.files import replacing, write_bytes


class HistoryStoreError(Exception):
    """The store cannot be read or written."""


class HistorySource(Protocol):
    def files(self) -> list[str]: ...
    def fetch(self, file: str) -> Path: ...
    def forget(self, file: str) -> None: ...  # drops a copy that `fetch` made


class HistoryStore(HistorySource, Protocol):
    def put(self, file: str, data: bytes) -> None: ...
    def remove(self, file: str) -> None: ...


def open_store(location: str) -> HistoryStore:
    if not location.strip():
        raise InputError("--history is empty; name a folder or a URL")
    folder = local_folder(location)
    return Folder(folder) if folder else Bucket(location)


def copies_folder(location: str) -> Path:
    """Returns the folder for copies of one remote history's records. It may be deleted at any time."""
    folder = cache_folder() / "history" / hashlib.sha256(os.fsencode(location)).hexdigest()[:16]
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        folder = Path(tempfile.mkdtemp(prefix="gpulane-history-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def files(self) -> list[str]:
        with _store_errors(), contextlib.suppress(FileNotFoundError):
            return [entry.name for entry in os.scandir(self._path) if entry.is_file()]
        return []

    def fetch(self, file: str) -> Path:
        return self._path / file

    def forget(self, file: str) -> None:
        pass

    def put(self, file: str, data: bytes) -> None:
        with _store_errors(), replacing(self._path / file) as written:
            written.write(data)
            written.flush()
            os.fsync(written.fileno())

    def remove(self, file: str) -> None:
        with _store_errors():
            (self._path / file).unlink(missing_ok=True)


class Bucket:
    """A store at any fsspec URL. Records never change, so a copy that was fetched once stays good."""

    def __init__(self, url: str) -> None:
        self._remote = Remote(url)
        self._cache = copies_folder(url)

    def files(self) -> list[str]:
        with _store_errors():
            files = self._remote.sizes()
            for copy in self._cache.glob(f"*{SUFFIX}"):
                if copy.name not in files:
                    self.forget(copy.name)
        return sorted(files)

    def fetch(self, file: str) -> Path:
        copy = self._cache / file
        with _store_errors():
            if not copy.exists():
                # One byte over is enough for the reader to refuse it.
                end = limits.HISTORY_RECORD + 1
                write_bytes(copy, self._remote.system.cat_file(self._remote.path(file), start=0, end=end))
        return copy

    def forget(self, file: str) -> None:
        with contextlib.suppress(OSError):
            (self._cache / file).unlink()

    def put(self, file: str, data: bytes) -> None:
        with _store_errors(), self._remote.adding(file) as path:
            self._remote.system.pipe_file(path, data)
        self.forget(file)

    def remove(self, file: str) -> None:
        with _store_errors():
            self._remote.remove(file)
        self.forget(file)


@contextlib.contextmanager
def _store_errors() -> Iterator[None]:
    """Turns any error into HistoryStoreError, since each of fsspec's back ends has its own."""
    try:
        yield
    except Exception as error:
        raise HistoryStoreError(reason_of(error)) from None
