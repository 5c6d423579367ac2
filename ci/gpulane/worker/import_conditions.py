"""Notices when a test process has changed what a preloaded module found on import."""

import operator
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from .import_graph import ImportGraph
from .locations import file_of, is_standard, is_within, namespace_of

# pytest and the worker change these in every process.
RUNNER_MODULES = frozenset(
    {"", "__main__", "warnings", "pdb", "pytest", "_pytest", "importlib", "_frozen_importlib"}
)
RUNNER_NAMES = frozenset(
    {"stdin", "stdout", "stderr", "excepthook", "unraisablehook", "putenv", "unsetenv", "tempdir", "argv"}
)
LARGEST_SETTINGS = 200  # a larger container is taken for a cache
_ABSENT = object()


class ImportConditions:
    """A snapshot of the search path and of every module's variables, taken after preloading."""

    def __init__(self, graph: ImportGraph) -> None:
        self._graph, self._path = graph, set(sys.path)
        self._modules = dict(sys.modules)
        self._variables = {name: dict(namespace_of(module)) for name, module in self._modules.items()}
        self._settings = {
            name: [
                (key, value, _contents(value)) for key, value in variables.items() if _is_setting(key, value)
            ]
            for name, variables in self._variables.items()
            if not is_standard(name)
        }

    def problem(self, loading: Mapping[str, object]) -> tuple[str, str] | None:
        """Returns one of the modules that an import would now load differently, and the reason."""
        users: dict[str, list[str]] = {"builtins": list(loading)}
        for name in loading:
            for used in (name.rpartition(".")[0], *self._graph.imported_by(name)):
                users.setdefault(used, []).append(name)
        return next(self._problems(loading, users), None)

    def _problems(
        self, loading: Mapping[str, object], users: dict[str, list[str]]
    ) -> Iterator[tuple[str, str]]:
        for hook in sys.meta_path:
            if type(hook).__name__ == "AssertionRewritingHook":
                marked: set[str] = getattr(hook, "_must_rewrite", set())
                for name in loading:
                    if is_within(name, marked) and _mentions(loading[name], "assert"):
                        yield name, f"has pytest rewrite {name}"
        added = [entry for entry in sys.path if entry not in self._path]
        for used, names in users.items():
            if used.partition(".")[0] in RUNNER_MODULES:
                continue
            now, before = sys.modules.get(used, _ABSENT), self._modules.get(used, _ABSENT)
            if now is _ABSENT:
                if added and "." not in used and _is_elsewhere(used, added, before):
                    yield names[0], f"imports another {used} than the preloaded modules found"
            elif now is not before:
                yield names[0], f"replaces {used}"
            else:
                for key in self._changed(used):
                    patched = (name for name in names if _mentions(loading[name], key))
                    yield from ((name, f"changes {used}.{key} before it imports {name}") for name in patched)

    def _changed(self, name: str) -> Iterator[str]:
        for key, container, contents in self._settings.get(name, ()):
            if not _are_same(contents, _contents(container)):
                yield key
        before, now = self._variables[name], namespace_of(self._modules[name])
        if _are_same(before.values(), now.values()):
            return
        for key, value in list(now.items()):
            old = before.get(key, _ABSENT)
            if value is old or key in RUNNER_NAMES or not key.isidentifier() or key.endswith("_"):
                continue
            if old is _ABSENT:
                if not issubclass(type(value), ModuleType):
                    yield key
            elif callable(old) or not key.startswith("_"):  # the rest is the module's own state
                yield key


def _is_setting(key: object, value: Any) -> bool:
    is_public = isinstance(key, str) and not key.startswith("_")
    return is_public and type(value) in (dict, list, set) and len(value) <= LARGEST_SETTINGS


def _are_same(these: Collection[object], those: Collection[object]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _contents(container: Any) -> list[object]:
    return [*container, *(container.values() if isinstance(container, dict) else ())]


def _is_elsewhere(name: str, added: list[str], preloaded: object) -> bool:
    if name in sys.builtin_module_names or not PathFinder.find_spec(name, added):
        return False
    found, file = PathFinder.find_spec(name), file_of(preloaded)
    if preloaded is _ABSENT or not (found and found.origin and file):
        return preloaded is _ABSENT
    return os.path.realpath(found.origin) != os.path.realpath(file)


def _mentions(module: object, word: str) -> bool:
    file = file_of(module)
    if not (file and file.endswith(".py")):
        return False
    try:
        source = Path(file).read_bytes()
    except OSError:
        return True
    return word.encode() in source and re.search(rb"\b%b\b" % word.encode(), source) is not None
