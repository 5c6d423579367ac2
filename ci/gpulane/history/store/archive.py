"""A record is a zip of JSON files. Tests are sorted and stored in blocks, so one is found without the rest.

run.json            the summary
metrics.json
N/details.json      the environment and the files' times of the summary's Nth sheet
N/index.json        the first test of each block
N/B.json            block B
"""

import bisect
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from gpulane.model.history import (
    ABSENT,
    Group,
    Metric,
    ResultRow,
    RunRecord,
    RunSummary,
    Status,
    SuiteDetails,
)
from gpulane.util import limits
from gpulane.util.data import SCHEMA_VERSION

T = TypeVar("T")

BLOCK_TESTS = 1024

_LETTERS: dict[Status, str] = {"passed": "p", "flaky": "r", "failed": "f", "skipped": "s", "absent": "-"}
_STATUSES = {letter: status for status, letter in _LETTERS.items()}
_DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


class DamagedError(Exception):
    pass


class _Version(msgspec.Struct):
    schema_version: int


class _Block(msgspec.Struct, gc=False):
    tests: list[str]
    statuses: str  # a letter each
    milliseconds: list[Annotated[int, msgspec.Meta(ge=0, le=10**12)]]
    fingerprints: dict[int, tuple[str, ...]] = {}  # by position

    def __post_init__(self) -> None:
        if not len(self.tests) == len(self.statuses) == len(self.milliseconds):
            raise ValueError("its columns differ in length")

    def row(self, index: int) -> ResultRow:
        status = _STATUSES.get(self.statuses[index], "absent")
        return ResultRow(status, self.milliseconds[index] / 1000, self.fingerprints.get(index, ()))


def encode_record(record: RunRecord) -> bytes:
    """Encodes a record. The same record always gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in _members(record):
            data = msgspec.json.encode(content, order="deterministic")
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _members(record: RunRecord) -> Iterator[tuple[str, object]]:
    yield "run.json", record.summary
    yield "metrics.json", record.metrics
    for number, sheet in enumerate(record.summary.sheets):
        rows = record.rows[sheet.group]
        tests = sorted(rows)
        yield f"{number}/details.json", record.details[sheet.group]
        yield f"{number}/index.json", tests[::BLOCK_TESTS]
        for block, start in enumerate(range(0, len(tests), BLOCK_TESTS)):
            yield f"{number}/{block}.json", _to_block(tests[start : start + BLOCK_TESTS], rows)


def _to_block(tests: list[str], rows: dict[str, ResultRow]) -> dict[str, object]:
    own = [rows[test] for test in tests]
    return {
        "tests": tests,
        "statuses": "".join(_LETTERS[row.status] for row in own),
        "milliseconds": [_milliseconds(row.seconds) for row in own],
        "fingerprints": {str(index): row.fingerprints for index, row in enumerate(own) if row.fingerprints},
    }


def _milliseconds(seconds: float) -> int:
    """Rounds a time to three digits: the rest is noise, and does not compress."""
    return round(float(f"{min(seconds, 1e9) * 1000:.3g}")) if seconds > 0 else 0


class StoredRun:
    """A record's file. An unreadable summary raises DamagedError; later damage is left in `damage`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage = ""
        self._indexes: dict[Group, list[str]] = {}
        self._checked = False
        version = self._read("run.json", _Version).schema_version
        if version > SCHEMA_VERSION:
            raise DamagedError(f"it is in format {version}; upgrade gpulane to read it")
        self.summary = self._read("run.json", RunSummary)
        if not _is_well_formed(self.summary):
            raise DamagedError("its id, commit or time is not valid")
        self.sheets = {sheet.group: sheet for sheet in self.summary.sheets}
        self._numbers = {sheet.group: number for number, sheet in enumerate(self.summary.sheets)}

    def row(self, group: Group, test: str) -> ResultRow:
        number = bisect.bisect_right(self._index(group), test) - 1
        if number < 0:
            return ABSENT
        block = _block(self, f"{self._numbers[group]}/{number}.json")
        index = bisect.bisect_left(block.tests, test)
        return block.row(index) if block.tests[index : index + 1] == [test] else ABSENT

    def rows(self, group: Group) -> Iterator[tuple[str, ResultRow]]:
        for number in range(len(self._index(group))):
            block = _block(self, f"{self._numbers[group]}/{number}.json")
            yield from zip(block.tests, map(block.row, range(len(block.tests))), strict=True)

    def details(self, group: Group) -> SuiteDetails:
        details = self.part(f"{self._numbers[group]}/details.json", SuiteDetails, SuiteDetails())
        files = {file: timing for file, timing in details.files.items() if 0 <= timing.seconds <= 1e9}
        return SuiteDetails(environment=details.environment, files=files, footprints=details.footprints)

    def metrics(self) -> tuple[Metric, ...]:
        return self.part("metrics.json", tuple[Metric, ...], ())

    def is_sound(self) -> bool:
        """Checks every part."""
        if not self._checked and not self.damage:
            self._checked = True
            for group in self.sheets:
                self.details(group)
                for number in range(len(self._index(group))):
                    _block(self, f"{self._numbers[group]}/{number}.json")
        return not self.damage

    def part(self, name: str, shape: type[T], empty: T) -> T:
        try:
            return self._read(name, shape)
        except DamagedError as error:
            self.damage = self.damage or str(error)
            return empty

    def _index(self, group: Group) -> list[str]:
        if group not in self._indexes:
            number = self._numbers.get(group)
            self._indexes[group] = [] if number is None else self.part(f"{number}/index.json", list[str], [])
        return self._indexes[group]

    def _read(self, name: str, shape: type[T]) -> T:
        try:
            with _opened(self).open(name) as member:
                return msgspec.json.decode(member.read(limits.HISTORY_RECORD), type=shape)
        except (*_DAMAGE, msgspec.DecodeError) as error:
            raise DamagedError(str(getattr(error, "strerror", None) or error)) from None


def _is_well_formed(summary: RunSummary) -> bool:
    """Checks the id, commit and time, which go into file names."""
    names_fit = re.fullmatch(r"[0-9a-f]{16} [0-9a-f]+", f"{summary.id} {summary.origin.commit}")
    return bool(names_fit) and 0 <= summary.time < 1e11


# Shared by all records, which bounds open files and memory however many there are.
@lru_cache(maxsize=160)
def _opened(run: StoredRun) -> zipfile.ZipFile:
    _check_size("it is", run.path.stat().st_size, limits.HISTORY_RECORD)
    archive = zipfile.ZipFile(run.path)
    sizes = [member.file_size for member in archive.infolist()]
    _check_size("a file in it is", max(sizes, default=0), limits.HISTORY_RECORD)
    _check_size("unpacked, it is", sum(sizes), limits.HISTORY_UNPACKED)
    # zipfile unpacks the other kinds with no bound, whatever size they claim.
    if any(member.compress_type > zipfile.ZIP_DEFLATED for member in archive.infolist()):
        raise DamagedError("it is not compressed with deflate")
    return archive


def _check_size(subject: str, size: int, limit: int) -> None:
    if size > limit:
        raise DamagedError(f"{subject} larger than the limit of {limits.shown(limit)}")


@lru_cache(maxsize=256)
def _block(run: StoredRun, name: str) -> _Block:
    return run.part(name, _Block, _Block([], "", []))
