"""Turns a run's results into what history knows of a run: for its record, or to compare it with others."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from gpulane.history.metrics import history_metrics
from gpulane.model.attempts import Attempt, Environment, FileUse, Result, Span
from gpulane.model.findings import Finding
from gpulane.model.history import Group, MachineTime, Metric, ResultRow, Status
from gpulane.model.plan import Job
from gpulane.model.report import FINDING_CLASS, Case, finding_kind
from gpulane.model.rules import Rule
from gpulane.model.usage import Footprint
from gpulane.report.builder import JobResults, ReportBuilder, ReportHook
from gpulane.report.faults import attempt_findings
from gpulane.results.plan_secrets import args_without_secrets
from gpulane.util.secrets import REFERENCE, mask_id

Place = tuple[str, tuple[str, ...]]  # node and GPUs

_RANK: dict[Status, int] = {"skipped": 0, "passed": 1, "flaky": 2, "absent": 3, "failed": 4}
# What gpulane's own JUnit adds to a failure's text.
_OWN_FOOTER = re.compile(r"\n\n(?:Log|Reproduce): .*")


@dataclass
class Observed:
    """One suite on one target."""

    cases: list[Case] = field(default_factory=list)
    rows: dict[str, ResultRow] = field(default_factory=dict)
    job_results: list[JobResults] = field(default_factory=list)
    footprints: dict[str, Footprint] = field(default_factory=dict)  # by file
    complete: bool = True
    cut_short: set[str] = field(default_factory=set)  # jobs whose command may have stopped at a failure
    selection: str | None = ""  # as `SuiteSummary.selection`
    values: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    @property
    def environment(self) -> dict[str, str]:
        """Joins each name's values, since shards on different nodes may have different drivers."""
        return {name: ", ".join(sorted(values)) for name, values in sorted(self.values.items())}


@dataclass
class AttemptCost:
    """What one attempt at a job cost."""

    booking: MachineTime
    follows: str | None
    ended: float
    result_seconds: float
    failed_seconds: dict[str, float]  # GPU-seconds, by test


def digest(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content, order="deterministic")).hexdigest()[:16]


def is_attributable(case: Case) -> bool:
    """Whether it is a test that ran."""
    return case.classname != FINDING_CLASS and not (case.failure and case.failure.kind == "not-run")


class Observer(ReportHook):
    def __init__(self, rules: Sequence[Rule], target: str | None = None) -> None:
        """Takes as `target` that of the JUnit files that name none."""
        self.groups: dict[Group, Observed] = defaultdict(Observed)
        self.tries: dict[str, list[AttemptCost]] = defaultdict(list)  # by job
        self.metrics: list[Metric] = []
        self.commits: list[str] = []
        self._rules = rules
        self._target = target or ""
        self._places: dict[tuple[str, str], Place] = {}  # by job and test
        self._junit_digest = ""
        self._ended_badly: set[str] = set()  # jobs

    def group_of(self, case: Case) -> Group:
        """Returns a case's target and suite. Other tools name suites after classes, files or the time."""
        return (case.target, case.suite) if case.target or case.job else (self._target, "")

    def place_of(self, case: Case) -> Place:
        """Returns the node and GPUs on which a test first failed."""
        return self._places.get((case.job, case.id), ("", ()))

    def may_hide_tests(self, case: Case) -> bool:
        return case.failed and case.job in self.groups[self.group_of(case)].cut_short

    def attempt_ids(self, commit: str) -> list[str]:
        """Lists the run's attempts. JUnit files have no id, so their results stand for one."""
        ids = sorted(one.booking.attempt for tries in self.tries.values() for one in tries)
        return [*ids, f"junit-{digest([commit, self._junit_digest])}"] if self._junit_digest else ids

    def fingerprint(self, finding: Finding, case: Case) -> str:
        """Fingerprints a failure so that neither its results file's path nor its format counts."""
        failure = case.failure or case.earlier[0]
        if failure.kind == "exit" and case.job:  # one command may have several findings
            return finding.fingerprint
        details = _OWN_FOOTER.sub("", failure.details)
        if details.strip() in ("", failure.message.strip()):
            details = ""
        if details and details == failure.details:
            return finding.fingerprint
        bare = replace(failure, details=details, log="")
        alone = replace(case, source="", outcome="failed", failure=bare, earlier=(), recurrence=None)
        return (self._explainer.explain_case(alone) or finding).fingerprint

    def see_attempts(self, job: Job, attempts: Sequence[Attempt]) -> None:
        values = self.groups[job.target, job.suite].values
        spans = (one for attempt in attempts[-1:] for one in attempt.records if isinstance(one, Span))
        if any(span.kind == "tests" and span.ending != "passed" for span in spans):
            self._ended_badly.add(job.id)
        for attempt in attempts:
            self.tries[job.id].append(self._see_try(job, attempt))
            if attempt.manifest.image:
                values["image"].add(attempt.manifest.image)
            for record in attempt.records:
                if isinstance(record, FileUse):
                    self.groups[job.target, job.suite].footprints[record.file] = record.footprint
                elif isinstance(record, Environment):
                    found = {**record.packages, "python": record.python, "driver": record.driver}
                    for name, value in found.items():
                        if value:
                            values[name].add(value)

    def begin(self, builder: ReportBuilder) -> None:
        self._explainer = builder.explainer
        self.commits = list(builder.commits)
        for account in builder.job_results:
            observed = self.groups[account.job.target, account.job.suite]
            observed.job_results.append(account)
            may_be_partial = account.suite.traits.may_stop_early and account.suite.junit
            if may_be_partial and account.job.id in self._ended_badly:
                observed.cut_short.add(account.job.id)
            self.metrics += history_metrics(account)
            observed.cases += [*account.cases, *account.not_run]
        for case in builder.junit:
            self.groups[self.group_of(case)].cases.append(case)
        if builder.junit:
            self._junit_digest = digest(sorted((c.id, c.outcome, c.seconds) for c in builder.junit))
        for group, observed in self.groups.items():
            observed.rows = _rows(observed.cases)
            observed.complete = _is_complete(group, observed, builder)
            if observed.job_results:
                observed.selection = _selection(observed.job_results)

    def _see_try(self, job: Job, attempt: Attempt) -> AttemptCost:
        manifest = attempt.manifest
        result_seconds, failed_seconds = 0.0, defaultdict[str, float](float)
        for result in (record for record in attempt.records if isinstance(record, Result)):
            result_seconds += result.seconds
            if result.outcome in ("failed", "error"):
                test = Case(test=result.test, classname=result.classname, outcome=result.outcome).id
                self._places.setdefault((job.id, test), (manifest.node, result.gpus))
                failed_seconds[test] += result.seconds * len(result.gpus or manifest.gpus)
        # An attempt that was killed lasted at least as long as its tests, shared among its GPUs.
        started = manifest.leased or manifest.started
        ended = attempt.end.ended if attempt.end else started + result_seconds / max(1, len(manifest.gpus))
        stopper = attempt_findings(attempt, self._rules)[1]
        spans = [one for one in attempt.records if isinstance(one, Span) and one.kind in ("tests", "retry")]
        used = {gpu for span in spans for gpu in span.gpus}
        booking = MachineTime(
            attempt=manifest.id,
            node=manifest.node,
            gpus=manifest.gpus,
            idle=tuple(gpu for gpu in manifest.gpus if used and gpu not in used),
            seconds=round(max(0.0, ended - started), 3),
            stopped_by=finding_kind(stopper) if stopper else "",
        )
        return AttemptCost(booking, manifest.follows, ended, result_seconds, failed_seconds)


def _rows(cases: Iterable[Case]) -> dict[str, ResultRow]:
    """Makes each test's row. Where one name stands for several tests, the worst of them counts."""
    rows: dict[str, ResultRow] = {}
    for case in cases:
        if case.classname != FINDING_CLASS:
            test, row = case.id, ResultRow(_status(case), case.seconds)
            if test not in rows or _RANK[row.status] > _RANK[rows[test].status]:
                rows[test] = row
    return rows


def _status(case: Case) -> Status:
    if case.outcome == "skipped":
        return "skipped"
    if case.outcome == "passed":
        return "flaky" if case.earlier else "passed"
    return "failed" if is_attributable(case) else "absent"


def _is_complete(group: Group, observed: Observed, builder: ReportBuilder) -> bool:
    """Tells whether every test has a result. An unread file or unfinished job may have held anything."""
    here = {account.job.id for account in observed.job_results}
    planned = {job.id for plan in builder.plans for job in plan.jobs if (job.target, job.suite) == group}
    findings = [*builder.findings, *(f for account in observed.job_results for f in account.findings)]
    return (
        bool(observed.rows)
        and here == planned
        and all(is_attributable(case) or case.test.startswith("test/regression ") for case in observed.cases)
        and not any(finding.blocking and finding.cause != "regression" for finding in findings)
    )


def _selection(job_results: Sequence[JobResults]) -> str | None:
    suite = job_results[0].suite
    if suite.traits.may_stop_early:
        return ""
    if not suite.traits.lists_tests or suite.paths:
        return None
    picked = {
        (item.file, tuple(map(mask_id, item.select)))
        for account in job_results
        for item in account.job.items
        if item.select
    }
    # A new secret is no new selection, and even its hash must not be stored.
    args = [REFERENCE.sub("", arg) for arg in args_without_secrets(suite.args)]
    return digest([args, sorted(picked)])
