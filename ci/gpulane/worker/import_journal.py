"""Records how imports use variables and warnings, and repeats that when a test process imports them."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

from .environment import apply_changes
from .import_graph import ImportGraph
from .warm_ups import ASK_NVML


class ImportJournal:
    def __init__(self, graph: ImportGraph) -> None:
        self._graph = graph
        self._entries: list[tuple[str, str, Any]] = []  # the module, what it did, and with what

    def _note(self, action: str, subject: object) -> None:
        if module := self._graph.loading:
            self._entries.append((module, action, subject))

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Records the block's imports, and then undoes their changes."""
        environ: Any = type(os.environ)
        hooks: Any = warnings
        read, write, delete = environ.__getitem__, environ.__setitem__, environ.__delitem__
        add_filter, show = hooks._add_filter, warnings.showwarning
        variables, filters = dict(os.environ), list(warnings.filters)

        def record_read(mapping: Any, name: str | bytes) -> object:
            # Copying the environment reads every variable, but depends on none.
            if sys._getframe(1).f_code.co_name not in ("copy", "__iter__") and name != ASK_NVML:
                value = mapping._data.get(mapping.encodekey(name))
                self._note("read", (os.fsdecode(name), None if value is None else os.fsdecode(value)))
            return read(mapping, name)

        def record_write(mapping: object, name: str | bytes, value: str | bytes) -> None:
            write(mapping, name, value)
            self._note("write", (os.fsdecode(name), os.fsdecode(value)))

        def record_delete(mapping: object, name: str | bytes) -> None:
            delete(mapping, name)
            self._note("write", (os.fsdecode(name), None))

        def record_filter(*entry: object, append: bool) -> None:
            add_filter(*entry, append=append)
            self._note("filter", (entry, append))

        def record_warning(message: object, category: object, file: str, line: int, *rest: object) -> None:
            self._note("warning", (message, category, file, line))

        warnings.simplefilter("always")
        environ.__getitem__, environ.__setitem__, environ.__delitem__ = (
            record_read,
            record_write,
            record_delete,
        )
        hooks._add_filter, hooks.showwarning = record_filter, record_warning
        try:
            yield
        finally:
            environ.__getitem__, environ.__setitem__, environ.__delitem__ = read, write, delete
            hooks._add_filter, hooks.showwarning = add_filter, show
        self._drop_undone(variables)
        hooks.filters[:] = filters
        apply_changes({**dict.fromkeys(os.environ), **variables})

    def _drop_undone(self, before: dict[str, str]) -> None:
        """Forgets the filters and values that a module set only for a moment."""
        lasting = {name for name in {*before, *os.environ} if before.get(name) != os.environ.get(name)}
        passing = {subject[0] for _, action, subject in self._entries if action == "write"} - lasting

        def lasts(action: str, subject: Any) -> bool:
            if action == "filter":
                return subject[0] in warnings.filters
            if action == "warning" or subject[0] not in passing:
                return True
            return action == "read" and subject[1] == before.get(subject[0])

        self._entries = [entry for entry in self._entries if lasts(*entry[1:])]

    def replay(self, modules: Collection[str], set_variable: Callable[[str, str | None], bool]) -> str | None:
        """Does what importing the modules did. Returns the first that would now do otherwise."""
        for module, action, subject in self._entries:
            if module not in modules:
                continue
            if action == "read" and os.environ.get(subject[0]) != subject[1]:
                return module
            if action == "write" and not set_variable(*subject):
                return module
            if action == "filter":
                vars(warnings)["_add_filter"](*subject[0], append=subject[1])
            elif action == "warning":
                # A warning names its caller, which was not the test, so only a blanket filter is sure.
                if any(entry[0] == "error" and entry[3] for entry in warnings.filters):
                    return module
                try:
                    warnings.warn_explicit(*subject)
                except Warning:
                    return module
        return None
