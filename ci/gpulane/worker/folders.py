"""Translates between the project's root, from which tasks and events name files, and the working folder."""

import os

ROOT_VARIABLE = "_GPULANE_ROOT"  # launch.py sets it when it moves to a suite's `workdir`

_START = os.getcwd()
ROOT = os.environ.get(ROOT_VARIABLE) or _START


def as_seen_here(name: str) -> str:
    """Spells a file or node id of the project as a process in the working folder must."""
    path, colons, test = name.partition("::")
    if ROOT == _START or not path or os.path.isabs(path):
        return name
    return os.path.relpath(os.path.join(ROOT, path), _START) + colons + test
