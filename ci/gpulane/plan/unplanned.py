"""Compares the files that pytest lists in a job with the plan's, which were found without pytest."""

import os
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

from gpulane.model.attempts import Listing
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Suite
from gpulane.plan.suite_files import pattern_matches, start_of
from gpulane.util.patterns import matching


def compare(plan: Plan, job: Job, listed: Sequence[str], root: Path) -> Listing:
    """Deals unplanned files by their names alone, so shards agree on one even if they differ on others."""
    siblings = (other for other in plan.jobs if (other.target, other.suite) == (job.target, job.suite))
    planned = {_absolute(item.file, root): item for other in siblings for item in other.items}
    found = {_absolute(file, root): file for file in listed}
    new = [file for path, file in found.items() if path not in planned]
    return Listing(
        unplanned={
            file: zlib.crc32(file.encode()) % job.shards + 1
            for file in _in_suite(plan.suites[job.suite], new, planned.keys(), root)
        },
        ignored=tuple(
            sorted(item.file for path, item in planned.items() if not (item.named or path in found))
        ),
    )


def _in_suite(suite: Suite, files: Sequence[str], planned: Collection[Path], root: Path) -> list[str]:
    """Applies `exclude` and the patterns in `paths`, which pytest does not know."""
    starts = {path: start_of(path, root) for path in suite.paths}
    patterns = [path for path, start in starts.items() if start != path]
    searched = [_absolute(starts[pattern], root) for pattern in patterns]
    whole = [_absolute(path, root) for path, start in starts.items() if start == path]
    matched = {file for pattern in patterns for file in pattern_matches(pattern, files)}
    excluded = matching(suite.exclude, [*files, *(f"{file}/conftest.py" for file in files)])

    def belongs(file: str) -> bool:
        path = _absolute(file, root)
        if os.path.isdir(path):  # its conftest fails or skips
            if any(other.is_relative_to(path) for other in planned):
                return True
            if f"{file}/conftest.py" in excluded:
                return False
        only_by_pattern = any(map(path.is_relative_to, searched)) and not any(map(path.is_relative_to, whole))
        return file not in excluded and (file in matched or not only_by_pattern)

    return list(filter(belongs, files))


def _absolute(name: str, root: Path) -> Path:
    return Path(os.path.abspath(root / name.partition("::")[0]))
