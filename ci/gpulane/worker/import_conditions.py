"""Notices when a test process has changed what a preloaded module found on import."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from .import_graph import ImportGraph
from .locations import file_of, is_standard, is_within
from .snapshot import ABSENT, Change, Snapshot

# pytest and the worker change these in every process.
RUNNER_MODULES = frozenset(
    {"", "__main__", "warnings", "pdb", "pytest", "_pytest", "importlib", __name__.partition(".")[0]}
    | {"_frozen_importlib", "_frozen_importlib_external"}
)
RUNNER_NAMES = frozenset(
    {"stdin", "stdout", "stderr", "excepthook", "unraisablehook", "putenv", "unsetenv", "tempdir", "argv"}
)


class ImportConditions:
    """The search path and the attributes of all modules and their classes, as they were after preloading."""

    def __init__(self, graph: ImportGraph) -> None:
        self._graph, self.snapshot = graph, Snapshot(_is_patch)
        self._path: set[str] = set()

    def update(self) -> None:
        self._path = set(sys.path)
        self.snapshot.update()

    def problem(self, loading: Mapping[str, object]) -> tuple[str, str] | None:
        """Returns one of the modules that an import would now load differently, and the reason."""
        return next(self._problems(loading), None)

    def _problems(self, loading: Mapping[str, object]) -> Iterator[tuple[str, str]]:
        for hook in sys.meta_path:
            if type(hook).__name__ == "AssertionRewritingHook":
                marked: set[str] = getattr(hook, "_must_rewrite", set())
                prefixes = tuple(marked)
                for name in loading:
                    is_marked = name.startswith(prefixes) and is_within(name, marked)
                    if is_marked and _mentions(loading[name], "assert"):
                        yield name, f"has pytest rewrite {name}"
        used = self._graph.imported_by(loading)
        for other, reason in self._replaced(used):
            if not _is_runners(other):
                yield next(name for name in loading if other in self._graph.imported_by([name])), reason
        for change in self.snapshot.changes(used):
            if reader := self._reader(change, loading):
                patched = ".".join(filter(None, (change.module, change.in_class, change.key)))
                yield reader, f"changes {patched} before it imports {reader}"

    def _replaced(self, used: set[str]) -> Iterator[tuple[str, str]]:
        added = [entry for entry in sys.path if entry not in self._path]
        modules = self.snapshot.modules
        for name in used:
            if (now := sys.modules.get(name, ABSENT)) is ABSENT:
                if added and "." not in name and _is_elsewhere(name, added, modules.get(name, ABSENT)):
                    yield name, f"imports another {name} than the preloaded modules found"
            elif now is not modules.get(name, ABSENT):
                yield name, f"replaces {name}"

    def _reader(self, change: Change, loading: Mapping[str, object]) -> str | None:
        """Returns a loading module that may have read the attribute, itself or through what it imports."""
        modules, package = self.snapshot.modules, change.module.partition(".")[0]
        if not (change.in_class or change.module in sys.modules):  # it is hidden, so only its hooks have run
            return None
        reach = self._graph.brought_by(loading, set())
        if package not in reach and not is_standard(package):
            return None
        word = change.in_class if change.key.startswith("__") else change.key
        helpers = (name for name in reach if name not in loading and not is_standard(name))
        for name in (*loading, *helpers):
            if _mentions(modules.get(name), word):
                return next(one for one in (name, *loading) if one in loading and self._uses(one, name))
        return None

    def _uses(self, module: str, other: str) -> bool:
        return other in self._graph.brought_by([module], set())


def _is_runners(module: str) -> bool:
    return module.partition(".")[0] in RUNNER_MODULES


def _is_patch(change: Change) -> bool:
    """Tells a change from outside from the state that modules and Python keep for themselves."""
    module, in_class, key, old, new = change
    if _is_runners(module) or not key.isidentifier() or (key in RUNNER_NAMES and is_standard(module)):
        return False
    if key.startswith("__"):
        return bool(in_class) and (callable(old) or callable(new))
    if old is ABSENT or new is ABSENT:  # importing and hiding a submodule binds and unbinds it
        is_binding = not in_class and any(issubclass(type(one), ModuleType) for one in (old, new))
        return not is_binding and not (in_class and key.startswith("_"))
    return callable(old) or not key.startswith("_")


def _is_elsewhere(name: str, added: list[str], preloaded: object) -> bool:
    if name in sys.builtin_module_names or not PathFinder.find_spec(name, added):
        return False
    found, file = PathFinder.find_spec(name), file_of(preloaded)
    if preloaded is ABSENT or not (found and found.origin and file):
        return preloaded is ABSENT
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
