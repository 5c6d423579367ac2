"""Finds the files of a suite."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpulane.model.planning import FoundFile
from gpulane.model.project import Suite
from gpulane.plan.discovery import Finder
from gpulane.plan.scripts import find_scripts
from gpulane.util.errors import InputError
from gpulane.util.patterns import fixed_folder, is_pattern, matching


def files_of(suite: Suite, root: Path) -> tuple[list[str], set[str]]:
    """Returns the files that a suite runs, and those that its `exclude` leaves out."""
    if not suite.traits.lists_tests:
        return [os.path.normpath(suite.script)] if suite.script else [], set()
    found = [file.path for file in find_suite(suite, root)[0]]
    excluded = matching(suite.exclude, found)
    return [path for path in found if path not in excluded], excluded


def find_suite(suite: Suite, root: Path) -> tuple[list[FoundFile], list[str]]:
    """Finds a suite's files, with an error for each path that has none: it may have been renamed."""
    if suite.traits.is_one_test:
        return find_scripts(suite, root)
    starts = {path: start_of(path, root) for path in suite.paths}
    finder = Finder(root, list(starts.values()), suite.args)
    files, faults = [], []
    for path, start in starts.items():
        try:
            found = finder.find(start)
        except InputError as error:
            faults.append(str(error))
            continue
        if start != path:
            kept = pattern_matches(path, (file.path for file in found))
            found = [file for file in found if file.path in kept]
        if not found and _holds_nothing(path, start, root):
            faults.append(f"no test file in {path}; {finder.rule}")
        files += found
    return finder.merged(files), faults


def start_of(path: str, root: Path) -> str:
    """Returns what pytest is given for one of a suite's paths: for a pattern, the folder to search."""
    return fixed_folder(path) if is_pattern(path) and not os.path.exists(root / path) else path


def pattern_matches(pattern: str, files: Iterable[str]) -> set[str]:
    return matching(["/" + os.path.normpath(pattern).lstrip("/")], files)


def _holds_nothing(path: str, start: str, root: Path) -> bool:
    """Tells whether a folder or pattern has no file at all. A plugin or a conftest may collect any."""
    files = (file for file in (root / start).rglob("*") if file.suffix != ".pyc" and file.is_file())
    names = (os.path.relpath(file, root) for file in files)
    return (root / start).is_dir() and not any(names if start == path else pattern_matches(path, names))
