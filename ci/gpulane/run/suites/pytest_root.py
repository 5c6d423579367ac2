"""Finds the options that give a command for a few tests the root, config and conftests of the whole run."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from gpulane.plan.pytest_settings import SETTINGS_FILES
from gpulane.run.protocol import Listed
from gpulane.util.spelling import as_argument


def pinning_options(listed: Listed, arguments: Iterable[str], start: Path) -> list[str]:
    """Returns no option where pytest, started in `start`, would find the same from `arguments` alone."""

    def locate(name: str) -> Path:
        return Path(os.path.abspath(start / name.partition("::")[0]))

    paths = [locate(argument) for argument in arguments if not argument.startswith("-")]
    paths = list(filter(os.path.exists, paths))
    options = []
    if not all(_leads_to(locate(listed.root), path) for path in paths):
        config = as_argument(listed.config or os.devnull)
        options += ["-c", config, f"--rootdir={listed.root}", f"--confcutdir={listed.conftest_limit}"]
    for folder in listed.conftests:
        if not any(path.is_relative_to(locate(folder)) for path in paths):
            # pytest loads the conftest of a folder that it is given, even if it ignores all that is in it.
            options += [as_argument(folder), f"--ignore-glob={glob.escape(folder)}/*"]
    return options


def _leads_to(root: Path, path: Path) -> bool:
    """Tells whether pytest's search upwards from `path` passes nothing that could stop it before `root`."""
    between = (folder for folder in (path, *path.parents) if root in folder.parents)
    marks = (folder / name for folder in between for name in (*SETTINGS_FILES, "setup.py"))
    return path.is_relative_to(root) and not any(map(os.path.isfile, marks))
