"""Records which modules each preloaded module brought along, whether or not they were loaded already."""

import builtins
import contextlib
import importlib.util
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

# Python looks up this module's functions by name on every import, even one that C code makes.
BOOTSTRAP: Any = sys.modules["_frozen_importlib"]


class ImportGraph:
    def __init__(self) -> None:
        self.loaded: set[str] = set()  # the names that preloading added to sys.modules
        self.children: dict[str, list[str]] = {}  # those names, by package
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._loading: list[str] = []
        self._known: set[str] = set()

    @property
    def loading(self) -> str | None:
        return self._loading[-1] if self._loading else None

    def imported_by(self, names: Iterable[str]) -> set[str]:
        """Returns the modules' packages and what they asked for themselves, even if it was not found."""
        return set().union(*filter(None, map(self._imports.get, names)))

    def brought_by(self, names: Iterable[str], without: set[str]) -> set[str]:
        """Returns what importing the modules loads in a process that has only imported `without`."""
        found: set[str] = set()
        new = set(names) - without
        while new:
            found |= new
            new = self.imported_by(new) - found - without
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
            self._complete()

    def _complete(self) -> None:
        """Adds each module's package, and packs the names together, so that a fork copies few pages."""
        for name in self.imported_by(self._imports).union(self._imports):
            while package := name.rpartition(".")[0]:
                self._imports[name].add(package)
                name = package
        names = list(self.imported_by(self._imports).union(self._imports))
        packed = dict(zip(names, "\0".join(names).split("\0"), strict=False)).__getitem__
        self._imports = defaultdict(
            set, {packed(name): set(map(packed, imports)) for name, imports in self._imports.items()}
        )
        self.children = defaultdict(list)
        for name in self.loaded:
            self.children[name.rpartition(".")[0]].append(name)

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
