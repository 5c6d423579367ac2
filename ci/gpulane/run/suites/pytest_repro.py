"""Chooses the arguments with which pytest shows a failure again."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from gpulane.run.scheduler import FilePart
from gpulane.util.spelling import as_argument

READABLE_LENGTH = 1000
MOST_LENGTH = 100_000  # Linux allows 128 KiB in one argument, such as that of `bash -c`


def file_arguments(parts: Iterable[FilePart]) -> list[str]:
    files = {as_argument(part.item.file): part.item.select for part in parts}
    return [name for file, select in files.items() for name in [f"{file}::{n}" for n in select] or [file]]


def sequence_arguments(parts: Sequence[FilePart], tests: Sequence[str]) -> list[str]:
    """Names tests that must run in this order, and the other files that their process had imported.

    In a long list, a file stands for its tests where that changes nothing before the last of them.
    """
    part_of = {test: at for at, part in enumerate(parts) if part.collection for test in part.collection.tests}
    runs = [(parts[at], list(run)) for at, run in groupby(tests, lambda test: part_of.get(test, 0))]
    touched = {part.item.file for part, _ in runs}
    others = [part for part in parts if part.item.file not in touched and not part.broken]
    others.sort(key=lambda part: part.item.file.split("/"))
    imports = [(*file_arguments([part]), f"--deselect={part.item.file}") for part in others]
    arguments = [*map(as_argument, tests), *(argument for pair in imports for argument in pair)]
    if sum(map(len, arguments)) <= READABLE_LENGTH:
        return arguments
    arguments = []
    for count, (part, run) in enumerate(runs, 1):
        whole = list(part.collection.tests) if part.collection and part.item.pieces == 1 else []
        stands_in = run == (whole[: len(run)] if count == len(runs) else whole)
        arguments += file_arguments([part]) if stands_in else map(as_argument, run)
    if sum(map(len, arguments)) > MOST_LENGTH:
        arguments = file_arguments(part for part, _ in runs)
    return [*arguments, *file_arguments(others)]


def shortened(arguments: list[str], files: Collection[str], roots: Sequence[str]) -> list[str]:
    """Replaces a long list of all the suite's files with the suite's own paths."""
    is_all = sum(map(len, arguments)) > READABLE_LENGTH and set(arguments) == set(map(as_argument, files))
    return list(map(as_argument, roots)) if is_all and roots else arguments
