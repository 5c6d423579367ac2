"""Lists the files of a checkout that its commit does not account for."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpulane.util.git import changed_paths

_WRITTEN_BY_TOOLS = ("__pycache__", ".pytest_cache", ".git", ".venv")


def uncommitted_files(root: Path) -> list[str]:
    """The changed and untracked files: all files outside git, and all those of a changed submodule."""
    changed = changed_paths(root, ["HEAD"])
    names: list[str] = []
    for name in (".",) if changed is None else changed:
        names += _walk(root, name) if (root / name).is_dir() else [name]
    return sorted(name for name in names if set(Path(name).parts).isdisjoint(_WRITTEN_BY_TOOLS))


def _walk(root: Path, start: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root / start):
        folders[:] = [name for name in folders if name not in _WRITTEN_BY_TOOLS]
        yield from (os.path.relpath(os.path.join(folder, name), root) for name in files)
