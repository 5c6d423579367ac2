"""Labels a failure as new, flaky or already on the base branch. In doubt, a failure is never excused."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

from gpulane.history.analysis.baseline import Base
from gpulane.history.analysis.flakes import Flakes
from gpulane.model.history import (
    NEW,
    ON_BASE,
    PASSING,
    FlakyTest,
    Group,
    PastResult,
    PastRun,
    Reason,
    ResultRow,
)

RECENT_RESULTS = 20


class FailingTest(NamedTuple):
    """A test whose failure no pass has cleared."""

    group: Group
    test: str
    fingerprint: str
    lines: frozenset[str] | None = frozenset()  # a command's, as `failure_lines` gives them


@dataclass(frozen=True)
class LabelDecision:
    label: str | None
    reason: Reason
    commit: str = ""  # the baseline's
    flake: FlakyTest | None = None


class FailureRange(NamedTuple):
    first_bad: str | None
    last_good: str | None


def label_test(failing: FailingTest, base: Base, flakes: Flakes) -> LabelDecision:
    """Labels a failing test. That it has been flaky before is said, but excuses nothing."""
    reference = base.reference(failing.group)
    results = reference.results(failing.test) if reference else []
    commit = reference.commit if reference else ""
    flake = flakes.find(failing.group, failing.test, failing.fingerprint)
    if results and all(fails_with(row, failing.fingerprint) for row in results):
        since = _changed_since(failing, base, commit)
        if since is None:
            if failing.lines is None or not all(failing.lines.issubset(row.fingerprints) for row in results):
                return LabelDecision(None, "unclear", commit)  # something else may have failed as well
            return LabelDecision(ON_BASE, "fails-alike", commit, flake)
        commit, results = since.summary.origin.commit, [since.row(failing.group, failing.test)]
    if flake:
        return LabelDecision(NEW if reference else None, "flaky-but-persistent", commit, flake)
    if reference is None:
        return LabelDecision(None, "no-baseline")
    if not results:
        return LabelDecision(NEW, "not-there", commit)
    if results[0].status == "absent" or fails_with(results[0], failing.fingerprint):
        return LabelDecision(None, "unclear", commit)
    reasons: dict[str, Reason] = {"failed": "fails-otherwise", "skipped": "skipped"}
    return LabelDecision(NEW, reasons.get(results[0].status, "passed"), commit)


def label_fault(group: Group, fingerprint: str, base: Base) -> LabelDecision:
    """Labels a failure of a build or of a job as a whole, which leaves a run partial."""
    for run in base.past(group):
        commit, sheet = run.summary.origin.commit, run.sheets[group]
        if fingerprint in sheet.faults:
            return LabelDecision(ON_BASE, "fails-alike", commit)
        if sheet.complete:
            if base.reference(group):
                return LabelDecision(NEW, "no-such-fault", commit)
            break
        if sheet.faults:
            return LabelDecision(None, "unclear", commit)
    return LabelDecision(None, "no-baseline")


def fails_with(row: ResultRow, fingerprint: str) -> bool:
    return row.status == "failed" and fingerprint in row.fingerprints


def failure_range_of_test(runs: Iterable[PastRun], group: Group, test: str, fingerprint: str) -> FailureRange:
    """Finds how far back, through `runs`, the test has been failing in this way."""

    def is_bad(run: PastRun) -> bool | None:
        if any(
            failure.test == test and failure.fingerprint == fingerprint and not failure.passed
            for failure in run.sheets[group].troubles
        ):
            return True
        row = run.row(group, test)
        if row.status in PASSING or row.status == "failed":
            return fails_with(row, fingerprint)
        was_not_written_yet = row.status == "absent" and not row.fingerprints and run.sheets[group].complete
        return False if was_not_written_yet else None

    return _failure_range(runs, is_bad)


def failure_range_of_fault(runs: Iterable[PastRun], group: Group, fingerprint: str) -> FailureRange:
    def is_bad(run: PastRun) -> bool | None:
        sheet = run.sheets[group]
        return True if fingerprint in sheet.faults else False if sheet.complete else None

    return _failure_range(runs, is_bad)


def recent_results(base: Base, group: Group, test: str) -> tuple[PastResult, ...]:
    runs = islice((run for run in base.runs if group in run.sheets), RECENT_RESULTS)
    return tuple(
        PastResult(run.summary.origin.commit, run.summary.time, run.row(group, test).status) for run in runs
    )


def _failure_range(runs: Iterable[PastRun], is_bad: Callable[[PastRun], bool | None]) -> FailureRange:
    """Finds the first bad and the last good commit. `is_bad` gives None for a run that does not say."""
    first_bad = None
    for run in runs:
        bad = is_bad(run)
        if bad:
            first_bad = run.summary.origin.commit
        elif bad is not None:
            return FailureRange(first_bad, run.summary.origin.commit)
    return FailureRange(first_bad, None)


def _changed_since(failing: FailingTest, base: Base, baseline: str) -> PastRun | None:
    """Finds a partial run which shows that the baseline's failure was over by the merge-base."""
    for run in takewhile(lambda run: run.summary.origin.commit != baseline, base.past(failing.group)):
        row = run.row(failing.group, failing.test)
        if row.status != "absent":
            return None if fails_with(row, failing.fingerprint) else run
    return None
