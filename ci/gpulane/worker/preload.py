"""Imports torch once, and finds out whether processes forked after that can be trusted."""

import contextlib
import functools
import gc
import importlib
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from . import canary, processes
from .folders import as_seen_here
from .import_effects import ImportEffects
from .task import Task
from .warm_ups import TORCH, WARM_UPS, Step

IMPORT_SECONDS = 300
IMPORTS_TORCH = re.compile(rb"^(import|from) torch\b", re.MULTILINE)


class Preload:
    def __init__(self) -> None:
        self.effects: ImportEffects | None = None  # None while nothing is loaded
        self.problem: str | None = None
        self._used: list[str] = []  # the warm-ups that earlier files would have gained from
        self._tried: set[str] = set()

    def learn(self, used: list[str]) -> None:
        self._used = [name for name in WARM_UPS if name in used or name in self._used]

    def wanted(self, task: Task) -> list[str]:
        if self.problem or task.isolation == "fresh":
            return []
        names = task.preload
        if names is None:
            names = self._used or ([TORCH] if _imports_torch(as_seen_here(task.file)) else [])
        return [name for name in names if name not in self._tried]

    def load(self, names: list[str], task: Task) -> None:
        self._tried.update(names)
        if task.preload is not None:
            self.problem = self._run(
                [functools.partial(importlib.import_module, name) for name in names], task
            )
            return
        if TORCH in names:
            self.problem = self._run([WARM_UPS[TORCH]], task)
        # The rest is optional, and may make this process unsafe to fork, so a child tries it first.
        further = [WARM_UPS[name] for name in names if name != TORCH]
        if further and not self.problem and self._works_in_a_child(further, task):
            self.problem = self._run(further, task)

    def _works_in_a_child(self, steps: list[Step], task: Task) -> bool:
        if not canary.built_for_gpu(sys.modules[TORCH]):
            return True  # only GPU state can make a fork unsafe here
        works = canary.in_fork(lambda: bool(self._run(steps, task)), IMPORT_SECONDS) == 0
        processes.kill_descendants()
        return works

    def _run(self, steps: list[Step], task: Task) -> str | None:
        """Runs the steps, and returns the reason if forking is no longer safe."""
        self.effects = self.effects or ImportEffects()
        with _killed_if_stuck(), self.effects.recording():
            try:
                for step in steps:
                    step()
            except (Exception, SystemExit) as error:
                return f"preloading raised {type(error).__name__}: {error}"
        _keep_temporary_folders()
        gc.freeze()  # or each child's collector would touch, and so copy, every page
        return _background_work() or canary.problem(task)


def _imports_torch(file: str) -> bool:
    try:
        return IMPORTS_TORCH.search(Path(file).read_bytes()) is not None
    except OSError:
        return False


def _background_work() -> str | None:
    if processes.has_children():
        processes.kill_descendants()
        return "the preloaded modules started a process, which all tests would share"
    if threading.active_count() > 1:
        return "the preloaded modules started a thread, which a fork would lose"
    return None


def _keep_temporary_folders() -> None:
    """Keeps the temporary folders that torch makes on import, which the first child to exit would remove."""
    for candidate in gc.get_objects():
        if type(candidate) is tempfile.TemporaryDirectory:
            candidate._finalizer.atexit = False  # type: ignore[attr-defined]


@contextlib.contextmanager
def _killed_if_stuck() -> Iterator[None]:
    """Lets SIGTERM or an alarm kill this process. Python's handlers cannot run during a hang in C."""
    handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.alarm(IMPORT_SECONDS)
    try:
        with processes.group_ends_with_this_process():
            yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGTERM, handler)
