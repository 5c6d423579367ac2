"""Gathers the cases and findings of every job and file, and closes them into one report."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.model.attempts import Attempt
from gpulane.model.findings import ADVISORY, FLAKY, RECOVERED, Evidence, Finding, overall_verdict, ranked
from gpulane.model.measures import Measurement
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Suite
from gpulane.model.quarantine import QUARANTINED
from gpulane.model.report import Case, JobSummary, Report, count_outcomes, stand_in_cases
from gpulane.model.root_causes import fold
from gpulane.model.timeline import AttemptTimes
from gpulane.report import problems
from gpulane.report.masking import Masker
from gpulane.report.merged_attempts import worse
from gpulane.triage.explain import Explainer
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


class ReportHook:
    """Follows a report as it is made, and may change it. Each step goes through the reviewers in order."""

    def see_attempts(self, job: Job, attempts: Sequence[Attempt]) -> None:
        """The only chance to see a job's records."""

    def begin(self, builder: "ReportBuilder") -> None:
        """Everything has been read, and findings may still be added."""

    def review(self, finding: Finding, case: Case | None, account: JobResults | None) -> Finding:
        """Before findings are folded, so a test's finding is about that one test."""
        return finding

    def finish(self, report: Report) -> Report:
        return report


class ReportBuilder:
    def __init__(self, explainer: Explainer, hooks: Sequence[ReportHook] = ()) -> None:
        self.explainer = explainer
        self.hooks = hooks
        self.accounts: list[JobResults] = []
        self.findings: list[Finding] = []  # those that belong to no job
        self.notes: list[str] = []
        self.commits: dict[str, str] = {}  # each with where it was first seen
        self.searched: list[str] = []
        self.timeline: list[AttemptTimes] = []
        self.plans: list[Plan] = []
        self.junit: list[Case] = []
        self._empty_files: list[str] = []
        self._excuses: list[str] = []

    def add_plan(self, plan: Plan) -> None:
        self.plans.append(plan)
        self.notes += plan.warnings
        if plan.commit:
            self.commits.setdefault(plan.commit, f"plan {plan.id}")
        if plan.untriggered and not plan.jobs:
            reasons = "; ".join(f"{suite}: {why}" for suite, why in plan.untriggered.items())
            self.excuse_no_tests(f"No suite was triggered, so nothing had to run ({reasons}).")

    def add_junit(self, source: str, cases: Sequence[Case]) -> None:
        self.junit += cases
        if not cases:
            self._empty_files.append(source)

    def add_unreadable(self, messages: Iterable[str]) -> None:
        self.findings += map(problems.unreadable, messages)

    def add_unplanned(self, sources: Sequence[str]) -> None:
        if sources:
            self.findings.append(problems.no_plan(sources))

    def excuse_no_tests(self, why: str) -> None:
        self._excuses.append(why)

    def close(self) -> Report:
        for hook in self.hooks:
            hook.begin(self)
        report = self._close()
        for hook in self.hooks:
            report = hook.finish(report)
        return report

    def _reviewed(self, finding: Finding, case: Case | None, account: JobResults | None) -> Finding:
        if account:
            finding = _under_policy(finding, account.suite)
        for hook in self.hooks:
            finding = hook.review(finding, case, account)
        return finding

    def _close(self) -> Report:
        findings, jobs = [self._reviewed(finding, None, None) for finding in self.findings], []
        for account in self.accounts:
            own = self._close_job(account)
            findings += own
            jobs.append(_summary(account, own))
        for case in self.junit:
            if finding := self.explainer.explain_case(case):
                findings.append(self._reviewed(finding, case, None))
        cases = [*_once_each(self.accounts), *self.junit]
        findings += self._about_the_whole(cases, findings)
        masker = Masker()
        folded = tuple(map(masker.finding, fold(findings)))
        notes = [*self._excuses, *self._remarks(cases), *self.notes]
        cases += stand_in_cases(folded, cases)
        return Report(
            verdict=overall_verdict(folded),
            findings=folded,
            notes=tuple(map(masker.text, dict.fromkeys(notes))),
            counts=count_outcomes(cases),
            jobs=tuple(jobs),
            commit=next(iter(self.commits)) if len(self.commits) == 1 else None,
            cases=tuple(map(masker.case, cases)),
            plans=tuple(dict.fromkeys(plan.id for plan in self.plans)),
            targets=tuple(dict.fromkeys(job.target for plan in self.plans for job in plan.jobs)),
            timeline=tuple(self.timeline),
        )

    def _close_job(self, account: JobResults) -> list[Finding]:
        findings = []
        for index, case in enumerate(account.cases):
            if finding := self.explainer.explain_case(case):
                findings.append(self._reviewed(_with_pollution_hint(finding, case, account), case, account))
            if case.flaky:
                own = tuple(failure for failure in case.earlier if not self.explainer.is_infra(case, failure))
                account.cases[index] = replace(case, earlier=own)
        whole = (replace(finding, jobs=(account.job.id,)) for finding in account.findings)
        return [*findings, *(self._reviewed(finding, None, account) for finding in whole)]

    def _about_the_whole(self, cases: Sequence[Case], findings: Sequence[Finding]) -> list[Finding]:
        if len(self.commits) > 1:
            return [problems.mixed_commits(self.commits)]
        if cases or self._excuses or any(finding.blocking for finding in findings):
            return []
        if findings and self.accounts and all(account.suite.advisory for account in self.accounts):
            return []
        evidence = [Evidence(source, 0, "holds no test case") for source in self._empty_files]
        if not evidence and not self.plans:
            evidence = [Evidence(path, 0, "holds no results and no JUnit file") for path in self.searched]
        return [problems.no_tests("", evidence)]

    def _remarks(self, cases: Sequence[Case]) -> list[str]:
        if not cases:
            return []
        remarks = [f"{source} holds no test case." for source in self._empty_files]
        ran: dict[tuple[str, str], bool] = defaultdict(bool)
        for case in cases:
            ran[case.target, case.suite] |= case.outcome != "skipped"
        if not any(ran.values()):
            return ["Every test was skipped.", *remarks]
        idle = [(target, suite) for (target, suite), any_ran in ran.items() if target and not any_ran]
        return [
            *(f"Every test of suite {suite} was skipped on {target}." for target, suite in idle),
            *remarks,
        ]


def with_finding(report: Report, finding: Finding) -> Report:
    """For what goes wrong once the report is closed."""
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


def _with_pollution_hint(finding: Finding, case: Case, account: JobResults) -> Finding:
    """A retry runs alone, so its pass may mean that an earlier test is to blame."""
    if FLAKY not in finding.labels or not account.suite.traits.needs_pytest:
        return finding
    hint = (
        f"`gpulane pollution {shlex.quote(as_argument(case.test))}` tells whether an earlier test breaks it."
    )
    return replace(finding, action=f"{finding.action} {hint}")


def _under_policy(finding: Finding, suite: Suite) -> Finding:
    if suite.advisory:
        return replace(finding, blocking=False, labels=(*finding.labels, ADVISORY))
    if suite.flaky_blocks and FLAKY in finding.labels:
        return replace(finding, blocking=True)
    return finding


def _summary(account: JobResults, findings: Sequence[Finding]) -> JobSummary:
    job = account.job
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
        counts=count_outcomes([*account.cases, *account.not_run]),
        seconds=account.seconds,
        attempts=account.attempts,
    )


def _would_block(finding: Finding) -> bool:
    return {FLAKY, RECOVERED, QUARANTINED}.isdisjoint(finding.labels)


def _once_each(accounts: Iterable[JobResults]) -> list[Case]:
    """Shards repeat a file's import error or skip, and runs under different plans may repeat any test."""
    groups: dict[tuple[str, str], dict[str, Case]] = defaultdict(dict)
    apart = []
    for account in accounts:
        group = groups[account.job.target, account.job.suite]
        for case in (*account.cases, *account.not_run):
            if case.classname is not None:
                apart.append(case)  # one name may be several tests in other tools' JUnit
            else:
                group[case.test] = worse(group[case.test], case) if case.test in group else case
    return [*(case for group in groups.values() for case in group.values()), *apart]
