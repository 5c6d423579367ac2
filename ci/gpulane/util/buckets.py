"""Reaches a folder or an fsspec URL that several machines write to. Files appear there whole."""

import contextlib
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

# These show an object only once it is whole, and have no cheap rename.
_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "oci"})


def local_folder(location: str) -> Path | None:
    """Returns the folder that a location names, or None for a URL that needs fsspec."""
    if "://" in location and not location.startswith("file://"):
        return None
    return Path(os.path.expanduser(location.removeprefix("file://")))


def reason_of(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error) or type(error).__name__


class Remote:
    """A folder at an fsspec URL. Each back end raises errors of its own kinds."""

    def __init__(self, url: str) -> None:
        self._url = url

    @property
    def system(self) -> Any:
        return self._connection[0]

    def path(self, file: str) -> str:
        return f"{self._connection[1]}/{file}"

    def sizes(self) -> dict[str, int]:
        """Lists the files, with their sizes."""
        self.system.invalidate_cache()
        try:
            entries = self.system.ls(self._connection[1], detail=True)
        except FileNotFoundError:
            return {}
        return {entry["name"].rstrip("/").rpartition("/")[2]: entry.get("size") or 0 for entry in entries}

    @contextlib.contextmanager
    def adding(self, file: str) -> Iterator[str]:
        """Yields the path to write a new file to."""
        if self._url.partition("://")[0] in _OBJECT_STORES:
            yield self.path(file)
            return
        partial = self.path(f".{file}.{os.urandom(4).hex()}.partial")
        self.system.makedirs(self._connection[1], exist_ok=True)
        yield partial
        self.system.mv(partial, self.path(file))

    def remove(self, file: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.system.rm_file(self.path(file))

    @cached_property
    def _connection(self) -> tuple[Any, str]:
        try:
            from fsspec.core import url_to_fs
        except ImportError:
            raise ImportError("a URL needs fsspec: pip install it beside gpulane") from None
        system, root = url_to_fs(self._url)
        return system, root.rstrip("/")
