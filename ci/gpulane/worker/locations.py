"""Tells installed modules from the standard library's and from the project's own."""

import glob
import os
import sys
from typing import Literal

Location = Literal["standard", "installed", "own"]


def _holds_packages(folder: str) -> bool:
    if os.path.basename(folder) in ("site-packages", "dist-packages"):
        return True
    return folder != os.getcwd() and bool(
        glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD"))
    )


_INSTALLED = tuple(folder + os.sep for folder in map(os.path.abspath, sys.path) if _holds_packages(folder))
_STANDARD = os.path.dirname(os.__file__) + os.sep


def location_of_path(path: str) -> Location:
    return "installed" if path.startswith(_INSTALLED) else "standard" if path.startswith(_STANDARD) else "own"


def file_of(module: object) -> str | None:
    file = namespace_of(module).get("__file__")
    return file if isinstance(file, str) and os.path.isabs(file) else None


def namespace_of(module: object) -> dict[str, object]:
    """Returns a module's variables without running its code, which a lazy module would on any access."""
    try:
        namespace = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}
    return namespace if isinstance(namespace, dict) else {}


def is_standard(name: str) -> bool:
    return name.partition(".")[0] in sys.stdlib_module_names


def is_within(name: str, packages: "set[str] | frozenset[str]") -> bool:
    """Whether the module is one of the packages, or inside one."""
    while name and name not in packages:
        name = name.rpartition(".")[0]
    return bool(name)
