"""Chooses the arguments with which pytest shows a failure again."""

from collections.abc import Sequence

from gpulane.run.scheduler import FilePart
from gpulane.util.spelling import as_argument

READABLE_LENGTH = 1000
MOST_LENGTH = 100_000  # Linux allows 128 KiB in one argument, such as that of `bash -c`


def file_arguments(part: FilePart) -> list[str]:
    file = as_argument(part.item.file)
    return [f"{file}::{name}" for name in part.item.select] or [file]


def sequence_arguments(parts: Sequence[FilePart], tests: Sequence[str]) -> list[str]:
    """Names tests that must run in this order. A long list that begins the files is named by the files."""
    length = sum(map(len, tests))
    if length > READABLE_LENGTH:
        whole = [
            t for part in parts if part.collection and part.item.pieces == 1 for t in part.collection.tests
        ]
        if length > MOST_LENGTH or whole[: len(tests)] == list(tests):
            return [argument for part in parts for argument in file_arguments(part)]
    return list(map(as_argument, tests))
