"""A pool whose tests use the job's compile cache, which never makes a second try easier than the first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from gpulane.caches.job import CompileCache
from gpulane.executors.base import Executor
from gpulane.model.project import traits_of
from gpulane.run.aborts import Listener
from gpulane.run.pool import Pool
from gpulane.run.protocol import Ended, Event, Finished, Part, Started, Task


@dataclass(eq=False)
class _Process:
    task: Task
    test_began: int  # no later than the test that now runs, whenever its events arrive
    view: str | None
    test: str = ""


class CachedPool(Pool):
    def __init__(self, executor: Executor, env: Mapping[str, str], cache: CompileCache) -> None:
        # For the worker itself, since importing torch reads them.
        super().__init__(executor, {**cache.variables(), **env})
        self._cache, self._opened = cache, cache.now()
        self._first_tries: dict[tuple[str, int], int] = {}  # when each piece of a file first began
        self._failed: dict[tuple[str, int], set[str]] = defaultdict(set)  # its tests that have failed
        self._running: set[_Process] = set()

    def start(self, task: Task, listener: Listener) -> None:
        process = _Process(task, self._cache.now(), self._view(task))
        if process.view:
            task = replace(task, env={**self._cache.variables(process.view), **task.env}, isolation="fresh")
        self._running.add(process)
        super().start(task, partial(self._watch, process, listener))

    def close(self) -> None:
        super().close()
        while self._running:
            self._cache.distrust(self._running.pop().test_began, still_running=True)

    def _view(self, task: Task) -> str | None:
        if task.listing or task.tell_options:
            return None
        parts: Sequence[Part | Task] = task.parts or (task,)
        began = [self._first_tries.get((part.file, part.piece)) for part in parts]
        if not traits_of(task.kind).needs_pytest or task.paths:
            again = began != [None]
        else:  # such as a file that runs alone after a clash
            again = any(self._failed[part.file, part.piece].difference(part.done) for part in parts)
        if again or task.repeat:
            return self._cache.view(min(filter(None, began), default=self._opened))
        now = self._cache.now()
        for part in parts:
            self._first_tries.setdefault((part.file, part.piece), now)
        return None

    def _watch(self, process: _Process, listener: Listener, event: Event) -> None:
        if isinstance(event, Started):
            process.test = event.test
        elif isinstance(event, Finished):
            if event.failure:
                self._saw_failure(process, event.test)
            process.test, process.test_began = "", process.test_began + int(event.seconds * 1e9)
        elif isinstance(event, Ended):
            self._running.discard(process)
            if process.view:
                self._cache.drop(process.view)
            elif event.limit or event.status not in (0, event.pytest_status or 0):
                self._saw_failure(process, process.test)
                self._cache.clean_up(process.test_began, alone=not self._running)
        listener(event)

    def _saw_failure(self, process: _Process, test: str) -> None:
        self._cache.distrust(process.test_began)
        parts: Sequence[Part | Task] = process.task.parts or (process.task,)
        for part in parts:
            if test.startswith(f"{part.file}::"):
                self._failed[part.file, part.piece].add(test)


def new_pool(executor: Executor, env: Mapping[str, str], cache: CompileCache) -> Pool:
    return CachedPool(executor, env, cache) if cache.variables() else Pool(executor, env)
