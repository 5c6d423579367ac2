"""Keeps preloaded modules out of sight until the test process imports them.

Otherwise code that forgot `import torch.distributed.tensor` would work here, and fail everywhere else.
"""

import os
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from .import_graph import BOOTSTRAP, ImportGraph

PLAIN_LOADERS = ("SourceFileLoader", "AssertionRewritingHook")


class HiddenModules:
    """Hides the graph's modules.

    It calls `on_conflict` with a reason and a module if an import would load other code, and
    `before_import` with the modules that an import is about to bring back, and `on_edit` with each
    namespace in which it has bound or unbound a submodule.
    """

    def __init__(
        self,
        graph: ImportGraph,
        on_conflict: Callable[[str, str], None],
        before_import: Callable[[Mapping[str, object]], None],
        on_edit: Callable[[dict[str, Any]], None],
    ) -> None:
        self._on_edit = on_edit
        self._graph, self._on_conflict, self._before_import = graph, on_conflict, before_import
        self._hidden = {
            name: sys.modules.pop(name) for name in [*filter(graph.loaded.__contains__, sys.modules)]
        }
        self._imported: set[str] = set()
        self._children = graph.children
        self._unbound: dict[str, dict[str, Any]] = {}  # for a submodule, the namespace that it was taken from
        for parent in self._children.keys() & sys.modules.keys():
            self._unbind_children(parent)
        # Not in sys.meta_path, where later finders go first and `importlib.util.find_spec` would see it.
        self._find_real_spec = BOOTSTRAP._find_spec
        BOOTSTRAP._find_spec = self._find_spec

    def holds(self, name: str) -> bool:
        return name in self._hidden

    def _find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self._hidden:
            return self._find_real_spec(name, path, target)
        if "." not in name and not _is_from(self._hidden[name], spec := self._find_real_spec(name, path)):
            self._on_conflict(f"imports another {name} than the preloaded one", name)
            self._hidden = {
                other: module for other, module in self._hidden.items() if other.partition(".")[0] != name
            }
            return spec
        loader: Any = self
        return ModuleSpec(name, loader)

    def create_module(self, spec: ModuleSpec) -> None:
        """Lets Python make a placeholder, since it would overwrite the real module's `__spec__`."""

    def exec_module(self, placeholder: ModuleType) -> None:
        del sys.modules[placeholder.__name__]
        self._reveal(placeholder.__name__)

    def _reveal(self, name: str) -> None:
        brought = self._graph.brought_by([name], self._imported)
        self._imported |= brought
        revealed = list(filter(brought.__contains__, self._hidden))
        self._before_import({other: self._hidden[other] for other in revealed})
        for other in revealed:
            module = self._hidden.pop(other)
            if sys.modules.setdefault(other, module) is not module:
                self._on_conflict(f"replaces the preloaded {other}", other)
            if other in self._unbound:
                namespace = self._unbound.pop(other)
                namespace.setdefault(other.rpartition(".")[2], module)
                self._on_edit(namespace)
        for other in filter(self._children.__contains__, revealed):
            self._unbind_children(other)

    def _unbind_children(self, parent: str) -> None:
        children = [name for name in self._children.get(parent, ()) if name in self._hidden]
        namespace = getattr(sys.modules[parent], "__dict__", None) if children else None
        if not isinstance(namespace, dict):
            return
        for name in children:
            if namespace.get(attribute := name.rpartition(".")[2], self) is self._hidden[name]:
                del namespace[attribute]
                self._unbound[name] = namespace
        namespace["__getattr__"] = self._attribute_getter(parent, namespace)
        self._on_edit(namespace)

    def _attribute_getter(self, parent: str, namespace: dict[str, Any]) -> Callable[[str], Any]:
        """Lets a hidden module's code find its own imports. It can run through a hook that it left."""
        own_getter = namespace.get("__getattr__")

        def get_attribute(attribute: str) -> Any:
            __tracebackhide__ = True
            name = f"{parent}.{attribute}"
            if name in self._unbound and sys._getframe(1).f_globals.get("__name__") in self._hidden:
                self._reveal(name)
                return namespace[attribute]
            if own_getter:
                return own_getter(attribute)
            raise AttributeError(f"module {parent!r} has no attribute {attribute!r}")

        return get_attribute


def _is_from(module: object, spec: ModuleSpec | None) -> bool:
    own = getattr(module, "__dict__", {}).get("__spec__")
    if own is None:
        return True  # it made itself, so there is nothing to compare
    if spec is None:
        return False
    if type(own.loader) is SourceFileLoader and type(spec.loader).__name__ not in PLAIN_LOADERS:
        return False  # an import hook, such as a type checker's, would change its code
    return own.name != spec.name or os.path.realpath(own.origin or "") == os.path.realpath(spec.origin or "")
