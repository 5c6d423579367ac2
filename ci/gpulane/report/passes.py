"""Finds where a finding's tests passed, which tells a fault of one architecture from a fault of all."""

from collections import defaultdict

from gpulane.model.findings import Finding
from gpulane.model.report import Case, Report


class ComparedFinding(Finding, frozen=True, kw_only=True):
    """A finding as report.json holds it."""

    passes_on: tuple[str, ...] = ()


def passing_targets(report: Report) -> list[tuple[str, ...]]:
    """Lists for each finding the other targets on which all its tests passed at once, in the same suites."""
    wanted = {test for finding in report.findings for test in finding.tests}
    cases = _cases_by_test(report.cases, wanted) if wanted else {}
    targets = dict.fromkeys(job.target for job in report.jobs if job.target)
    passing = []
    for finding in report.findings:
        jobs = set(finding.jobs)
        left = set(targets) if finding.tests else set()
        for test in finding.tests:
            left &= _passed_elsewhere(cases.get(test, []), jobs)
        passing.append(tuple(target for target in targets if target in left))
    return passing


def _cases_by_test(cases: tuple[Case, ...], wanted: set[str]) -> dict[str, list[Case]]:
    """Groups cases by test. A file that could not be imported stands for every test in it."""
    found = defaultdict(list)
    for case in cases:
        for name in {case.id, case.test.partition("::")[0]} & wanted:
            found[name].append(case)
    return found


def _passed_elsewhere(cases: list[Case], jobs: set[str]) -> set[str]:
    failing = [case for case in cases if case.failed or case.flaky]
    suites = {case.suite for case in failing if case.job in jobs}
    passed = {(case.target, case.suite) for case in cases if case.outcome == "passed"}
    passed -= {(case.target, case.suite) for case in failing}
    return {target for target, _ in passed if suites and all((target, suite) in passed for suite in suites)}
