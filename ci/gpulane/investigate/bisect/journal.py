"""Stores what each run of a bisection showed, and marks it good, bad or skipped."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpulane.investigate.bisect.bisection import Mark, Range
from gpulane.investigate.options import BisectRequest
from gpulane.model.findings import Finding
from gpulane.model.report import finding_kind
from gpulane.util.data import SCHEMA_VERSION, Data
from gpulane.util.errors import InputError
from gpulane.util.files import read_text, write_bytes
from gpulane.util.secrets import mask_id

JOURNAL = "bisect.json"


class BisectStep(Data, frozen=True, kw_only=True):
    candidate: str
    passed: tuple[str, ...] = ()
    skipped: dict[str, str] = {}  # with pytest's reasons
    failures: tuple[Finding, ...] = ()  # of the test itself
    obstacles: tuple[Finding, ...] = ()  # of the machine, the build or the set-up


class Journal(Data, frozen=True, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    request: BisectRequest
    runs: tuple[BisectStep, ...] = ()


def write_journal(out: Path, journal: Journal) -> None:
    sought = replace(journal.request.sought, test=mask_id(journal.request.sought.test))
    journal = replace(journal, request=replace(journal.request, sought=sought))
    write_bytes(out / JOURNAL, msgspec.json.encode(journal))


def read_journal(out: Path) -> Journal:
    """Reads the journal without the steps that infrastructure broke, so that they run again."""
    if not (out / JOURNAL).is_file():
        raise InputError(f"{out}: nothing to resume, as it holds no {JOURNAL}; name a bisection's --out")
    try:
        journal = msgspec.json.decode(read_text(out / JOURNAL), type=Journal)
    except msgspec.DecodeError as error:
        raise InputError(f"{out / JOURNAL}: is damaged ({error}); start the bisection again") from None
    if journal.schema_version > SCHEMA_VERSION:
        raise InputError(f"{out / JOURNAL}: was written by a newer gpulane; upgrade to resume it")
    runs = [run for run in journal.runs if run.failures or all(f.verdict != "infra" for f in run.obstacles)]
    return Journal(request=journal.request, runs=tuple(runs))


def bisected_failure(span: Range, runs: Sequence[BisectStep]) -> Finding | None:
    """Picks the failure to bisect: the bad end's first that the good end does not share."""
    failures = [failure for run in runs if run.candidate == span.bad for failure in run.failures]
    at_good_end = [run for run in runs if run.candidate == span.good]
    new = (failure for failure in failures if all(mark(run, failure) == "good" for run in at_good_end))
    return next(new, failures[0] if failures else None)


def mark(run: BisectStep, expected: Finding | None) -> Mark:
    """Marks a run. Another failure may hide the expected one, so such a run is skipped."""
    if expected and any(failure.fingerprint == expected.fingerprint for failure in run.failures):
        return "bad"
    if tests := [test for test in (expected.tests if expected else ()) if "::" in test]:
        return "good" if set(tests) <= set(run.passed) else "skip"
    return "good" if run.passed and not run.failures and not run.obstacles else "skip"


def marks(runs: Sequence[BisectStep], expected: Finding | None) -> dict[str, list[Mark]]:
    by_candidate = defaultdict(list)
    for run in runs:
        by_candidate[run.candidate].append(mark(run, expected))
    return dict(by_candidate)


def why_skipped(run: BisectStep) -> str:
    if problem := next(iter((*run.obstacles, *run.failures)), None):
        return f"{finding_kind(problem)}: {problem.summary}"
    reason = next(iter(run.skipped.values()), None)
    return "the test did not run" if reason is None else f"pytest skipped it: {reason}"
