"""Ends a test process that would not get from the preloaded modules what a fresh process gives."""

import os
import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

import pytest

from .environment import apply_changes
from .hidden_modules import HiddenModules
from .import_effects import ImportEffects
from .locations import file_of, is_standard
from .warm_ups import TORCH

# Native libraries read these when they are loaded, where Python cannot see it.
NATIVE_PREFIXES = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_", "NPY_", "GLOG_", "MALLOC_"),
    *("TORCH_", "PYTORCH_", "ATEN_", "C10_", "CUDA_", "HIP_", "HSA_", "ROCR_", "AMD_", "GPU_"),
)


class PreloadGuard:
    """Calls `start_again` with the reason, and with the learnt module that is at fault if there is one.

    Once tests run, it calls `too_late` with the reason instead, and stops pytest after the running test.
    """

    def __init__(
        self,
        effects: ImportEffects,
        start_again: Callable[[str, str | None], None],
        too_late: Callable[[str], None] | None = None,
    ) -> None:
        self._effects, self._start_again, self._too_late = effects, start_again, too_late
        self._session: pytest.Session | None = None
        self._before_tests: dict[str, str] = {}
        self._putenv, self._unsetenv = os.putenv, os.unsetenv
        self._at_fork: dict[str, str | None] = dict(os.environ)
        self._changed: set[str] = set()
        self._situation = _situation()
        # `os.environ` calls these, so a change is seen even if it is undone after an import.
        vars(os).update(putenv=self._put, unsetenv=self._unset)
        self._watching = True
        overlook = effects.conditions.snapshot.overlook
        self._hidden = HiddenModules(effects.imports, self._on_conflict, self._before_import, overlook)

    def finish(self, marked_filters: Iterable[str]) -> None:
        """Stops watching, at the end of collection. Call it under pytest's warning filters."""
        self._check_required()
        self._watching = False
        self._effects.conditions.snapshot.release()
        vars(os).update(putenv=self._putenv, unsetenv=self._unsetenv)
        if self._effects.warnings and (
            any(str(text).startswith("error") for text in marked_filters) or self._warnings_would_raise()
        ):
            self._start_again("makes errors of warnings, and importing torch gives some", None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._watching and not report.passed:  # before it is reported, or it would be so twice
            self._check_required()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        if self._session is None:
            self._session, self._before_tests = item.session, dict(os.environ)
        yield

    def _check_late_import(self, modules: Mapping[str, object]) -> None:
        """Notices a test or fixture that sets a variable, and only then imports a module that reads it."""
        if not (self._session and self._too_late):
            return
        for name in {*self._before_tests, *os.environ} - {"PYTEST_CURRENT_TEST"}:
            readers = self._effects.variables.get(name, set())
            is_read = any(reader in modules for reader in readers)
            is_read |= TORCH in modules and name.startswith(NATIVE_PREFIXES)
            if is_read and os.environ.get(name) != self._before_tests.get(name):
                self._too_late(f"sets {name} before a test imports what reads it")
                self._session.shouldstop, self._too_late = "gpulane starts this file again", None
                return

    def _check_order(self, modules: Mapping[str, object]) -> None:
        """Keeps an import from working, or from patching, only because another one came first."""
        passed_over = None
        for name in self._effects.required:
            if name not in modules and self._hidden.holds(name):
                passed_over = name
            elif name in modules and passed_over:
                self._start_again(f"imports {name} before {passed_over}", None)

    def _check_required(self) -> None:
        """Keeps a file from seeing what a module that it never imports has registered or patched."""
        if unused := [name for name in self._effects.required if self._hidden.holds(name)]:
            self._start_again(f"does not import {unused[0]}", None)

    def _on_conflict(self, reason: str, module: str | None = None) -> None:
        if self._watching:
            self._start_again(reason, module if module in self._effects.learnt else None)

    def _before_import(self, modules: Mapping[str, object]) -> None:
        effects = self._effects
        if not self._watching:
            self._check_late_import(modules)
            return
        self._check_order(modules)
        if problem := effects.conditions.problem(modules):
            self._on_conflict(problem[1], problem[0])
        learnt = [name for name in filter(effects.learnt.__contains__, modules) if not is_standard(name)]
        if learnt and _situation() != self._situation:
            self._on_conflict("changes its folder, or traces its imports", learnt[-1])
        if self._changed:
            for name in learnt:
                # Only the module itself knows which variables its native code reads.
                if (file_of(modules[name]) or "").endswith(tuple(EXTENSION_SUFFIXES)) and self._set_for(name):
                    self._on_conflict(f"sets a variable that {name} may read", name)
        if module := effects.journal.replay(modules, self._set_on_import):
            self._on_conflict(f"changes what {module} finds on import", module)

    def _set_for(self, module: str) -> bool:
        own_prefix = module.lstrip("_").partition(".")[0].upper()
        return any(name.startswith((own_prefix, *NATIVE_PREFIXES)) for name in self._changed)

    def _set_on_import(self, name: str, value: str | None) -> bool:
        """Sets a variable as a module did, unless torch, which was loaded first, should have seen it."""
        if self._matters(name) and value != os.environ.get(name) and self._hidden.holds(TORCH):
            return False
        self._at_fork[name] = value
        apply_changes({name: value})
        return True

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

    def _matters(self, name: str) -> bool:
        effects = self._effects
        return effects.has_base and (name in effects.variables or name.startswith(NATIVE_PREFIXES))

    def _check(self, name: str, value: str | None) -> None:
        if value == self._at_fork.get(name):
            self._changed.discard(name)
            return
        self._changed.add(name)
        if self._matters(name):
            self._start_again(f"sets {name}", None)


def _situation() -> tuple[object, ...]:
    monitoring = getattr(sys, "monitoring", None)
    coverage = monitoring and monitoring.get_tool(monitoring.COVERAGE_ID)
    return os.stat(".").st_ino, sys.gettrace(), coverage
