"""Finds imports that leave something which each process must have for itself."""

import contextlib
import functools
import logging
import os
import random
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from . import capture_files, processes
from .import_graph import ImportGraph
from .locations import is_standard, location_of_path

WRITING = os.O_WRONLY | os.O_RDWR
OUTSIDE_EFFECTS = frozenset(
    {"tempfile.mkdtemp", "socket.connect", "socket.sendto", "sqlite3.connect", "os.remove", "os.rename"}
)
BOOKKEEPING = ("__pycache__", ".egg-info", ".dist-info", os.devnull)


class ImportAudit:
    """Blames the module that is loading. The standard library is known to survive a fork."""

    def __init__(self, graph: ImportGraph) -> None:
        self.culprits: list[str] = []
        self._graph = graph
        self._changeable = (os.getcwd() + os.sep, tempfile.gettempdir() + os.sep)
        self._output = capture_files.new_file()
        self._numpy: object = None

    def blame(self) -> None:
        if (name := self._graph.loading) and not is_standard(name):
            self.culprits.append(name)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        hook: Any = functools.partial(self._on_event)
        sys.addaudithook(hook)
        plain, argv = {name: getattr(os, name) for name in ("getpid", "urandom")}, sys.argv
        vars(os).update({name: self._blaming(function) for name, function in plain.items()})
        reads = ("__getitem__", "__iter__", "__contains__", "__len__")
        sys.argv = type("list", (list,), {name: self._blaming(getattr(list, name)) for name in reads})(argv)
        streams = {number: capture_files.moved_aside(number) for number in (1, 2)}
        for number in streams:
            os.dup2(self._output, number)
        try:
            yield
        finally:
            for number, saved in streams.items():
                os.dup2(saved, number)
                os.close(saved)
            os.close(self._output)
            vars(os).update(plain)
            sys.argv = argv
            hook.__setstate__(({}.get, (), {}, None))  # a hook cannot be removed, so it becomes a no-op in C

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        before, seeded = self._process_state(), random.getstate()
        self._numpy = _numpy_state()
        yield
        changed = self._process_state() != before or random.getstate() != seeded
        drew = self._numpy is not None and self._numpy != _numpy_state()
        if changed or drew or processes.has_children() or _has_threads():
            self.culprits.append(name)

    def on_loaded(self, name: str) -> None:
        if name == "numpy.random":
            self._numpy = self._numpy or _numpy_state()

    def _blaming(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def blaming(*arguments: Any) -> Any:
            self.blame()
            return function(*arguments)

        return blaming

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            # A conftest or an earlier test may write the project's files and temporary ones.
            may_change = path.startswith(self._changeable) and location_of_path(path) == "own"
            if (may_change or arguments[2] & WRITING) and not any(part in path for part in BOOKKEEPING):
                self.blame()
        elif event in OUTSIDE_EFFECTS and "__pycache__" not in str(arguments[0]):
            self.blame()

    def _process_state(self) -> list[object]:
        sys.stdout.flush()
        torch = sys.modules.get("torch")
        return [
            os.getcwd(),
            os.fstat(self._output).st_size,
            len(os.listdir("/proc/self/fd")),
            [signal.getsignal(number) for number in signal.valid_signals()],
            (logging.root.level, *logging.root.handlers),
            (sys.stdout, sys.stderr, sys.excepthook),
            torch and torch.default_generator.get_state().tolist(),
        ]


def _numpy_state() -> object:
    if get_state := getattr(sys.modules.get("numpy.random"), "get_state", None):
        _, key, *position = get_state()
        return key.tobytes(), position
    return None


def _has_threads() -> bool:
    """Whether a fork would lose threads. Some libraries, such as OpenBLAS, end theirs before a fork."""
    if len(os.listdir("/proc/self/task")) == 1:
        return False
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task")) > 1
