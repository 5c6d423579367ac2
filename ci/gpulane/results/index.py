"""Finds plans, attempts and JUnit files, however artifact downloads have nested, flattened or copied them."""

import hashlib
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpulane.model.attempts import Attempt, Manifest
from gpulane.results.attempts import SUFFIX, read_attempt, read_manifest
from gpulane.results.folder import JUNIT_FILE, PLAN, PREVIOUS
from gpulane.results.junit.names import OWN_NAME
from gpulane.results.kept_files import is_kept
from gpulane.util.errors import InputError

logger = logging.getLogger(__name__)

_MANIFEST_START = b'{"record":"manifest"'
_OWN_ROOT = f'<testsuites name="{OWN_NAME}"'.encode()
_PLANS = re.compile(rf'<property name="{OWN_NAME}\.plans" value="([^"]*)"'.encode())


@dataclass
class ResultFiles:
    """The input files by kind, and the errors met while looking for them."""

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
        """Reads the most complete copy. Raises InputError if one can no longer be read."""
        if self.held:
            return self.held
        try:
            return max(map(read_attempt, self.copies), key=_completeness)
        except OSError as error:
            raise InputError(
                f"{error.filename or self.copies[0]}: cannot be read: {error.strerror}"
            ) from None


@dataclass
class AttemptIndex:
    """The manifests of all attempts. Records are read later, one job at a time, to save memory."""

    attempts: list[StoredAttempt] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def files(self) -> dict[str, tuple[str, ...]]:
        return {stored.manifest.id: tuple(map(str, stored.copies)) for stored in self.attempts}


def find_results(paths: Sequence[Path]) -> ResultFiles:
    """Finds the result files under `paths`. Raises InputError for a path that does not exist."""
    found = ResultFiles()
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
    logger.debug("plans: %d, attempts: %d, XML: %d", len(found.plans), len(found.attempts), len(found.junit))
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


def junit_to_read(found: ResultFiles, plans: set[str], out: Path) -> tuple[list[Path], list[str]]:
    """Chooses the JUnit files to read, without copies or gpulane's reports of the same results."""
    files = []
    for path in found.junit:
        behind = plans_behind(path) if path.is_file() else None
        if behind is not None:
            beside_plan = path.with_name(PLAN) in found.plans
            last_report = (beside_plan or same_file(path, out / JUNIT_FILE)) and path not in found.named
            has_other_input = len(found.junit) > 1 or found.plans or found.attempts
            if (behind and behind <= plans) or (last_report and has_other_input):
                logger.debug("skipping %s: it is gpulane's report of the same results", path)
                continue
        files.append(path)
    copies = _copies(files)
    notes = [f"{copy} is a copy of {original}, and was counted once." for copy, original in copies.items()]
    return [path for path in files if path not in copies], notes


def plans_behind(path: Path) -> frozenset[str] | None:
    """Reads the ids of the plans that gpulane's own JUnit file covers. None for any other file."""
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


def _walk(root: Path, found: ResultFiles) -> None:
    def unreadable(error: OSError) -> None:
        found.problems.append(f"{error.filename}: cannot be read: {error.strerror}")

    seen: set[str] = set()
    for folder, folders, names in os.walk(root, onerror=unreadable, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or "pyvenv.cfg" in names or os.path.basename(folder) == ".git" or is_kept(folder):
            folders.clear()
            continue
        seen.add(real)
        seen.update(os.path.realpath(path) for path in _folders_to_skip(Path(folder), folders, names))
        folders.sort()
        for name in sorted(names):
            _classify(Path(folder, name), found)


def _folders_to_skip(folder: Path, folders: list[str], names: list[str]) -> list[Path]:
    """Lists folders to skip: an earlier run, and attempts' logs, whose JUnit is already in their records."""
    attempts = list(folder.glob(f"attempts/*{SUFFIX}")) if "attempts" in folders else []
    paths = [folder / "logs" / attempt.name.removesuffix(SUFFIX) for attempt in attempts]
    if attempts or PLAN in names:
        paths.append(folder / PREVIOUS)
    return paths


def _classify(path: Path, found: ResultFiles) -> None:
    if path.name == PLAN:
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
    """Maps each file to an earlier one with the same name and bytes."""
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
    """Whether a kill or a full disk stopped the file before its manifest was written."""
    try:
        with path.open("rb") as file:
            line = file.readline(1 << 20)
            is_all = not file.read(1)
    except OSError:
        return False
    return is_all and not line.endswith(b"\n") and _MANIFEST_START.startswith(line[: len(_MANIFEST_START)])


def _completeness(attempt: Attempt) -> tuple[bool, int, bool]:
    return (attempt.end is not None and attempt.damage is None, len(attempt.records), attempt.damage is None)
