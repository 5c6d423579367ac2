"""Keeps what `capfd`, `capsys` and subtests have captured in the worker's files, where a crash spares it."""

import contextlib
import io
from collections.abc import Sequence
from fcntl import LOCK_EX, LOCK_NB, flock
from io import FileIO
from os import dup2, ftruncate, pwrite  # bound early: tests mock these
from typing import Any

import pytest


class _Mirrored(io.BytesIO):
    """A buffer whose content is also in a file."""

    def __init__(self, file: int) -> None:
        super().__init__()
        self._file = file

    def write(self, data: Any, /) -> int:
        with contextlib.suppress(OSError):  # a full disk must not fail what pytest keeps in memory
            pwrite(self._file, data, self.tell())
        return super().write(data)

    def truncate(self, size: int | None = None, /) -> int:
        size = super().truncate(size)
        with contextlib.suppress(OSError):
            ftruncate(self._file, size)
        return size


def keep_fixtures_output(files: Sequence[int]) -> None:
    """Wraps the start of every such capture. pytest has no public interface for this."""
    fixture_class: Any = pytest.CaptureFixture
    start, owner = fixture_class._start, None

    def start_in_files(fixture: Any) -> None:
        nonlocal owner
        are_free = owner is None or owner._capture is None  # subtests may nest
        start(fixture)
        if are_free:
            owner = fixture
            for capture, file in zip((fixture._capture.out, fixture._capture.err), files, strict=True):
                with contextlib.suppress(OSError):  # then pytest's own file serves
                    _move(capture, file)

    fixture_class._start = start_in_files


def _move(capture: Any, file: int) -> None:
    with FileIO(f"/proc/self/fd/{file}", "r+") as own:
        # A process that an earlier test left behind may still write here. If so, it holds the lock.
        flock(own, LOCK_EX | LOCK_NB)
        own.truncate(0)
        if hasattr(capture, "targetfd"):
            dup2(own.fileno(), capture.tmpfile.fileno(), inheritable=False)
            dup2(own.fileno(), capture.targetfd)
        else:
            io.TextIOWrapper.__init__(capture.tmpfile, _Mirrored(file), "UTF-8", None, "", write_through=True)
