"""Records what preloading has fixed, which a file in a fresh process could still have changed."""

import contextlib
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .import_conditions import ImportConditions
from .import_graph import ImportGraph
from .import_journal import ImportJournal


class ImportEffects:
    def __init__(self) -> None:
        self.imports = ImportGraph()
        self.conditions = ImportConditions(self.imports)
        # Of torch, or of the modules that `preload` lists. Every file is forked with these.
        self.has_base = False
        self.variables: dict[str, set[str | None]] = defaultdict(set)  # and the modules that read each
        self.warnings: list[tuple[str, type[Warning], str, int]] = []
        # Of the installed modules that gpulane saw files import.
        self.required: list[str] = []  # a file must import these itself
        self.learnt: set[str] = set()  # those, and what they brought along
        self.journal = ImportJournal(self.imports)

    @contextlib.contextmanager
    def recording_base(self) -> Iterator[None]:
        self.has_base = True
        environ_class: Any = type(os.environ)
        read, show = environ_class.__getitem__, warnings.showwarning

        def record_read(environ: object, name: str | bytes) -> object:
            # Copying the environment reads every variable, but depends on none.
            if sys._getframe(1).f_code.co_name not in ("copy", "__iter__"):
                self.variables[os.fsdecode(name)].add(self.imports.loading)
            return read(environ, name)

        def record_warning(
            message: object, category: type[Warning], file: str, line: int, *rest: object
        ) -> None:
            self.warnings.append((str(message), category, file, line))

        # Not `catch_warnings`, which would undo the filters that the modules add.
        warnings.simplefilter("always")
        always = warnings.filters[0]
        environ_class.__getitem__, vars(warnings)["showwarning"] = record_read, record_warning
        try:
            with self.imports.recording():
                yield
        finally:
            environ_class.__getitem__, warnings.showwarning = read, show
            with contextlib.suppress(ValueError):
                vars(warnings)["filters"].remove(always)
