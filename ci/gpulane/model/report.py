"""The results of a run, ready to be rendered."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import UNSET, UnsetType

from gpulane.model.attempts import Failure, Outcome, Properties, Repeat
from gpulane.model.findings import Finding, Verdict
from gpulane.model.history import Attribution
from gpulane.model.measures import CompileEvent
from gpulane.model.not_run import NotRun, count_names
from gpulane.model.timeline import AttemptTimes
from gpulane.model.usage import Usage
from gpulane.util.data import Data

SEVERITY: dict[Outcome, int] = {"skipped": 0, "passed": 1, "failed": 2, "error": 3}

# Why a test counts as failed though one of its tries did not fail.
Recurrence = Literal["in-order", "not-replayed", "only-in-replay", "fatal"]

# The class of the cases that stand in for findings.
FINDING_CLASS = "gpulane"


class TrySummary(Data, frozen=True, kw_only=True):
    """One of several tries at a test."""

    outcome: Outcome
    seconds: float
    attempt: int  # from 1, among those that tried this test
    repeat: Repeat | None
    failure: Failure | None


class Case(Data, frozen=True, kw_only=True, gc=False):
    """The final result of one test. Its identity is target, suite and `test`."""

    test: str  # a node id; the bare name where `classname` is set
    classname: str | None = None  # only from another tool's JUnit
    file: str = ""  # the test's file, where another tool's JUnit names it
    target: str = ""
    suite: str = ""
    job: str = ""
    source: str = ""  # the file that it was read from
    outcome: Outcome
    seconds: float = 0.0  # of its longest try, if one failed
    failure: Failure | None = None  # the first that counts
    earlier: tuple[Failure, ...] = ()  # its other tries that failed, oldest first
    tries: tuple[TrySummary, ...] = ()  # all in order, where there were several and one failed
    recurrence: Recurrence | None = None
    labels: tuple[str, ...] = ()  # those of its finding
    reason: str = ""  # why it was skipped
    repro: str | None = None
    compiles: tuple[CompileEvent, ...] | None = None  # None: they were not recorded
    properties: Properties = ()
    suite_properties: Properties = ()

    @property
    def id(self) -> str:
        return f"{self.classname}::{self.test}" if self.classname not in (None, "", self.test) else self.test

    @property
    def failed(self) -> bool:
        return self.outcome in ("failed", "error")

    @property
    def flaky(self) -> bool:
        return bool(self.earlier) and self.failure is None

    @property
    def not_run(self) -> bool:
        return self.failure is not None and self.failure.kind == "not-run"


class Counts(Data, frozen=True):
    passed: int = 0  # flaky tests included
    failed: int = 0
    error: int = 0
    skipped: int = 0


class JobSummary(Data, frozen=True, kw_only=True):
    id: str
    target: str
    suite: str
    shard: int
    shards: int
    verdict: Verdict
    counts: Counts
    seconds: float
    attempts: int
    not_run: NotRun | UnsetType = UNSET  # among its errors
    artifacts: tuple[str, ...] | UnsetType = UNSET  # paths from the report's folder


class Report(Data, frozen=True, kw_only=True):
    verdict: Verdict
    findings: tuple[Finding, ...]  # ranked
    notes: tuple[str, ...] = ()
    counts: Counts | None = None  # None where no tests were read, as for a log
    not_run: NotRun | UnsetType = UNSET  # among the errors
    jobs: tuple[JobSummary, ...] = ()
    commit: str | None = None
    usage: Usage | None = None
    # Of the rest, only `history` is part of the JSON document.
    cases: tuple[Case, ...] = ()
    untested: tuple[str, ...] = ()  # the notes on skips and on files with no test, which JUnit carries too
    plans: tuple[str, ...] = ()  # ids
    targets: tuple[str, ...] = ()  # all that the plans name, whether or not they ran here
    timeline: tuple[AttemptTimes, ...] = ()
    attempt_files: dict[str, tuple[str, ...]] = {}  # each attempt's copies by its id; its logs lie near one
    history: Attribution | None = None


def count_outcomes(cases: Iterable[Case]) -> Counts:
    counts = Counter(case.outcome for case in cases)
    return Counts(counts["passed"], counts["failed"], counts["error"], counts["skipped"])


def count_not_run(cases: Iterable[Case]) -> NotRun | UnsetType:
    counted = count_names(case.id for case in cases if case.not_run)
    return counted if counted.total else UNSET


def finding_kind(finding: Finding) -> str:
    return f"{finding.verdict}/{finding.cause}" if finding.cause else finding.verdict


def stand_in_cases(findings: Iterable[Finding], cases: Iterable[Case]) -> list[Case]:
    """Makes an error case for each blocking finding that no failed case carries, so that JUnit is red."""
    failed = {case.id for case in cases if case.failed}
    stand_ins = []
    for finding in findings:
        if finding.blocking and failed.isdisjoint(finding.tests):
            case = _stand_in(finding)
            if case.id not in failed:
                failed.add(case.id)
                stand_ins.append(case)
    return stand_ins


def _stand_in(finding: Finding) -> Case:
    kind = finding_kind(finding)
    lines = [f"{evidence.source}: {evidence.text}" for evidence in finding.evidence]
    if finding.jobs:
        lines.append(f"Jobs: {', '.join(finding.jobs)}")
    return Case(
        test=f"{kind} {finding.fingerprint}",
        classname=FINDING_CLASS,
        suite=FINDING_CLASS,
        outcome="error",
        failure=Failure(type=kind, message=finding.summary, details="\n".join([*lines, finding.action])),
        repro=finding.repro,
    )
