"""Chooses the interpreter that runs a project's tests on this host."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

from gpulane.util.errors import InputError


def find_python(configured: str | None, root: Path | None = None) -> str:
    """The absolute path of the tests' Python. A relative `configured` path starts at `root`.

    gpulane may be installed beside the project's packages or, as by pipx, apart from them.
    """
    if configured:
        name = os.path.expanduser(configured)
        found = shutil.which(os.path.join(root or "", name) if "/" in name else name)
        if not found:
            raise InputError(f"there is no Python at {configured!r}; check --python or the target's `python`")
        return os.path.abspath(found)  # not resolved: a link is what makes a virtual environment
    active = os.environ.get("VIRTUAL_ENV")
    if active and (found := shutil.which("python", path=os.path.join(active, "bin"))):
        return found
    if importlib.util.find_spec("pytest"):
        return sys.executable
    return os.path.abspath(shutil.which("python") or shutil.which("python3") or sys.executable)
