"""The pytest plugin that reports which installed modules a file imports, and how long they take."""

import sys
import time
from _thread import get_ident
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import pytest

from .frames import FrameWriter
from .import_graph import BOOTSTRAP
from .locations import file_of, is_within, location_of_path, namespace_of
from .task import Task
from .warm_ups import used_by_this_process

_clock = time.perf_counter  # bound early: tests mock it


@dataclass
class _Import:
    name: str
    began: float = 0.0
    inner: dict[str, float] = field(default_factory=dict)  # what could be preloaded without this module
    loads_own_code: bool = False


class ImportLog:
    def __init__(self, task: Task, frames: FrameWriter) -> None:
        self._task, self._frames = task, frames
        self._stack = [_Import("")]
        self._unshared = set(task.unshared)  # these stay in the test process, and so do their submodules
        self._plain_lock = BOOTSTRAP._ModuleLockManager
        log, thread = self, get_ident()

        # Python holds this lock around each import. A wrapper would show in tracebacks and in warnings.
        class TimedLock(self._plain_lock):  # type: ignore[name-defined, misc]
            def __enter__(self) -> None:
                super().__enter__()
                if get_ident() == thread:
                    log._stack.append(_Import(self._name, _clock()))

            def __exit__(self, *error: object) -> None:
                super().__exit__(*error)
                if get_ident() == thread and len(log._stack) > 1:
                    log._end(log._stack.pop())

        BOOTSTRAP._ModuleLockManager = TimedLock

    def _end(self, ended: _Import) -> None:
        outer, name = self._stack[-1], ended.name
        module = sys.modules.get(name)
        file = file_of(module)
        is_own = name in self._task.unshared or (file is not None and location_of_path(file) == "own")
        is_rewritten = type(namespace_of(module).get("__loader__")).__name__ == "AssertionRewritingHook"
        outer.loads_own_code |= is_own or ended.loads_own_code
        if is_own or is_rewritten or ended.loads_own_code:
            self._unshared.add(name)
        if file is None or is_within(name, self._unshared):
            outer.inner.update(ended.inner)
            return
        parents = {other: cost for other, cost in ended.inner.items() if name.startswith(f"{other}.")}
        outer.inner.update(parents)
        outer.inner.setdefault(name, _clock() - ended.began - sum(parents.values()))

    def _take(self) -> list[tuple[str, float]]:
        found, self._stack[0].inner = self._stack[0].inner, {}
        return [(name, round(cost, 4)) for name, cost in found.items() if not is_within(name, self._unshared)]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, Any, None]:
        if self._task.listing:  # so far it has done only what every file's process does
            self._frames.send("exit-facts", facts={"imported": self._take()})
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        if not self._task.listing:
            self._frames.send("exit-facts", facts={"imported": self._take()})

    def pytest_unconfigure(self) -> None:
        BOOTSTRAP._ModuleLockManager = self._plain_lock
        self._frames.send("exit-facts", facts={"imported_later": [*self._take(), *used_by_this_process()]})
