"""Finds the logs and JUnit files in files, folders, archives and standard input."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import cast

from gpulane.triage.log_archives import check_member, content, open_zip, tar_members, temporary_copy
from gpulane.triage.log_streams import (
    ZIP_MARKS,
    Budget,
    as_log,
    is_buildkite_json,
    is_tar,
    read_log_file,
    unpack,
)
from gpulane.util.errors import InputError
from gpulane.util.files import decode

DEEPEST_ZIP = 3

_LOG_NAME = re.compile(
    r"(?i)(?:.*\.(?:log|txt|out|err|zip|tar|t[gx]z|tbz2?|tzst|7z|rar)(?:\.\d+)?|[^.]*(?:log|console|stdout"
    r"|stderr)[^.]*)"
    r"(?:\.(?:gz|xz|bz2|zstd?|lz4))?|[^.]+\.(?:gz|xz|bz2|zstd?)"
)
_XML = re.compile(r"(?i)\.xml(?:\.(?:gz|xz|bz2|zstd?))?$")
# These are inputs only if they begin like one.
_OTHER_INPUT = re.compile(r"(?i)\.(?:xml|json)(?:\.(?:gz|xz|bz2|zstd?))?$")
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


@dataclass(frozen=True)
class PassedOver:
    """A file in a folder or archive that is neither a log nor JUnit, by its name and its start."""

    source: str


Input = Log | JunitFile | PassedOver


def open_inputs(arguments: Iterable[str]) -> Iterator[Input]:
    for argument in dict.fromkeys(arguments):
        if argument == "-":
            yield Log("stdin", read_log_file(sys.stdin.buffer, "stdin"))
        elif re.match(r"https?://", argument):
            raise InputError("URLs cannot be read; download the log and give its path")
        else:
            path, found = Path(argument), False
            for item in (
                _folder(path) if os.path.isdir(path) else _file(path, str(path), path.name, named=True)
            ):
                found |= not isinstance(item, PassedOver)
                yield item
            if not found:
                raise InputError(
                    f"{path}: holds no logs (.log, .txt, .out, .gz, .zip) or JUnit files; name the files"
                )


def _folder(folder: Path) -> Iterator[Input]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    names = []
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        # A link to a folder is not followed, since it may lead back here.
        yield from (
            PassedOver(str(Path(parent, name))) for name in folders if Path(parent, name).is_symlink()
        )
        names += [Path(parent, name).relative_to(folder).as_posix() for name in files]
    for name in _without_step_copies(names):
        path = folder / name
        # A broken link to a log is an error, and a pipe would never end.
        if _may_be_input(name) and (path.is_file() or not path.exists()):
            yield from _file(path, str(path), path.name)
        else:
            yield PassedOver(str(path))


def _may_be_input(name: str) -> bool:
    return _is_log_name(name) or bool(_OTHER_INPUT.search(name))


def _is_log_name(path: str) -> bool:
    name = path.rpartition("/")[2]
    return not name.startswith(".") and bool(_LOG_NAME.fullmatch(name)) and not _NOT_LOGS.fullmatch(name)


def _job_of(name: str) -> str:
    return _ORDINAL.sub("", re.sub(r"(?i)\.txt$", "", name)) if _ORDINAL.match(name) else ""


def _without_step_copies(names: list[str]) -> list[str]:
    """Drops repeated logs: Actions' archive has each job whole as `0_job.txt`, and by step in `job/`."""
    whole = {_job_of(name).strip() for name in names if "/" not in name} - {""}
    return sorted(name for name in names if name.rpartition("/")[0].strip() not in whole)


def _is_junit(head: bytes) -> bool:
    """Whether a file begins like JUnit. An empty one does, since it is most likely a truncated report."""
    text = "".join(decode([head[:4096]])[0]).replace("\0", "")
    return not text.strip() or bool(_JUNIT.match(text))


def _open(path: Path) -> BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def _file(
    path: Path, source: str, name: str, budget: Budget | None = None, depth: int = 0, *, named: bool = False
) -> Iterator[Input]:
    """The inputs in a file. `budget` and `depth` are those of the archives that it was copied from."""
    with _open(path) as file:
        size = os.fstat(file.fileno()).st_size
        if file.peek(4).startswith(ZIP_MARKS):
            yield from _zip(path, source, budget or Budget(source, packed=size), depth + 1)
            return
        Budget(source, packed=size).spend(size)  # refuses a huge file before it is read
        head, chunks = unpack(file, source, budget)
        if name.lower().endswith(".xml") and path.is_file() and _is_junit(head):
            yield JunitFile(path, source)
        else:
            yield from _content(
                head, chunks, source, name, budget or Budget(source, size), depth, named=named
            )


def _content(
    head: bytes,
    chunks: Iterator[bytes],
    source: str,
    name: str,
    budget: Budget,
    depth: int,
    *,
    named: bool = False,
) -> Iterator[Input]:
    if is_tar(head):
        yield from _tar(chunks, source, budget, depth + 1)
    elif _XML.search(name) and _is_junit(head):
        with temporary_copy(chunks, "junit.xml") as copy:
            yield JunitFile(copy, source)
    elif named or _is_log_name(name) or is_buildkite_json(head):
        yield Log(source, as_log(head, chunks, source), _job_of(name), named)
    else:
        yield PassedOver(source)


def _check_depth(source: str, depth: int) -> None:
    if depth > DEEPEST_ZIP:
        raise InputError(f"{source}: lies deeper than the limit of {DEEPEST_ZIP} archives; unpack it first")


def _tar(chunks: Iterator[bytes], source: str, budget: Budget, depth: int) -> Iterator[Input]:
    _check_depth(source, depth)
    for name, member in tar_members(chunks, source):
        if member is None or not _may_be_input(name) or "/._" in f"/{name}":
            yield PassedOver(f"{source}/{name}")
            continue
        with temporary_copy(member, "member") as copy:
            yield from _file(copy, f"{source}/{name}", name, budget, depth)


def _zip(path: Path, source: str, budget: Budget, depth: int) -> Iterator[Input]:
    _check_depth(source, depth)
    with open_zip(path, source) as archive:
        # Some of Windows' tools write backslashes. Two members can have one name.
        members = [(member.filename.replace("\\", "/"), member) for member in archive.infolist()]
        names = set(_without_step_copies([name for name, _ in members if not name.startswith("__MACOSX/")]))
        wanted = sorted((pair for pair in members if pair[0] in names), key=lambda pair: pair[0])
        # zipfile gives no more than these sizes.
        budget.spend(sum(member.file_size for name, member in wanted if _may_be_input(name)))
        for name, member in wanted:
            inner = f"{source}/{name}"
            if not _may_be_input(name):
                yield from [] if name.endswith("/") else [PassedOver(inner)]
                continue
            check_member(member, inner)
            with archive.open(member) as file:
                if cast(BufferedReader, file).peek(4).startswith(ZIP_MARKS):
                    with temporary_copy(content(file), "inner.zip") as copy:
                        yield from _zip(copy, inner, budget, depth + 1)
                else:
                    yield from _content(*unpack(file, inner, budget), inner, name, budget, depth)
