"""Spells a report's paths so that they open from the folder in which the user stands."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from gpulane.util.spelling import as_argument


@dataclass(frozen=True)
class LocalPaths:
    results: Path | None = None  # where the paths of logs start
    root: Path | None = None  # where test ids and repro commands start

    def source(self, name: str) -> str:
        return _under(self.results, name)

    def test(self, name: str) -> str:
        file, colons, rest = name.partition("::")
        return _under(self.root, file) + colons + rest

    def command(self, command: str) -> str:
        folder = from_here(self.root) if self.root else "."
        return command if folder == "." else f"(cd {shlex.quote(as_argument(folder))} && {command})"


def from_here(path: Path) -> str:
    """Spells a path as relative if it lies in or above the working folder, and else as absolute."""
    real, here = Path(os.path.realpath(path)), Path.cwd()
    if real.is_relative_to(here) or here.is_relative_to(real):
        return os.path.relpath(real, here)
    return str(real) if path.is_absolute() else str(path)


def _under(folder: Path | None, name: str) -> str:
    return from_here(folder / name) if folder and name and os.path.exists(folder / name) else name
