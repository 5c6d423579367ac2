"""A pool whose tests use the job's compile cache, which never makes a second try easier than the first."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from gpulane.caches.job import CompileCache
from gpulane.executors.base import Executor
from gpulane.run.aborts import Listener
from gpulane.run.pool import Pool
from gpulane.run.protocol import Ended, Event, Finished, Task


@dataclass(eq=False)
class _Process:
    test_began: int  # no later than the test that now runs, whenever its events arrive
    view: str | None


class CachedPool(Pool):
    def __init__(self, executor: Executor, env: Mapping[str, str], cache: CompileCache) -> None:
        # For the worker itself, since importing torch reads them.
        super().__init__(executor, {**cache.variables(), **env})
        self._cache, self._opened = cache, cache.now()
        self._first_tries: dict[tuple[str, int], int] = {}  # when each piece of a file first began
        self._running: set[_Process] = set()

    def start(self, task: Task, listener: Listener) -> None:
        process = _Process(self._cache.now(), self._view(task))
        if process.view:
            task = replace(task, env={**task.env, **self._cache.variables(process.view)}, isolation="fresh")
        self._running.add(process)
        super().start(task, partial(self._watch, process, listener))

    def close(self) -> None:
        super().close()
        for process in self._running:
            self._cache.distrust(process.test_began, still_running=True)

    def _view(self, task: Task) -> str | None:
        if task.listing or task.tell_options:
            return None
        piece = (task.file, task.piece)
        if task.repeat or (piece in self._first_tries and not task.done):
            return self._cache.view(self._first_tries.get(piece, self._opened))
        self._first_tries.setdefault(piece, self._cache.now())
        return None

    def _watch(self, process: _Process, listener: Listener, event: Event) -> None:
        if isinstance(event, Finished):
            if event.failure:
                self._cache.distrust(process.test_began)
            process.test_began += int(event.seconds * 1e9)
        elif isinstance(event, Ended):
            self._running.discard(process)
            if process.view:
                self._cache.drop(process.view)
            elif event.limit or (event.status != 0 and event.status != event.pytest_status):
                self._cache.distrust(process.test_began)
                self._cache.clean_up(process.test_began, alone=not self._running)
        listener(event)


def new_pool(executor: Executor, env: Mapping[str, str], cache: CompileCache) -> Pool:
    return CachedPool(executor, env, cache) if cache.variables() else Pool(executor, env)
