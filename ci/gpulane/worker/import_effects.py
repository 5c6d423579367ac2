"""Records what preloading has fixed, which a file in a fresh process could still have changed."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .hidden_modules import HiddenModules
from .import_graph import ImportGraph

# Native libraries read these when they are loaded, where Python cannot see it.
NATIVE_PREFIXES = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_", "NPY_", "GLOG_", "MALLOC_"),
    *("TORCH_", "PYTORCH_", "ATEN_", "C10_", "CUDA_", "HIP_", "HSA_", "ROCR_", "AMD_", "GPU_"),
)


class ImportEffects:
    def __init__(self) -> None:
        self.imports = ImportGraph()
        self.variables: set[str] = set()
        self.warnings: list[tuple[str, type[Warning], str, int]] = []

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        environ_class: Any = type(os.environ)
        read, show = environ_class.__getitem__, warnings.showwarning

        def record_read(environ: object, name: str | bytes) -> object:
            # Copying the environment reads every variable, but depends on none.
            if sys._getframe(1).f_code.co_name not in ("copy", "__iter__"):
                self.variables.add(os.fsdecode(name))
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


class PreloadGuard:
    """Calls `go_fresh` with the reason when the file would not get what a fresh process gives."""

    def __init__(self, effects: ImportEffects, go_fresh: Callable[[str], None]) -> None:
        self._effects, self._go_fresh = effects, go_fresh
        self._putenv, self._unsetenv = os.putenv, os.unsetenv
        self._at_fork = dict(os.environ)
        # `os.environ` calls these, so a change is seen even if it is undone after an import.
        vars(os).update(putenv=self._put, unsetenv=self._unset)
        self._watching = True
        HiddenModules(effects.imports, self._on_conflict)

    def finish(self, marked_filters: Iterable[str]) -> None:
        """Stops watching, and checks the recorded warnings. Call it under pytest's warning filters."""
        self._watching = False
        vars(os).update(putenv=self._putenv, unsetenv=self._unsetenv)
        if self._effects.warnings and (
            any(str(text).startswith("error") for text in marked_filters) or self._warnings_would_raise()
        ):
            self._go_fresh("makes errors of warnings, and importing torch gives some")

    def _on_conflict(self, reason: str) -> None:
        if self._watching:  # once tests have run, it is too late to start again
            self._go_fresh(reason)

    def _warnings_would_raise(self) -> bool:
        with warnings.catch_warnings(record=True):
            try:
                for warning in self._effects.warnings:
                    warnings.warn_explicit(*warning)
            except Warning:
                return True
        return False

    def _put(self, name: str | bytes, value: str | bytes) -> None:
        self._check(os.fsdecode(name), os.fsdecode(value))
        self._putenv(name, value)

    def _unset(self, name: str | bytes) -> None:
        self._check(os.fsdecode(name), None)
        self._unsetenv(name)

    def _check(self, name: str, value: str | None) -> None:
        matters = name in self._effects.variables or name.startswith(NATIVE_PREFIXES)
        if matters and value != self._at_fork.get(name):
            self._go_fresh(f"sets {name}")
