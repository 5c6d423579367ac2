"""Reads test times: plain JSON, PyTorch's test-times.json, pytest-split's .test_durations, and JUnit."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from gpulane.model.report import Case
from gpulane.model.timings import ANY, TimedRun, Timing, TimingTable
from gpulane.results.kept_files import is_kept
from gpulane.util.errors import InputError
from gpulane.util.files import read_text

_FORMATS = "expected {\"file\": seconds}, PyTorch's test-times.json, pytest-split's .test_durations or JUnit"
_CUT_SHORT = ("not-run", "collection", "crash", "timeout", "oom")
_LONGEST_SECONDS = 1e9


def read_timings(path: Path) -> TimedRun:
    """Reads the times of one run, from a file or from a folder with the JUnit files of all its shards."""
    if path.is_dir():
        tables = tables_of(_cases_under(path))
        if not tables:
            raise InputError(f"{path}: the folder holds no JUnit (*.xml) to take timings from")
    elif path.suffix.lower() == ".xml" or (text := read_text(path)).lstrip().startswith("<"):
        tables = tables_of(_cases(path))
    elif not text.strip():
        raise InputError(f"{path}: the file is empty; {_FORMATS}")
    else:
        tables = _json_tables(path, text)
    return TimedRun(source=str(path), tables=tuple(tables))


def _json_tables(path: Path, text: str) -> list[TimingTable]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}); {_FORMATS}") from None
    # Early versions of pytest-split wrote a list of pairs.
    if isinstance(document, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in document):
        document = {str(name): seconds for name, seconds in document}
    if not isinstance(document, dict):
        raise InputError(f"{path}: holds no timings; {_FORMATS}")
    if not document or not all(isinstance(value, dict) for value in document.values()):
        return [TimingTable(files=_by_file(path, document))]
    tables = []
    for target, suites in document.items():
        if not all(isinstance(times, dict) for times in suites.values()):
            raise InputError(f"{path}: {target!r} holds no table of times for each suite; {_FORMATS}")
        tables += [
            TimingTable(target=target, suite=suite, files=_by_file(path, suites[suite])) for suite in suites
        ]
    return tables


def _by_file(path: Path, times: Mapping[str, object]) -> dict[str, Timing]:
    files: dict[str, Timing] = {}
    tests = defaultdict(list)
    for name, seconds in sorted(times.items()):
        if seconds is None:
            continue
        if (
            isinstance(seconds, bool)
            or not isinstance(seconds, int | float)
            or not 0 <= seconds < _LONGEST_SECONDS
        ):
            raise InputError(f"{path}: the time of {name!r} is not a number of seconds from 0 up; {_FORMATS}")
        file, is_test, _ = name.partition("::")
        if is_test:
            tests[file].append(float(seconds))
        else:
            files[file] = Timing(float(seconds))
    return {file: Timing(math.fsum(each), tests=tuple(each)) for file, each in tests.items()} | files


def _cases(path: Path) -> list[Case]:
    # Imported late, since most plans read no XML.
    from gpulane.results.junit.reader import read_junit

    return read_junit(path)


def _cases_under(folder: Path) -> Iterator[Case]:
    """Reads a folder's JUnit, skipping other XML and the "._" files that hold macOS metadata."""
    from gpulane.results.junit.stream import NotJUnitError

    for path in sorted(folder.rglob("*.[xX][mM][lL]")):
        if path.is_file() and not path.name.startswith("._") and not is_kept(path):
            with suppress(NotJUnitError):
                yield from _cases(path)


def tables_of(cases: Iterable[Case]) -> list[TimingTable]:
    """Adds up times by target, suite and file. A test in several reports counts once, at its longest."""
    tables: dict[tuple[str, str], dict[str, dict[str, Case]]] = defaultdict(lambda: defaultdict(dict))
    for case in cases:
        by_id = tables[case.target or ANY, case.suite or ANY][_file_of(case)]
        if case.id not in by_id or case.seconds > by_id[case.id].seconds:
            by_id[case.id] = case
    return [
        TimingTable(target=target, suite=suite, files={file: _timing(each) for file, each in files.items()})
        for (target, suite), files in tables.items()
    ]


def _file_of(case: Case) -> str:
    """Finds a case's path or dotted module name. Trailing parts that start with a capital are classes."""
    parts = (case.classname or case.test.partition("::")[0]).split(".")
    while parts and parts[-1].lstrip("_")[:1].isupper():
        parts.pop()
    # `file` comes second, since for an inherited test pytest puts the base class's file there.
    return (".".join(parts) or case.file or case.classname or "").removesuffix(".py")


def _timing(by_id: Mapping[str, Case]) -> Timing:
    cases = [by_id[test] for test in sorted(by_id)]
    cut_short = any(case.failure and case.failure.kind in _CUT_SHORT for case in cases)
    mostly_skipped = 2 * sum(case.outcome == "skipped" for case in cases) > len(cases)
    tests = tuple(case.seconds if 0 <= case.seconds < _LONGEST_SECONDS else 0.0 for case in cases)
    return Timing(math.fsum(tests), trusted=not (cut_short or mostly_skipped), tests=tests)
