"""Finds the logs and JUnit files in files, folders, ZIPs and standard input."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import IO, cast

from gpulane.triage.log_streams import ZIP_MARKS, Budget, read_log_file
from gpulane.util.errors import InputError
from gpulane.util.files import decode

DEEPEST_ZIP = 3

_LOG_NAME = re.compile(
    r"(?i)(?:.*\.(?:log|txt|out|err|zip)(?:\.\d+)?|[^.]*(?:log|console|stdout|stderr)[^.]*)"
    r"(?:\.(?:gz|xz|bz2|zst))?"
)
_NOT_LOGS = re.compile(
    r"(?i)CMakeLists\.txt|CMakeCache\.txt|(?:requirements|constraints|licen[cs]e|readme|changelog).*"
)
_JUNIT = re.compile(r"\s*(?:<\?.*?\?>\s*|<!.*?>\s*){0,8}<testsuites?[\s>/]", re.DOTALL)
_ORDINAL = re.compile(r"^-?\d+_")


@dataclass(frozen=True)
class Log:
    source: str
    chunks: Iterable[bytes]  # to be read once, and before the next log is asked for
    job: str = ""
    named: bool = True  # the user named it, rather than the folder that it is in


@dataclass(frozen=True)
class JunitFile:
    path: Path  # may be gone once the next input is asked for
    source: str


def open_inputs(arguments: Iterable[str]) -> Iterator[Log | JunitFile]:
    for argument in dict.fromkeys(arguments):
        if argument == "-":
            yield Log("stdin", read_log_file(sys.stdin.buffer, "stdin"))
        elif re.match(r"https?://", argument):
            raise InputError("URLs cannot be read; download the log and give its path")
        elif os.path.isdir(argument):
            yield from _folder(Path(argument))
        else:
            yield from _file(Path(argument), named=True)


def _folder(folder: Path) -> Iterator[Log | JunitFile]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    names = []
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in files)
        names += [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    reports = [name for name in sorted(names) if _is_junit_file(folder / name)]
    logs = _without_step_copies([name for name in names if _is_log_name(name)])
    if not logs and not reports:
        raise InputError(
            f"{folder}: holds no logs (.log, .txt, .out, .gz, .zip) or JUnit files; name the files"
        )
    for name in logs:
        yield from _file(folder / name, named=False)
    yield from (JunitFile(folder / name, str(folder / name)) for name in reports)


def _is_log_name(path: str) -> bool:
    name = path.rpartition("/")[2]
    return not name.startswith(".") and bool(_LOG_NAME.fullmatch(name)) and not _NOT_LOGS.fullmatch(name)


def _job_of(name: str) -> str:
    return _ORDINAL.sub("", re.sub(r"(?i)\.txt$", "", name)) if _ORDINAL.match(name) else ""


def _without_step_copies(names: list[str]) -> list[str]:
    """Drops repeated logs: Actions' archive has each job whole as `0_job.txt`, and by step in `job/`."""
    whole = {_job_of(name).strip() for name in names if "/" not in name} - {""}
    return sorted(name for name in names if name.rpartition("/")[0].strip() not in whole)


def _is_junit_file(path: Path) -> bool:
    if path.suffix.lower() != ".xml" or not path.is_file():
        return False
    with _open(path) as file:
        return _is_junit(file)


def _is_junit(file: IO[bytes]) -> bool:
    """Whether a file begins like JUnit. An empty one does, since it is most likely a truncated report."""
    head = "".join(decode([file.read(4096)])[0]).replace("\0", "")
    return not head.strip() or bool(_JUNIT.match(head))


def _open(path: Path) -> BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def _file(path: Path, *, named: bool) -> Iterator[Log | JunitFile]:
    source = str(path)
    if _is_junit_file(path):
        yield JunitFile(path, source)
        return
    with _open(path) as file:
        size = os.fstat(file.fileno()).st_size
        if file.peek(4).startswith(ZIP_MARKS):
            found = False
            for item in _zip(path, source, Budget(source, packed=size), depth=1):
                found = True
                yield item
            if named and not found:
                raise InputError(f"{path}: holds no logs (.log, .txt, .out) or JUnit files")
        else:
            Budget(source, packed=size).spend(size)  # refuses a huge file before it is read
            yield Log(source, read_log_file(file, source), _job_of(path.name), named)


def _zip(path: Path, source: str, budget: Budget, *, depth: int) -> Iterator[Log | JunitFile]:
    from gpulane.triage.log_archives import check_member, open_zip, unpacked

    if depth > DEEPEST_ZIP:
        raise InputError(f"{source}: lies deeper than the limit of {DEEPEST_ZIP} ZIPs; unpack it first")
    with open_zip(path, source) as archive:
        # Some of Windows' tools write backslashes. Two members can have one name.
        members = [(member.filename.replace("\\", "/"), member) for member in archive.infolist()]
        logs = set(_without_step_copies([name for name, _ in members if _is_log_name(name)]))
        wanted = [
            (name, member)
            for name, member in sorted(members, key=lambda pair: pair[0])
            if (name in logs or name.lower().endswith(".xml")) and not name.startswith("__MACOSX/")
        ]
        budget.spend(sum(member.file_size for _, member in wanted))  # zipfile gives no more than these
        for name, member in wanted:
            inner = f"{source}/{name}"
            check_member(member, inner)
            with archive.open(member) as file:
                if name not in logs:
                    if _is_junit(file):
                        with unpacked(archive, member, "junit.xml") as copy:
                            yield JunitFile(copy, inner)
                    continue
                if cast(BufferedReader, file).peek(4).startswith(ZIP_MARKS):
                    with unpacked(archive, member, "inner.zip") as copy:
                        yield from _zip(copy, inner, budget, depth=depth + 1)
                else:
                    yield Log(inner, read_log_file(file, inner, budget), _job_of(name), named=False)
