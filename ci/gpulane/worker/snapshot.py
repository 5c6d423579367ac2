"""Remembers the attributes of all modules and their classes, and finds those that were changed since."""

import gc
import operator
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator
from itertools import chain, compress, repeat
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .dict_versions import DictVersions
from .locations import is_standard, namespace_of

ABSENT = object()
LARGEST_SETTINGS = 200  # a larger container is taken for a cache
HEAP_TYPE = 1 << 9  # other classes cannot be changed
_flags_of, _attributes_of = (vars(type)[name].__get__ for name in ("__flags__", "__dict__"))  # no metaclass


class Change(NamedTuple):
    module: str
    in_class: str  # or ""
    key: str
    old: object
    new: object


class _Namespace(NamedTuple):
    module: str
    in_class: str
    now: dict[str, Any]
    before: dict[str, Any]

    def changes(self) -> Iterator[Change]:
        now, before = self.now.copy(), self.before
        differ = map(operator.is_not, now.values(), map(before.get, now, repeat(ABSENT)))
        for key in chain(compress(now, differ), before.keys() - now.keys()):
            if isinstance(key, str):
                yield Change(self.module, self.in_class, key, before.get(key, ABSENT), now.get(key, ABSENT))


class Snapshot:
    def __init__(self, matters: Callable[[Change], bool]) -> None:
        self.modules: dict[str, object] = {}
        self._matters = matters
        self._namespaces: list[_Namespace] = []
        self._indexes: dict[int, int] = {}  # by the id of a namespace's dict
        self._versions: DictVersions | None = None
        self._found: dict[int, list[Change]] = {}
        self._settings: dict[str, list[tuple[str, Any, list[object]]]] = {}
        self._data: dict[int, list[str]] = {}  # the variables whose values may come to hold a test's objects

    def update(self) -> None:
        """Takes the present state for the one to compare with."""
        self.modules = dict(sys.modules)
        for index in self._versions.changed() if self._versions else ():
            self._remember(*self._namespaces[index][:3])
        for name, module in self.modules.items():
            if id(attributes := namespace_of(module)) not in self._indexes:
                self._remember(name, "", attributes)
        self._settings = {}
        for index, keys in self._data.items():
            name, _, _, before = self._namespaces[index]
            if not is_standard(name) and (keys := [key for key in keys if _is_setting(key, before[key])]):
                self._settings[name] = [(key, before[key], _contents(before[key])) for key in keys]
        self._versions = DictVersions([namespace.now for namespace in self._namespaces])

    def changes(self, settings_of: set[str]) -> Iterator[Change]:
        """Yields the changed attributes, and the changed small public containers of these modules."""
        for index in self._versions.changed() if self._versions else ():
            self._found[index] = list(filter(self._matters, self._namespaces[index].changes()))
        yield from chain.from_iterable(self._found.values())
        for name in self._settings.keys() & settings_of:
            for key, container, contents in self._settings[name]:
                is_same = _are_same(contents, _contents(container))
                if not is_same and self._matters(change := Change(name, "", key, contents, container)):
                    yield change

    def overlook(self, attributes: dict[str, Any]) -> None:
        """Saves the search of a namespace in which only the worker has changed something since `changes`."""
        if self._versions and id(attributes) in self._indexes:
            self._versions.overlook(self._indexes[id(attributes)])

    def release(self) -> None:
        """Lets go of the modules' data, so that what a test stores there is destroyed when Python exits."""
        self._settings.clear()
        self._found.clear()
        for index, keys in self._data.items():
            for key in keys:
                self._namespaces[index].before.pop(key, None)

    def _remember(self, module: str, in_class: str, attributes: dict[str, Any]) -> None:
        namespace = _Namespace(module, in_class, attributes, attributes.copy())
        index = self._indexes.setdefault(id(attributes), len(self._namespaces))
        self._namespaces[index : index + 1] = [namespace]
        if in_class:
            return
        self._data.pop(index, None)
        for key, value in namespace.before.items():
            if (kind := type(value)) is FunctionType or kind is ModuleType or kind is str:
                continue
            if issubclass(kind, type):
                self._remember_class(module, key, value)
            elif _is_data(value) and not str(key).startswith("__"):
                self._data.setdefault(index, []).append(key)

    def _remember_class(self, module: str, name: str, found: type) -> None:
        if _flags_of(found) & HEAP_TYPE:
            attributes = gc.get_referents(_attributes_of(found))[0]  # the dict behind the read-only view
            if id(attributes) not in self._indexes:
                home = attributes.get("__module__")
                self._remember(home if isinstance(home, str) else module, name, attributes)


def _is_data(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, (dict, list, set, deque)):
        return True
    is_plain_object = _flags_of(kind) & HEAP_TYPE and not callable(value)
    return bool(is_plain_object) and _attributes_of(kind).get("__module__") not in ("logging", "typing")


def _is_setting(key: object, value: Any) -> bool:
    is_public = isinstance(key, str) and not key.startswith("_")
    return is_public and type(value) in (dict, list, set) and len(value) <= LARGEST_SETTINGS


def _are_same(these: Collection[object], those: Collection[object]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _contents(container: Any) -> list[object]:
    return [*container, *(container.values() if isinstance(container, dict) else ())]
