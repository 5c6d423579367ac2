"""Chooses the interpreter that runs a project's tests on this host."""

import importlib.util
import os
import shutil
import sys

from gpulane.util.errors import InputError


def find_python(configured: str | None) -> str:
    """gpulane may be installed beside the project's packages or, as by pipx, apart from them."""
    if configured:
        found = shutil.which(os.path.expanduser(configured))
        if not found:
            raise InputError(f"there is no Python at {configured!r}; check --python or the target's `python`")
        return os.path.abspath(found)  # not resolved: a link is what makes a virtual environment
    active = os.environ.get("VIRTUAL_ENV")
    if active and (found := shutil.which("python", path=os.path.join(active, "bin"))):
        return found
    if importlib.util.find_spec("pytest"):
        return sys.executable
    return os.path.abspath(shutil.which("python") or shutil.which("python3") or sys.executable)
