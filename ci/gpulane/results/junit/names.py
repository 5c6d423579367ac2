"""Converts between pytest's node ids and JUnit's class names and names."""

import re
import shlex
from functools import lru_cache

# The name of the root element of the files that gpulane writes, and the prefix of their properties.
OWN_NAME = "gpulane"
OWN_PROPERTIES = tuple(f"{OWN_NAME}.{name}" for name in ("plans", "target", "suite", "prefix"))

_PYTHON_FRAME = re.compile(r"^\s*([^\s:]+\.py):\d+: ", re.MULTILINE)


def is_own(property_name: str) -> bool:
    return property_name.startswith(f"{OWN_NAME}.")


@lru_cache
def dotted(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".").lstrip(".")


def split_node_id(node_id: str) -> tuple[str, str, str]:
    """Splits a node id into file, class name and name. A whole file has no class, as in pytest's JUnit."""
    file, separator, rest = node_id.partition("::")
    if not separator:
        return file, "", dotted(file)
    path, bracket, parameters = rest.partition("[")
    *classes, function = path.split("::")
    return file, ".".join([dotted(file), *classes]), function + bracket + parameters


def join_node_id(file: str, classname: str, name: str) -> str | None:
    """Builds a node id. None unless the class name is that of this file, or of a class in it."""
    module = dotted(file)
    if not classname and name == module:
        return file
    if classname == module:
        return f"{file}::{name}"
    if classname.startswith(f"{module}."):
        return "::".join([file, *classname[len(module) + 1 :].split("."), name])
    return None


def pytest_repro(file: str, classname: str, name: str, traceback: str) -> str | None:
    """Builds the pytest command, if `file` or a frame names the file: a dotted name does not show it."""
    for candidate in (file, *_PYTHON_FRAME.findall(traceback)):
        if not candidate.endswith(".py") or candidate.startswith(("-", "@", ".", "/")):
            continue
        if not classname and name == dotted(candidate):  # a collection error
            return f"python -m pytest {shlex.quote(candidate)}"
        if node_id := join_node_id(candidate, classname, name):
            return f"python -m pytest {shlex.quote(node_id)}"
    return None
