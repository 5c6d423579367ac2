"""Tells installed modules from the standard library's and from the project's own."""

import functools
import glob
import os
import sys
import sysconfig
from typing import Literal

Location = Literal["standard", "installed", "own"]


@functools.cache
def _folders() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the folders of installed packages, and of the standard library."""
    start = os.getcwd()
    installed = [
        entry
        for entry in map(os.path.abspath, sys.path)
        if os.path.basename(entry) in ("site-packages", "dist-packages")
        or (entry != start and glob.glob(os.path.join(glob.escape(entry), "*.dist-info", "RECORD")))
    ]
    standard = [sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED") or ""]
    return tuple(folder + os.sep for folder in installed), tuple(f + os.sep for f in standard if f)


def location_of_path(path: str) -> Location:
    installed, standard = _folders()
    return "installed" if path.startswith(installed) else "standard" if path.startswith(standard) else "own"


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
