"""Keeps commands from disturbing a live run in the same results folder.

Each claim locks one byte of an empty file. The kernel frees such locks when their process dies and no child
inherits them, so none goes stale, and they need no room on the disk.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from gpulane.util.errors import InputError

LOCK_FILE = ".lock"

_CHANGING, _BUILDING = 0, 1
_SPAN = 1 << 56
_PLANS, _JOBS = _SPAN, 2 * _SPAN  # where their bytes begin


def _byte(first: int, name: str) -> int:
    return first + int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])


class FolderLock:
    """This process's locks on a results folder. Open one at a time: closing any frees them all."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._jobs: set[str] = set()
        self._descriptor: int | None = None
        with contextlib.suppress(OSError):  # what is written next says better what is wrong with the folder
            self._descriptor = os.open(out / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def changing(self) -> AbstractContextManager[None]:
        """Waits for the turn to change the files that jobs share. The methods below need that turn."""
        return self._turn(_CHANGING)

    def building(self) -> AbstractContextManager[None]:
        """Waits for the turn to make images and builds, which the jobs of a plan share."""
        return self._turn(_BUILDING)

    def claim(self, plan: str, jobs: Collection[str]) -> bool:
        """Claims these jobs, or raises InputError. Returns whether other jobs of the plan are running."""
        own = _byte(_PLANS, plan)
        shared = self._is_held(_PLANS, _SPAN)
        if shared and not self._is_held(own):
            raise self._refusal("other tests")
        if taken := self.running(jobs):
            raise self._refusal(f"job {taken[0]}")
        self._lock(fcntl.LOCK_SH, own)
        for job in jobs:
            self._lock(fcntl.LOCK_EX, _byte(_JOBS, job))
        self._jobs.update(jobs)
        return shared

    def release(self) -> None:
        """Ends the claim, so that the next run to report counts these jobs as finished."""
        self._lock(fcntl.LOCK_UN, _PLANS, 2 * _SPAN)
        self._jobs.clear()

    def check_idle(self) -> None:
        if self._is_held(_PLANS, _SPAN):
            raise self._refusal("tests")

    def running(self, jobs: Iterable[str]) -> list[str]:
        """Returns those of the jobs that another process has claimed."""
        return [job for job in jobs if job not in self._jobs and self._is_held(_byte(_JOBS, job))]

    def _refusal(self, what: str) -> InputError:
        return InputError(
            f"{self._out} is in use: another gpulane is working on {what} there; "
            "wait for it to end, or choose another --out"
        )

    @contextlib.contextmanager
    def _turn(self, byte: int) -> Iterator[None]:
        self._lock(fcntl.LOCK_EX, byte)
        try:
            yield
        finally:
            self._lock(fcntl.LOCK_UN, byte)

    def _is_held(self, start: int, length: int = 1) -> bool:
        if not self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, start, length):
            return True
        self._lock(fcntl.LOCK_UN, start, length)
        return False

    def _lock(self, kind: int, start: int, length: int = 1) -> bool:
        """Returns False if another process is in the way. A file system without locks never says so."""
        try:
            if self._descriptor is not None:
                fcntl.lockf(self._descriptor, kind, length, start)
        except OSError as error:
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True


@contextlib.contextmanager
def idle_folder(out: Path) -> Iterator[None]:
    """Refuses a folder that has a live run, and keeps new runs waiting. Where none ever ran, does nothing."""
    if not os.path.exists(out / LOCK_FILE):
        yield
        return
    with contextlib.closing(FolderLock(out)) as lock, lock.changing():
        lock.check_idle()
        yield
