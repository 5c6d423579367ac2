"""Does once, before any fork, the part of pytest's start that is the same for every file."""

import contextlib
import importlib
import operator
import os
from collections.abc import Callable
from functools import partial
from importlib import metadata
from types import ModuleType
from typing import Any

import pytest

from .code_cache import CodeCache

# What pytest asks of the installed distributions, and the file that each answer comes from.
METADATA_FILES = {"entry_points": "entry_points.txt", "files": "RECORD", "metadata": "METADATA"}


class QuickStart:
    """Also a pytest plugin, which takes its caches away before the first test."""

    def __init__(self) -> None:
        from _pytest.config import default_plugins

        self._helpers: dict[ModuleType, frozenset[str]] = {}  # what is neither a hook nor a fixture
        for plugin in default_plugins:
            with contextlib.suppress(ImportError):
                module = importlib.import_module(f"_pytest.{plugin}")
                self._helpers[module] = frozenset(filter(partial(_is_helper, module), vars(module)))
        self.code = CodeCache()
        self._answers: dict[tuple[str, str, int], object] = {}
        self._undo: list[Callable[[], None]] = []
        for distribution in metadata.distributions():
            with contextlib.suppress(Exception):  # pytest will meet the broken metadata itself
                points = self._answers[_key(distribution, "entry_points")] = distribution.entry_points
                if any(point.group == "pytest11" for point in points):
                    for name in ("files", "metadata"):
                        self._answers[_key(distribution, name)] = getattr(distribution, name)

    def install(self, test_file: str) -> None:
        self._undo.append(self.code.install(test_file))
        for name in METADATA_FILES:
            self._answer(name)
        # pytest examines all that `dir` finds in a plugin, once for hooks and once for fixtures.
        for module, helpers in self._helpers.items():
            vars(module)["__dir__"] = partial(operator.sub, vars(module).keys(), helpers)
            self._undo.append(partial(delattr, module, "__dir__"))

    def _answer(self, name: str) -> None:
        plain = getattr(metadata.PathDistribution, name)

        def answer(distribution: metadata.Distribution) -> object:
            key = _key(distribution, name)
            return self._answers[key] if key in self._answers else plain.fget(distribution)

        setattr(metadata.PathDistribution, name, property(answer))
        self._undo.append(lambda: delattr(metadata.PathDistribution, name))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        while self._undo:
            self._undo.pop()()


def _is_helper(module: ModuleType, name: str) -> bool:
    value = vars(module)[name]
    is_fixture = "Fixture" in type(value).__name__ or hasattr(value, "_pytestfixturefunction")
    return not (name.startswith("pytest_") or is_fixture)


def _key(distribution: Any, name: str) -> tuple[str, str, int]:
    folder = str(distribution._path)
    try:
        return folder, name, os.stat(f"{folder}/{METADATA_FILES[name]}").st_mtime_ns
    except OSError:
        return folder, name, 0
