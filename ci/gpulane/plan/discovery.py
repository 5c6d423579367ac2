"""Finds test files for the plan, by pytest's settings alone. pytest itself has the last word in each job."""

import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.planning import FoundFile
from gpulane.plan.pytest_settings import PytestSettings, read_settings
from gpulane.util.errors import InputError
from gpulane.util.files import check_utf8
from gpulane.util.spelling import closest

_VIRTUALENV_MARKS = ("pyvenv.cfg", "conda-meta/history")
_NEVER_DOCTESTS = ("setup.py", "__main__.py")


class Finder:
    """Finds the files of `pytest ARGS PATHS`, run in `root`. A path is a folder, a file or a node id."""

    def __init__(self, root: Path, paths: Sequence[str], args: Sequence[str] = ()) -> None:
        self._root = Path(os.path.abspath(root))
        locations = list(filter(os.path.exists, map(self._locate, paths)))
        self._settings = read_settings(self._root, locations or [self._root], args)
        self._takes_packages = "--pyargs" in (*args, *self._settings.addopts)

    @property
    def rule(self) -> str:
        return (
            f"pytest takes files named {' or '.join(self._settings.python_files)} (its python_files setting)"
        )

    def find(self, path: str) -> list[FoundFile]:
        name, _, test = path.partition("::")
        location = self._locate(path)
        if name and self._takes_packages and not os.path.exists(location):
            return []
        if not name or not os.path.exists(location):
            raise InputError(f"{name or repr(path)}: no such file or folder{_hint(name, location)}")
        shown = self._shown(name, location)
        if not location.is_dir():
            select = (test,) if test else ()
            return [
                FoundFile(path=check_utf8(shown), size=location.stat().st_size, named=True, select=select)
            ]
        if test:
            raise InputError(f'{path}: "::" picks tests from a file, but {name} is a folder; name the file')
        start = len(os.path.join(location, ""))
        prefix = "" if shown == "." else os.path.join(shown, "")
        return [
            FoundFile(path=check_utf8(prefix + entry.path[start:]), size=entry.stat().st_size)
            for entry in _walk(str(location), self._settings, frozenset())
        ]

    def merged(self, files: Iterable[FoundFile]) -> list[FoundFile]:
        """Lists each file once, sorted. Asking for a whole file covers any tests picked from it."""
        by_path: dict[str, FoundFile] = {}
        for file in sorted(files, key=lambda file: file.path):
            absolute = os.path.normpath(os.path.join(self._root, file.path))
            first = by_path.get(absolute, file)
            select = sorted({*first.select, *file.select}) if first.select and file.select else []
            by_path[absolute] = replace(first, named=first.named or file.named, select=tuple(select))
        return list(by_path.values())

    def spelt_alike(self, path: str) -> str:
        """Spells a path or node id as the plan does."""
        name, separator, test = path.partition("::")
        return self._shown(name, self._locate(path)) + separator + test

    def _locate(self, path: str) -> Path:
        return Path(os.path.normpath(self._root / path.partition("::")[0]))

    def _shown(self, name: str, location: Path) -> str:
        """Makes a path relative if it can, so that the plan is the same wherever the checkout lies."""
        if location.is_relative_to(self._root) or not os.path.isabs(name):
            return os.path.relpath(location, self._root)
        real, real_root = location.resolve(), self._root.resolve()
        return str(real.relative_to(real_root) if real.is_relative_to(real_root) else location)


def _hint(name: str, location: Path) -> str:
    if "\\" in name:
        return "; write it with forward slashes"
    try:
        match = closest(location.name, os.listdir(location.parent)) if name else None
    except (OSError, ValueError):
        return ""
    return f'; did you mean "{Path(name).parent / match}"?' if match else ""


def _walk(folder: str, settings: PytestSettings, above: frozenset[str]) -> Iterator[os.DirEntry[str]]:
    real = os.path.realpath(folder)
    if real in above:  # a link that leads in a circle
        return
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not entry.is_symlink() or os.path.exists(entry.path)]
    except OSError as error:
        raise InputError(f"{folder}: cannot be searched for tests: {error.strerror}") from None
    for entry in entries:
        if entry.is_dir():
            if _enters(entry, settings):
                yield from _walk(entry.path, settings, above | {real})
        elif entry.is_file() and _holds_tests(entry, settings):
            yield entry


def _enters(folder: os.DirEntry[str], settings: PytestSettings) -> bool:
    if folder.name == "__pycache__" or matches_pattern(folder.path, settings.norecursedirs):
        return False
    is_virtualenv = any(os.path.isfile(os.path.join(folder.path, mark)) for mark in _VIRTUALENV_MARKS)
    return settings.enter_virtualenvs or not is_virtualenv


def _holds_tests(file: os.DirEntry[str], settings: PytestSettings) -> bool:
    if file.name.endswith(".py") and matches_pattern(file.path, settings.python_files):
        return True
    if file.name in _NEVER_DOCTESTS or not matches_pattern(file.path, settings.doctest_globs):
        return False
    try:
        with open(file.path, "rb") as lines:
            return any(b">>>" in line for line in lines)
    except OSError:
        return True  # pytest will say what is wrong with it


def matches_pattern(path: str, patterns: Iterable[str]) -> bool:
    """Matches as pytest does: a pattern with a slash is for the path's end, any other for the name."""
    name = os.path.basename(path)
    return any(
        fnmatchcase(path, os.path.join("*", pattern)) if "/" in pattern else fnmatchcase(name, pattern)
        for pattern in patterns
    )
