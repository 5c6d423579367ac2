"""Records which modules each preloaded module brought along, whether or not they were loaded already."""

import builtins
import contextlib
import importlib.util
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

# Python looks up this module's functions by name on every import, even one that C code makes.
BOOTSTRAP: Any = sys.modules["_frozen_importlib"]


class ImportGraph:
    def __init__(self) -> None:
        self.loaded: set[str] = set()  # the names that preloading added to sys.modules
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._loading: list[str] = []
        self._known: set[str] = set()

    @property
    def loading(self) -> str | None:
        return self._loading[-1] if self._loading else None

    def imported_by(self, name: str) -> Collection[str]:
        """Returns what the module asked for itself, including what was not found."""
        return self._imports.get(name, ())

    def brought_by(self, name: str, without: set[str]) -> set[str]:
        """Returns what importing `name` loads in a process that has only imported `without`."""
        found, waiting = set(), [name]
        while waiting:
            if (name := waiting.pop()) and name not in found and name not in without:
                found.add(name)
                waiting += [name.rpartition(".")[0], *self._imports.get(name, ())]
        return found

    @contextlib.contextmanager
    def recording(self, on_loaded: Callable[[str], None] = lambda name: None) -> Iterator[None]:
        load, statement = BOOTSTRAP._find_and_load, builtins.__import__

        def record_load(name: str, *rest: Any) -> Any:
            self._note_new_modules()
            self._note([name])
            self._loading.append(name)
            try:
                return load(name, *rest)
            finally:
                self._note_new_modules()
                on_loaded(self._loading.pop())

        def record_statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            module = statement(name, globals, locals, fromlist, level)
            if level:
                package = globals.get("__package__") or globals["__name__"].rpartition(".")[0]
                name = importlib.util.resolve_name("." * level + name, package or globals["__name__"])
            members = getattr(module, "__all__", ()) if "*" in (fromlist or ()) else fromlist or ()
            submodules = (f"{name}.{member}" for member in members)
            self._note([name, *filter(sys.modules.__contains__, submodules)])
            return module

        self._known = set(sys.modules)
        BOOTSTRAP._find_and_load, vars(builtins)["__import__"] = record_load, record_statement
        try:
            yield
        finally:
            BOOTSTRAP._find_and_load = load
            if builtins.__import__ is record_statement:  # or else a module has put in its own
                builtins.__import__ = statement

    def _note(self, names: Sequence[str]) -> None:
        if self._loading:
            self._imports[self._loading[-1]].update(names)

    def _note_new_modules(self) -> None:
        """Credits new entries of sys.modules to the loading module. Extensions add theirs with no import."""
        if len(sys.modules) < len(self._known):
            self._known.intersection_update(sys.modules)
        unknown = (name for name in reversed(sys.modules) if name not in self._known)
        new = list(itertools.islice(unknown, len(sys.modules) - len(self._known)))
        self._known.update(new)
        if self._loading:  # otherwise no import would bring them back, so they stay in sight
            self.loaded.update(new)
            self._note(new)
