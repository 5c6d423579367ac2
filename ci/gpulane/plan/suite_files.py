"""Finds the files of a pytest suite."""

import os
from pathlib import Path

from gpulane.model.planning import FoundFile
from gpulane.model.project import Suite
from gpulane.plan.discovery import Finder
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
    starts = {
        path: fixed_folder(path) if is_pattern(path) and not os.path.exists(root / path) else path
        for path in suite.paths
    }
    finder = Finder(root, list(starts.values()), suite.args)
    files, faults = [], []
    for path, start in starts.items():
        try:
            found = finder.find(start)
        except InputError as error:
            faults.append(str(error))
            continue
        if start != path:
            kept = matching(["/" + os.path.normpath(path).lstrip("/")], (file.path for file in found))
            found = [file for file in found if file.path in kept]
        if not found:
            faults.append(f"no test file in {path}; {finder.rule}")
        files += found
    return finder.merged(files), faults
