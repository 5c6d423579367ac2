"""Manages what `gpulane run` keeps in a results folder besides the plan and the attempts."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpulane.model.attempts import Manifest
from gpulane.model.runs import BaselineOptions, Settings
from gpulane.results.attempts import SUFFIX, read_manifest
from gpulane.results.locks import FolderLock
from gpulane.results.plan_secrets import args_without_secrets
from gpulane.util.data import SCHEMA_VERSION, Data
from gpulane.util.errors import InputError
from gpulane.util.files import check_utf8, write_bytes
from gpulane.util.limits import MEBIBYTE

PLAN, SELECTION, PREVIOUS = "plan.json", "run.json", "previous"
JUNIT_FILE, JSON_FILE, SUMMARY_FILE, PAGE_FILE = "junit.xml", "report.json", "summary.md", "report.html"
PAGE_FOLDER = "report-files"  # what the page links to: its logs as pages, and its style sheet
REPORTS = (JUNIT_FILE, JSON_FILE, SUMMARY_FILE, PAGE_FILE)


class StoredSelection(Data, frozen=True, kw_only=True):
    """The jobs and settings of a run, stored so that `--resume` can go on in the same way."""

    schema_version: int = SCHEMA_VERSION
    plan: str
    jobs: tuple[str, ...]
    settings: Settings = Settings()
    against: BaselineOptions = BaselineOptions()


def make_results_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True)
    except FileExistsError:
        if not out.is_dir():
            raise
    else:
        (out / ".gitignore").write_text("*\n")  # or `git add --all` would commit every log


@contextlib.contextmanager
def readying(out: Path) -> Iterator[None]:
    """Makes the results folder. Being unable to write there is a mistake in the call."""
    check_utf8(str(out.absolute()))
    try:
        make_results_folder(out)
        yield
    except OSError as error:
        if is_disk_full(error):
            raise  # no mistake of the caller's
        raise InputError(
            f"{out}: results cannot be written there: {error.strerror}; choose another --out"
        ) from None


def open_lock(out: Path) -> contextlib.closing[FolderLock]:
    """Makes the results folder, and opens its locks. A full disk is left for the next write to report."""
    with contextlib.suppress(OSError), readying(out):
        pass
    return contextlib.closing(FolderLock(out))


def read_selection(out: Path, plan: str) -> StoredSelection | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        selection = msgspec.json.decode((out / SELECTION).read_bytes(), type=StoredSelection)
        return selection if selection.plan == plan else None
    return None


def write_selection(out: Path, selection: StoredSelection) -> None:
    if args := selection.settings.args:
        selection = replace(selection, settings=replace(selection.settings, args=args_without_secrets(args)))
    write_bytes(out / SELECTION, msgspec.json.encode(selection) + b"\n")


def attempt_files(out: Path, *, live: bool = False) -> Iterator[tuple[Path, Manifest | None]]:
    """Yields each attempt's file with its manifest, or with None if that cannot be read.

    Where another run is `live`, such a file is left out, since that run may only just have made it.
    """
    for path in sorted((out / "attempts").glob(f"*{SUFFIX}")):
        try:
            yield path, read_manifest(path)
        except InputError:
            if not live:
                yield path, None


def set_aside(out: Path, attempts: Collection[Path]) -> None:
    """Moves an earlier run to `previous/`, where a forgotten --resume can still find it."""
    if not attempts:
        return
    previous = out / PREVIOUS
    for path in _replaced(previous, attempts):  # and no more, since the folder may be the user's
        shutil.rmtree(previous / "logs" / path.name.removesuffix(SUFFIX), ignore_errors=True)
        path.unlink()
    for folder in ("attempts", "logs"):
        (previous / folder).mkdir(parents=True, exist_ok=True)
    for name in (PLAN, SELECTION):
        with contextlib.suppress(FileNotFoundError):
            shutil.copy(out / name, previous)
    for path in attempts:
        logs = out / "logs" / path.name.removesuffix(SUFFIX)
        path.rename(previous / "attempts" / path.name)
        with contextlib.suppress(FileNotFoundError):
            logs.rename(previous / "logs" / logs.name)


def _replaced(previous: Path, attempts: Collection[Path]) -> list[Path]:
    """Lists the attempts in `previous` that give way to these: all but those of their plan's other jobs."""
    coming = [m for path, m in attempt_files(previous.parent) if m and path in attempts]
    plans, jobs = {manifest.plan for manifest in coming}, {manifest.job for manifest in coming}
    return [path for path, m in attempt_files(previous) if not m or m.plan not in plans or m.job in jobs]


def set_unreadable_aside(out: Path, attempt: Path) -> None:
    """Moves an unreadable attempt to `previous/`. The resumed run does its work again."""
    (out / PREVIOUS / "attempts").mkdir(parents=True, exist_ok=True)
    attempt.rename(out / PREVIOUS / "attempts" / attempt.name)


def remove_reports(out: Path) -> None:
    """Deletes earlier reports, so that a killed run leaves no green one for the CI engine to publish."""
    for name in REPORTS:
        for path in (out / name, *out.glob(f".{name}.*.partial")):
            path.unlink(missing_ok=True)
    remove_page_files(out)


def remove_page_files(out: Path) -> None:
    """Deletes the pages of logs and no more, since the folder may be the user's."""
    folder = out / PAGE_FOLDER
    with contextlib.suppress(OSError):
        if folder.is_symlink():  # pages would be written through it
            folder.unlink()
        for path in sorted(folder.rglob("*"), reverse=True):
            if path.is_symlink() or path.name.endswith(".log.html"):
                path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


class DiskReserve:
    """Disk space held back for the reports, in case the tests fill the disk."""

    SIZE = 4 * MEBIBYTE

    def __init__(self, out: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=out)  # noqa: SIM115 (held until closed)
        with contextlib.suppress(OSError, AttributeError):
            share = min(self.SIZE, shutil.disk_usage(out).free // 4)
            os.posix_fallocate(self._file.fileno(), 0, share)

    def close(self) -> None:
        self._file.close()
