"""Imports modules once, and finds out whether processes forked after that can be trusted."""

import contextlib
import functools
import gc
import importlib
import os
import signal
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from . import canary, processes
from .environment import apply_changes
from .import_audit import ImportAudit
from .import_effects import ImportEffects
from .locations import is_standard
from .task import Task
from .warm_ups import TORCH, asking_nvml, warm_up

IMPORT_SECONDS = 300
OPERATOR_LIBRARY = ("torch.library", "Library")


class Preload:
    def __init__(self) -> None:
        self.effects: ImportEffects | None = None  # None while nothing is loaded
        self.problem: str | None = None
        self._tried: set[str] = set()

    def wanted(self, task: Task) -> list[str]:
        """Returns what the worker itself has yet to load: the user's list, or else parts of torch."""
        if self.problem or task.isolation == "fresh":
            return []
        names = task.warm_ups if task.preload is None else task.preload
        return [name for name in names if name not in self._tried]

    def load(self, names: list[str], task: Task) -> None:
        self._tried.update(names)
        if task.preload is not None:
            self.problem = self._run(lambda: list(map(importlib.import_module, names)), task)
            return
        if TORCH in names:
            self.problem = self._run(functools.partial(importlib.import_module, TORCH), task, check=False)
        if self.problem:
            return
        # The rest is optional, and on a GPU it may make a fork unsafe, so a child tries it first.
        further = functools.partial(warm_up, names)
        is_safe = names == [TORCH] or not canary.built_for_gpu(sys.modules[TORCH]) or self._try(further, task)
        self.problem = self._run(further if is_safe else lambda: None, task)

    def load_learnt(self, task: Task) -> list[str]:
        """Imports the task's modules. If it returns any, they cannot be shared, and this process must end."""
        effects = self.effects = self.effects or ImportEffects()
        before, audit = set(sys.modules), ImportAudit(effects.imports)
        with (
            _variables_of(task),
            _without_collection(),
            asking_nvml(),
            effects.journal.recording(),
            effects.imports.recording(audit.on_loaded),
            audit.watching(),
        ):
            for name in task.imports:
                try:
                    with audit.importing(name):
                        importlib.import_module(name)
                except BaseException:  # the file will meet that itself
                    return [name]
                if audit.culprits:
                    return [*audit.culprits, name]
        effects.learnt = sys.modules.keys() - before
        effects.required = [name for name in task.imports if name in effects.learnt and not is_standard(name)]
        self._freeze(effects)
        return effects.required if effects.required and canary.problem(task) else []

    def _try(self, step: Callable[[], object], task: Task) -> bool:
        works = canary.in_fork(lambda: bool(self._run(step, task)), IMPORT_SECONDS) == 0
        processes.kill_descendants()
        return works

    def _run(self, step: Callable[[], object], task: Task, *, check: bool = True) -> str | None:
        """Runs the step, and returns the reason if forking is no longer safe."""
        self.effects = self.effects or ImportEffects()
        with _killed_if_stuck(), _without_collection(), self.effects.recording_base():
            try:
                step()
            except (Exception, SystemExit) as error:
                return f"preloading raised {type(error).__name__}: {error}"
        if not check:
            return None
        _keep_from_children()
        self._freeze(self.effects)
        return _background_work() or canary.problem(task)

    @staticmethod
    def _freeze(effects: ImportEffects) -> None:
        with _without_collection():
            effects.conditions.update()


@contextlib.contextmanager
def _variables_of(task: Task) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in task.env}
    apply_changes(task.env)
    try:
        yield
    finally:
        apply_changes(before)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Stops the garbage collector, which finds little during imports, and takes a fifth of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or each child's collector would touch, and so copy, every page
        gc.enable()


def _background_work() -> str | None:
    if processes.has_children():
        processes.kill_descendants()
        return "the preloaded modules started a process, which all tests would share"
    if threading.active_count() > 1:
        return "the preloaded modules started a thread, which a fork would lose"
    return None


def _keep_from_children() -> None:
    """Stops each child from cleaning up, as it exits, after what torch made in this process.

    The first would remove the temporary folders that all use. Taking operators out of the dispatcher only
    costs time.
    """
    finalizers: Any = weakref.finalize
    for finalizer in list(finalizers._registry):
        kind = type(found[0]) if (found := finalizer.peek()) else object
        if kind is tempfile.TemporaryDirectory or (kind.__module__, kind.__name__) == OPERATOR_LIBRARY:
            finalizer.atexit = False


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
