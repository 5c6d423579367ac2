"""Keeps a test process to its share of the cores, wherever the user has not chosen a number.

The variables are set only after collection. A conftest's `os.environ.setdefault` therefore still wins, and
one preloaded worker serves files with any share.
"""

import contextlib
import os
import sys
from typing import Any

import pytest

OPENMP, COMPILE_WORKERS = "OMP_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"
MOST_COMPILE_WORKERS = 32  # Inductor's own limit


class ThreadShare:
    def __init__(self, threads: int) -> None:
        """Limits what is preloaded. Call it before any of the project's code runs."""
        self._threads, self._visible = threads, len(os.sched_getaffinity(0))
        self._limited: set[str] = set()
        self._limit_libraries()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        if 0 < self._threads < self._visible:
            self._limit_libraries()
            for name in (COMPILE_WORKERS, "MAX_JOBS", *([] if _chose_threads() else [OPENMP])):
                os.environ.setdefault(name, str(min(self._threads, MOST_COMPILE_WORKERS)))

    def _limit_libraries(self) -> None:
        if not 0 < self._threads < self._visible:
            return
        with contextlib.suppress(AttributeError):  # not the torch that we know
            if (torch := self._newly_loaded("torch")) and not _chose_threads():
                # By default it takes each core, or each physical one. Any other number is the project's.
                count, cores = torch.get_num_threads(), os.cpu_count() or 0
                if count > self._threads and count in (self._visible, self._visible // 2, cores, cores // 2):
                    torch.set_num_threads(self._threads)
            config = None if COMPILE_WORKERS in os.environ else self._newly_loaded("torch._inductor.config")
            if config and config.compile_threads in (None, min(self._visible, MOST_COMPILE_WORKERS)):
                config.compile_threads = min(self._threads, MOST_COMPILE_WORKERS)

    def _newly_loaded(self, name: str) -> Any:
        if name in self._limited or name not in sys.modules:
            return None
        self._limited.add(name)
        return sys.modules[name]


def _chose_threads() -> bool:
    return OPENMP in os.environ or "MKL_NUM_THREADS" in os.environ
