"""Runs workers as processes of this host, and kills what they leave behind."""

import contextlib
import ctypes
import os
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from gpulane.util.processes import Variables, start_process, wait_for

PR_SET_CHILD_SUBREAPER = 36
EXIT_SECONDS = 1.0
ERRORS_TAIL = 16 << 10

_of_all_jobs: "weakref.WeakSet[WorkerProcess]" = weakref.WeakSet()  # no job may take another's for orphans


class WorkerProcess:
    def __init__(self, argv: Sequence[str], env: Variables, root: Path) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the worker)
        self.process = start_process(argv, env, cwd=root, stderr=self._errors)
        assert self.process.stdin
        assert self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout

    def fileno(self) -> int:
        return self._output.fileno()

    def send(self, data: bytes) -> None:
        while data:
            data = data[self._input.write(data) :]

    def receive(self) -> bytes | None:
        if data := os.read(self.fileno(), 1 << 16):
            return data
        wait_for(self.process, EXIT_SECONDS / 10)  # an aborting Jenkins waits until it is reaped
        return None

    def errors(self) -> str:
        size = os.fstat(self._errors.fileno()).st_size
        return os.pread(self._errors.fileno(), ERRORS_TAIL, max(0, size - ERRORS_TAIL)).decode(
            errors="replace"
        )

    def close(self) -> None:
        self._input.close()

    def finish(self, deadline: float) -> None:
        wait_for(self.process, deadline - time.monotonic())
        self.process.kill()
        wait_for(self.process, EXIT_SECONDS / 10)
        self._output.close()
        self._errors.close()


class Workers:
    """Owns workers, and whatever a killed one leaves behind."""

    def __init__(self) -> None:
        self._workers: list[WorkerProcess] = []
        self._not_ours = set(psutil.Process().children(recursive=True))
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def start(self, argv: Sequence[str], env: Variables, root: Path) -> WorkerProcess:
        self._workers.append(WorkerProcess(argv, env, root))
        _of_all_jobs.add(self._workers[-1])
        return self._workers[-1]

    def kill_orphans(self) -> None:
        deadline = time.monotonic() + EXIT_SECONDS
        while (orphans := list(self._orphans())) and time.monotonic() < deadline:
            for orphan in orphans:
                with contextlib.suppress(psutil.Error):
                    orphan.kill()
            psutil.wait_procs(orphans, timeout=0.05)

    def _orphans(self) -> Iterator[psutil.Process]:
        working = {worker.process.pid for worker in _of_all_jobs if worker.process.poll() is None}
        for child in psutil.Process().children():
            if child.pid not in working and child not in self._not_ours:
                yield child

    def close(self) -> None:
        deadline = time.monotonic() + EXIT_SECONDS
        for worker in self._workers:
            worker.close()
        for worker in self._workers:
            worker.finish(deadline)
        self._workers.clear()
        self.kill_orphans()
