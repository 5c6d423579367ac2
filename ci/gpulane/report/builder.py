"""Collects the cases and findings of every job and file, and builds one report from them."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.model.attempts import Attempt
from gpulane.model.findings import (
    ADVISORY,
    FLAKY,
    ORDER_DEPENDENT,
    RECOVERED,
    Evidence,
    Finding,
    overall_verdict,
    ranked,
)
from gpulane.model.measures import Measurement
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Suite
from gpulane.model.quarantine import QUARANTINED
from gpulane.model.report import Case, JobSummary, Report, count_not_run, count_outcomes, stand_in_cases
from gpulane.model.root_causes import fold
from gpulane.model.timeline import AttemptTimes
from gpulane.report import problems, skips
from gpulane.report.masking import Masker
from gpulane.report.merged_attempts import worse
from gpulane.report.usage import usage_of
from gpulane.triage.explain import Explainer
from gpulane.triage.failures import further_failures
from gpulane.util.spelling import as_argument


@dataclass
class JobResults:
    job: Job
    suite: Suite
    attempts: int
    seconds: float
    cases: list[Case] = field(default_factory=list)
    not_run: list[Case] = field(default_factory=list)  # a finding of the job's explains these
    findings: list[Finding] = field(default_factory=list)  # of the job as a whole
    metrics: tuple[Measurement, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)  # of its packages, Python, driver and image
    allow_all_skipped: bool = False
    empty_files: list[str] = field(default_factory=list)  # test files that hold no test


class ReportHook:
    """Follows a report as it is built, and may change it. Each step calls the hooks in order."""

    def see_attempts(self, job: Job, attempts: Sequence[Attempt]) -> None:
        """Receives a job's records, which are dropped afterwards."""

    def begin(self, builder: "ReportBuilder") -> None:
        """Runs once everything has been read, while findings may still be added."""

    def review(self, finding: Finding, case: Case | None, results: JobResults | None) -> Finding:
        """May change a finding. Findings are not merged yet, so a test's finding is about that test."""
        return finding

    def finish(self, report: Report) -> Report:
        return report


class ReportBuilder:
    def __init__(self, explainer: Explainer, hooks: Sequence[ReportHook] = ()) -> None:
        self.explainer = explainer
        self.hooks = hooks
        self.job_results: list[JobResults] = []
        self.findings: list[Finding] = []  # those that belong to no job
        self.notes: list[str] = []
        self.commits: dict[str, str] = {}  # each with where it was first seen
        self.searched: list[str] = []
        self.timeline: list[AttemptTimes] = []
        self.plans: list[Plan] = []
        self.junit: list[Case] = []
        self.allow_all_skipped = False
        self._empty_files: list[str] = []
        self._why_no_tests: list[str] = []

    def add_plan(self, plan: Plan) -> None:
        self.plans.append(plan)
        self.notes += plan.warnings
        if plan.commit:
            self.commits.setdefault(plan.commit, f"plan {plan.id}")
        if plan.untriggered and not plan.jobs:
            reasons = "; ".join(f"{suite}: {why}" for suite, why in plan.untriggered.items())
            self.allow_no_tests(f"No suite was triggered, so nothing had to run ({reasons}).")

    def add_junit(self, source: str, cases: Sequence[Case]) -> None:
        self.junit += map(self.explainer.unless_fatal, cases)
        if not cases:
            self._empty_files.append(source)

    def add_unreadable(self, messages: Iterable[str]) -> None:
        self.findings += map(problems.unreadable, messages)

    def add_unplanned(self, sources: Sequence[str]) -> None:
        if sources:
            self.findings.append(problems.no_plan(sources))

    def allow_no_tests(self, why: str) -> None:
        self._why_no_tests.append(why)

    def close(self) -> Report:
        for hook in self.hooks:
            hook.begin(self)
        self._check_that_suites_ran()
        report = self._close()
        for hook in self.hooks:
            report = hook.finish(report)
        return report

    def _check_that_suites_ran(self) -> None:
        """Adds a finding for each suite that was skipped whole on a target. That takes all of its shards."""
        groups: dict[tuple[str, str], list[JobResults]] = defaultdict(list)
        for results in self.job_results:
            groups[results.job.target, results.job.suite].append(results)
        for (target, suite), shards in groups.items():
            cases = [case for results in shards for case in (*results.cases, *results.not_run)]
            if not cases or not skips.nothing_ran(cases):
                continue
            where = f" in suite {suite} on {target}" if len(groups) > 1 else ""
            if len({results.job.shard for results in shards}) < shards[0].job.shards:
                self.notes.append(
                    f"Every test of this shard was skipped{where}; `gpulane report` judges all."
                )
            elif self.allow_all_skipped or any(results.allow_all_skipped for results in shards):
                self.notes.append(f"Every test was skipped{where}, which is allowed.")
            elif not any(finding.blocking for results in shards for finding in results.findings):
                finding = skips.all_skipped(_once_each(shards), where)
                for results in shards:
                    results.findings.append(finding)
        if self.junit and not (self.job_results or self.allow_all_skipped) and skips.nothing_ran(self.junit):
            self.findings.append(skips.all_skipped(self.junit, ""))

    def _reviewed(self, finding: Finding, case: Case | None, results: JobResults | None) -> Finding:
        if results:
            finding = _apply_suite_policy(finding, results.suite)
        for hook in self.hooks:
            finding = hook.review(finding, case, results)
        return finding

    def _close(self) -> Report:
        findings, jobs = [self._reviewed(finding, None, None) for finding in self.findings], []
        for results in self.job_results:
            own = self._close_job(results)
            findings += own
            jobs.append(_summary(results, own))
        for index, case in enumerate(self.junit):
            if finding := self.explainer.explain_case(case):
                findings.append(self._reviewed(finding, case, None))
                self.junit[index] = replace(case, labels=findings[-1].labels)
        cases = [*_once_each(self.job_results), *self.junit]
        findings += self._run_findings(cases, findings)
        masker = Masker()
        folded = tuple(map(masker.finding, fold(findings)))
        no_cases = [f"{source} holds no test case." for source in self._empty_files if cases]
        empty = {file for results in self.job_results for file in results.empty_files}
        untested = [*skips.skip_notes(cases), *skips.empty_file_notes(empty)]
        notes = [*self._why_no_tests, *self.notes, *no_cases, *untested]
        cases += stand_in_cases(folded, cases)
        return Report(
            verdict=overall_verdict(folded),
            findings=folded,
            notes=tuple(map(masker.text, dict.fromkeys(notes))),
            counts=count_outcomes(cases),
            not_run=count_not_run(cases),
            jobs=tuple(jobs),
            commit=next(iter(self.commits)) if len(self.commits) == 1 else None,
            cases=tuple(map(masker.case, cases)),
            untested=tuple(map(masker.text, untested)),
            plans=tuple(dict.fromkeys(plan.id for plan in self.plans)),
            targets=tuple(dict.fromkeys(job.target for plan in self.plans for job in plan.jobs)),
            timeline=tuple(self.timeline),
            usage=usage_of(self.timeline),
        )

    def _close_job(self, results: JobResults) -> list[Finding]:
        findings = []
        for index, case in enumerate(results.cases):
            if finding := self.explainer.explain_case(case):
                findings.append(self._reviewed(_with_pollution_hint(finding, case), case, results))
                results.cases[index] = replace(case, labels=findings[-1].labels)
            findings += (self._reviewed(other, case, results) for other in self._others_of(case, results))
            if case.flaky:
                own = tuple(failure for failure in case.earlier if not self.explainer.is_infra(case, failure))
                results.cases[index] = replace(results.cases[index], earlier=own)
        whole = (replace(finding, jobs=(results.job.id,)) for finding in results.findings)
        return [*findings, *(self._reviewed(finding, None, results) for finding in whole)]

    def _others_of(self, case: Case, results: JobResults) -> list[Finding]:
        """Finds a command's other failures, so that a known one cannot stand for a new one behind it."""
        failure = case.failure
        if not (failure and failure.kind == "exit" and results.suite.traits.may_stop_early):
            return []
        others = further_failures(failure, source=failure.log or case.source, rules=self.explainer.rules)
        return [replace(other, tests=(case.id,), jobs=(case.job,), repro=case.repro) for other in others]

    def _run_findings(self, cases: Sequence[Case], findings: Sequence[Finding]) -> list[Finding]:
        if len(self.commits) > 1:
            return [problems.mixed_commits(self.commits)]
        if cases or self._why_no_tests or any(finding.blocking for finding in findings):
            return []
        if findings and self.job_results and all(results.suite.advisory for results in self.job_results):
            return []
        evidence = [Evidence(source, 0, "holds no test case") for source in self._empty_files]
        if not evidence and not self.plans:
            evidence = [Evidence(path, 0, "holds no results and no JUnit file") for path in self.searched]
        return [problems.no_tests("", evidence)]


def with_finding(report: Report, finding: Finding) -> Report:
    """Adds a finding to a finished report."""
    findings = ranked((*report.findings, finding))
    cases = (*report.cases, *stand_in_cases([finding], report.cases))
    return replace(
        report,
        verdict=overall_verdict(findings),
        findings=findings,
        notes=(f"{finding.summary}.", *report.notes),
        counts=count_outcomes(cases),
        cases=cases,
    )


def _with_pollution_hint(finding: Finding, case: Case) -> Finding:
    if ORDER_DEPENDENT not in finding.labels:
        return finding
    hint = f"`gpulane pollution {shlex.quote(as_argument(case.test))}` finds the earlier test that breaks it."
    return replace(finding, action=f"{finding.action} {hint}")


def _apply_suite_policy(finding: Finding, suite: Suite) -> Finding:
    if suite.advisory:
        return replace(finding, blocking=False, labels=(*finding.labels, ADVISORY))
    if suite.flaky_blocks and FLAKY in finding.labels:
        return replace(finding, blocking=True)
    return finding


def _summary(results: JobResults, findings: Sequence[Finding]) -> JobSummary:
    job = results.job
    # An advisory job that failed says so, though it does not decide the report's verdict.
    failures = (
        replace(f, blocking=True) if ADVISORY in f.labels and _would_block(f) else f for f in findings
    )
    return JobSummary(
        id=job.id,
        target=job.target,
        suite=job.suite,
        shard=job.shard,
        shards=job.shards,
        verdict=overall_verdict(failures),
        counts=count_outcomes([*results.cases, *results.not_run]),
        not_run=count_not_run([*results.cases, *results.not_run]),
        seconds=results.seconds,
        attempts=results.attempts,
    )


def _would_block(finding: Finding) -> bool:
    return {FLAKY, RECOVERED, QUARANTINED}.isdisjoint(finding.labels)


def _once_each(job_results: Iterable[JobResults]) -> list[Case]:
    """Keeps each test's worst case: shards repeat import errors and skips, and plans may repeat tests."""
    groups: dict[tuple[str, str], dict[str, Case]] = defaultdict(dict)
    apart = []
    for results in job_results:
        group = groups[results.job.target, results.job.suite]
        for case in (*results.cases, *results.not_run):
            if case.classname is not None:
                apart.append(case)  # one name may be several tests in other tools' JUnit
            else:
                group[case.test] = worse(group[case.test], case) if case.test in group else case
    return [*(case for group in groups.values() for case in group.values()), *apart]
