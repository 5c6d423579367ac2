"""Finds plans, attempts and JUnit files, however artifact downloads have nested, flattened or copied them."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpulane.model.attempts import Attempt, Manifest
from gpulane.results.attempts import SUFFIX, read_attempt, read_manifest
from gpulane.results.junit.names import OWN_NAME
from gpulane.util.errors import InputError

PLAN_FILE = "plan.json"
JUNIT_FILE = "junit.xml"
JSON_FILE = "report.json"
SUMMARY_FILE = "summary.md"
PAGE_FILE = "report.html"

_MANIFEST_START = b'{"record":"manifest"'
_OWN_ROOT = f'<testsuites name="{OWN_NAME}"'.encode()
_PLANS = re.compile(rf'<property name="{OWN_NAME}\.plans" value="([^"]*)"'.encode())


@dataclass
class Found:
    """Files by kind, and the trouble met on the way."""

    plans: list[Path] = field(default_factory=list)
    attempts: list[Path] = field(default_factory=list)
    junit: list[Path] = field(default_factory=list)
    named: set[Path] = field(default_factory=set)  # given by name, so never passed over in silence
    problems: list[str] = field(default_factory=list)


@dataclass
class StoredAttempt:
    manifest: Manifest
    copies: list[Path]
    held: Attempt | None = None  # in memory, as a full disk refused some of it

    def read(self) -> Attempt:
        """The fullest copy. Raises InputError if one can no longer be read."""
        if self.held:
            return self.held
        try:
            return max(map(read_attempt, self.copies), key=_fullness)
        except OSError as error:
            raise InputError(
                f"{error.filename or self.copies[0]}: cannot be read: {error.strerror}"
            ) from None


@dataclass
class AttemptIndex:
    """Only manifests, so that the records of one job at a time are in memory."""

    attempts: list[StoredAttempt] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_results(paths: Sequence[Path]) -> Found:
    """Raises InputError for a path that does not exist."""
    found = Found()
    for path in paths:
        if path.is_dir():
            _walk(path, found)
        elif path.exists():
            found.named.add(path)
            kind = found.plans if path.suffix.lower() == ".json" else found.junit
            (found.attempts if path.name.endswith(SUFFIX) else kind).append(path)
        else:
            raise InputError(f"{path}: no such file or folder; name a results folder or a JUnit file")
    for files in (found.plans, found.attempts, found.junit):
        files[:] = _once_each(files, found.named)
    return found


def index_attempts(paths: Iterable[Path], held: Iterable[Attempt] = ()) -> AttemptIndex:
    index = AttemptIndex()
    by_id = {attempt.manifest.id: StoredAttempt(attempt.manifest, [], attempt) for attempt in held}
    for path in paths:
        try:
            manifest = read_manifest(path)
        except InputError as error:
            if _never_began(path):
                index.notes.append(f"{path} ends before its first record does, so it holds no result.")
            else:
                index.problems.append(str(error))
            continue
        by_id.setdefault(manifest.id, StoredAttempt(manifest, [])).copies.append(path)
    index.attempts = list(by_id.values())
    return index


def junit_to_read(found: Found, plans: set[str], out: Path) -> tuple[list[Path], list[str]]:
    """Leaves out what would count a test twice: gpulane's reports of the same results, and copies."""
    files = []
    for path in found.junit:
        behind = plans_behind(path) if path.is_file() else None
        if behind is not None:
            beside_plan = path.with_name(PLAN_FILE) in found.plans
            last_report = (beside_plan or same_file(path, out / JUNIT_FILE)) and path not in found.named
            has_other_input = len(found.junit) > 1 or found.plans or found.attempts
            if (behind and behind <= plans) or (last_report and has_other_input):
                continue
        files.append(path)
    copies = _copies(files)
    notes = [f"{copy} is a copy of {original}, and was counted once." for copy, original in copies.items()]
    return [path for path in files if path not in copies], notes


def plans_behind(path: Path) -> frozenset[str] | None:
    """The ids of the plans that a file of gpulane's own reports on. None for any other file."""
    try:
        with path.open("rb") as file:
            head = file.read(1 << 16)
    except OSError:
        return None
    if _OWN_ROOT not in head[:200]:
        return None
    match = _PLANS.search(head)
    return frozenset(match[1].decode(errors="replace").split() if match else ())


def same_file(a: Path, b: Path) -> bool:
    try:
        return a.samefile(b)
    except OSError:
        return False


def _walk(root: Path, found: Found) -> None:
    def unreadable(error: OSError) -> None:
        found.problems.append(f"{error.filename}: cannot be read: {error.strerror}")

    seen: set[str] = set()
    for folder, folders, names in os.walk(root, onerror=unreadable, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or "pyvenv.cfg" in names or os.path.basename(folder) == ".git":
            folders.clear()
            continue
        seen.add(real)
        seen.update(os.path.realpath(path) for path in _passed_over(Path(folder), folders, names))
        folders.sort()
        for name in sorted(names):
            _sort_file(Path(folder, name), found)


def _passed_over(folder: Path, folders: list[str], names: list[str]) -> list[Path]:
    """An earlier run is no part of this one, and any JUnit among an attempt's logs is in its records."""
    attempts = list(folder.glob(f"attempts/*{SUFFIX}")) if "attempts" in folders else []
    paths = [folder / "logs" / attempt.name.removesuffix(SUFFIX) for attempt in attempts]
    if attempts or PLAN_FILE in names:
        paths.append(folder / "previous")
    return paths


def _sort_file(path: Path, found: Found) -> None:
    if path.name == PLAN_FILE:
        kind = found.plans
    elif path.name.endswith(SUFFIX):
        kind = found.attempts
    elif path.suffix.lower() == ".xml":
        kind = found.junit
    else:
        return
    # "._name" holds macOS metadata. A pipe would block; a broken link is kept, to be reported.
    if not path.name.startswith("._") and (path.is_file() or not path.exists()):
        kind.append(path)


def _once_each(paths: list[Path], named: set[Path]) -> list[Path]:
    unique: dict[str, Path] = {}
    for path in paths:
        real = os.path.realpath(path)
        if real not in unique or path in named:
            unique[real] = path
    return list(unique.values())


def _copies(paths: list[Path]) -> dict[Path, Path]:
    """Each file that has the name and the bytes of an earlier one, with that one."""
    alike: dict[tuple[str, int], list[Path]] = defaultdict(list)
    for path in paths:
        if path.is_file() and (size := path.stat().st_size):
            alike[path.name, size].append(path)
    copies = {}
    for group in (group for group in alike.values() if len(group) > 1):
        originals: dict[bytes | Path, Path] = {}
        for path in group:
            original = originals.setdefault(_digest(path) or path, path)
            if original != path:
                copies[path] = original
    return copies


def _digest(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None


def _never_began(path: Path) -> bool:
    """A kill or a full disk between making the file and writing its manifest."""
    try:
        with path.open("rb") as file:
            line = file.readline(1 << 20)
            is_all = not file.read(1)
    except OSError:
        return False
    return is_all and not line.endswith(b"\n") and _MANIFEST_START.startswith(line[: len(_MANIFEST_START)])


def _fullness(attempt: Attempt) -> tuple[bool, int, bool]:
    return (attempt.end is not None and attempt.damage is None, len(attempt.records), attempt.damage is None)
