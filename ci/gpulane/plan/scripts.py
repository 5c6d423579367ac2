"""Finds the files of a suite of many scripts."""

import glob
import os
from pathlib import Path

from gpulane.model.planning import FoundFile
from gpulane.model.project import Suite

_NOT_SCRIPTS = ("__init__.py", "conftest.py")


def find_scripts(suite: Suite, root: Path) -> tuple[list[FoundFile], list[str]]:
    """Finds the scripts, with an error for each pattern that matches none: they may have been moved."""
    files: dict[str, FoundFile] = {}
    faults = []
    for pattern in suite.paths:
        names = [pattern] if (root / pattern).is_file() else _matches(pattern, root)
        for name in map(os.path.normpath, names):
            files[name] = FoundFile(path=name, size=(root / name).stat().st_size, named=True)
        if not names:
            hint = f'; for those in that folder, write "{Path(pattern, "*.py")}"' * (root / pattern).is_dir()
            faults.append(f"no .py or .sh file matches {pattern}{hint}")
    return [files[name] for name in sorted(files)], faults


def _matches(pattern: str, root: Path) -> list[str]:
    names = glob.iglob(pattern, root_dir=root, recursive=True)
    scripts = (name for name in names if name.endswith((".py", ".sh")) and (root / name).is_file())
    return [name for name in scripts if os.path.basename(name) not in _NOT_SCRIPTS]
