"""Makes a run's record."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

from msgspec.structs import replace

from gpulane.history.failure_lines import failure_lines
from gpulane.history.observing import Observed, Observer, digest, is_attributable
from gpulane.model.findings import FLAKY, PRECEDENCE, Finding
from gpulane.model.history import (
    FindingSummary,
    Group,
    MachineTime,
    Origin,
    ResultRow,
    RunRecord,
    RunSummary,
    SuiteDetails,
    SuiteSummary,
    TestFailure,
)
from gpulane.model.report import Case, finding_kind
from gpulane.report.builder import JobResults, ReportHook
from gpulane.results.timings import tables_of
from gpulane.util.secrets import mask

# After a mass failure the summary names only so many tests. The blocks still hold each one's fingerprint.
MOST_FAILURES = 200
MOST_SUMMARIES = 200


class HistoryRecorder(ReportHook):
    """Collects a run's record. It is the last reviewer, so that it sees what blocks in the end."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._failures: dict[Group, list[TestFailure]] = defaultdict(list)
        self._faults: dict[Group, dict[str, None]] = defaultdict(dict)
        self._red: set[Group] = set()
        self._summaries: dict[str, FindingSummary] = {}
        self._blame: dict[str, list[Finding]] = defaultdict(list)  # by job
        self._flaky: dict[str, set[str]] = defaultdict(set)

    def review(self, finding: Finding, case: Case | None, account: JobResults | None) -> Finding:
        if case:
            group = self._observer.group_of(case)
        elif account:
            group = (account.job.target, account.job.suite)
        else:
            return finding
        if finding.blocking:
            self._red.add(group)
            self._blame[account.job.id if account else ""].append(finding)
        if case and is_attributable(case):
            self._note_test(group, finding, case)
        elif finding.blocking and finding.verdict in ("build", "test") and finding.cause != "regression":
            self._faults[group][finding.fingerprint] = None
            self._note_summary(finding.fingerprint, finding)
        return finding

    def record(self, origin: Origin) -> RunRecord:
        groups = dict(sorted(self._observer.groups.items()))
        attempts = self._observer.attempt_ids(origin.commit)
        ends = [one.ended for tries in self._observer.tries.values() for one in tries]
        statuses = [[row.status for _, row in sorted(one.rows.items())] for one in groups.values()]
        summary = RunSummary(
            id=digest([origin, attempts, list(groups), statuses]),
            time=max(0.0, min(max(ends, default=time.time()), time.time())),
            origin=origin,
            attempts=tuple(attempts),
            sheets=tuple(self._sheet(group, observed) for group, observed in groups.items()),
            gists=self._summaries,
        )
        return RunRecord(
            summary=summary,
            rows={group: observed.rows for group, observed in groups.items()},
            details={group: _details(observed) for group, observed in groups.items()},
            metrics=tuple(self._observer.metrics),
        )

    def _note_test(self, group: Group, finding: Finding, case: Case) -> None:
        fingerprint = self._observer.fingerprint(finding, case)
        rows = self._observer.groups[group].rows
        row = rows[case.id]
        if finding.verdict == "infra" and not row.fingerprints:
            row = replace(row, status="absent" if row.status == "failed" else "passed")
        known = {*row.fingerprints, fingerprint, *(failure_lines(case) or ())}
        rows[case.id] = ResultRow(row.status, row.seconds, tuple(sorted(known)))
        node, gpus = self._observer.place_of(case)
        failure = TestFailure(
            test=case.id,
            fingerprint=fingerprint,
            kind=finding_kind(finding),
            tries=len(case.earlier) + case.failed,
            passed=not case.failed,
            blocking=finding.blocking,
            node=node,
            gpus=gpus,
        )
        self._failures[group].append(failure)
        if FLAKY in finding.labels:
            self._flaky[case.job].add(case.id)
        if finding.blocking:
            self._note_summary(fingerprint, finding)

    def _note_summary(self, fingerprint: str, finding: Finding) -> None:
        if fingerprint not in self._summaries and len(self._summaries) < MOST_SUMMARIES:
            repro = mask(finding.repro) if finding.repro else None
            summary = FindingSummary(kind=finding_kind(finding), summary=mask(finding.summary), repro=repro)
            self._summaries[fingerprint] = summary

    def _sheet(self, group: Group, observed: Observed) -> SuiteSummary:
        jobs = dict.fromkeys(account.job.id for account in observed.job_results)
        return SuiteSummary(
            target=group[0],
            suite=group[1],
            complete=observed.complete,
            green=observed.complete and group not in self._red,
            tests=len(observed.rows),
            selection=observed.selection,
            environment=digest(observed.environment),
            troubles=_one_of_each_first(self._failures[group])[:MOST_FAILURES],
            faults=tuple(self._faults[group]),
            bookings=tuple(booking for job in jobs for booking in self._bookings(job)),
        )

    def _bookings(self, job: str) -> Iterator[MachineTime]:
        """Yields each attempt's machine time. That of one that stopped or failed is lost, unless resumed."""
        tries = self._observer.tries[job]
        resumed = {one.follows for one in tries}
        blame = min(self._blame[job], key=lambda finding: PRECEDENCE.index(finding.verdict), default=None)
        for one in tries:
            cause = one.booking.stopped_by or (finding_kind(blame) if blame else "")
            if cause:
                kept = one.result_seconds if one.booking.attempt in resumed else 0.0
                lost = {cause: one.booking.seconds * len(one.booking.gpus) - kept}
            else:
                flaky = (took for test, took in one.failed_seconds.items() if test in self._flaky[job])
                lost = {FLAKY: sum(flaky)}
            lost = {cause: round(seconds, 3) for cause, seconds in lost.items() if seconds > 0}
            yield replace(one.booking, lost=lost if one.booking.gpus else {})


def _one_of_each_first(troubles: Sequence[TestFailure]) -> tuple[TestFailure, ...]:
    """Orders failures so that root causes take turns, or one mass failure would push the others out."""
    turns: dict[str, Iterator[int]] = defaultdict(count)
    return tuple(sorted(troubles, key=lambda failure: next(turns[failure.fingerprint])))


def _details(observed: Observed) -> SuiteDetails:
    tables = tables_of(replace(case, target="", suite="") for case in observed.cases)
    files = {
        file: replace(timing, seconds=round(timing.seconds, 3), tests=())
        for table in tables
        for file, timing in table.files.items()
    }
    return SuiteDetails(environment=observed.environment, files=files, footprints=observed.footprints)
