"""Counts what did not run. Where a file's tests are not known, its name stands for them all."""

import re
from collections import Counter
from collections.abc import Iterable

from gpulane.util.data import Data

_FILE = re.compile(r"\.[a-z]{1,5}\Z")
_PIECE = re.compile(r"::\(piece \d+ of \d+\)\Z")
_JOB = re.compile(r"\S+ \d+/\d+")  # a suite's name and shard


class NotRun(Data, frozen=True):
    """The errors that are work with no result. Each is counted once."""

    tests: int = 0
    files: int = 0
    pieces: int = 0  # of files that were split
    jobs: int = 0  # whose tests only the job itself could have listed

    @property
    def total(self) -> int:
        return self.tests + self.files + self.pieces + self.jobs


def count_names(names: Iterable[str]) -> NotRun:
    return NotRun(**Counter(map(_kind, names)))


def _kind(name: str) -> str:
    if "::" in name:
        return "pieces" if _PIECE.search(name) else "tests"
    return "files" if _FILE.search(name) else "jobs" if _JOB.fullmatch(name) else "tests"
