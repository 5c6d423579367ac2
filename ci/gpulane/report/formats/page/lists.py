"""Groups tests for the page: by file, by the reason for a skip, and by the job that lost them."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpulane.model.report import FINDING_CLASS, Case, Counts, Report, count_outcomes
from gpulane.model.skips import was_run

MOST_SLOWEST = 10
SHORTEST_SLOW = 0.05  # seconds; a shorter time would show as 0.0s


@dataclass
class File:
    """One test file, or one class of another tool's JUnit, in one suite on one target."""

    target: str
    suite: str
    name: str
    cases: list[Case] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def counts(self) -> Counts:
        return count_outcomes(self.cases)

    @property
    def failed(self) -> list[Case]:
        return [case for case in self.cases if case.failed]


def files_of(report: Report) -> list[File]:
    """Lists the files that ran. A file's time is that of its own processes, or else of its tests."""
    files: dict[tuple[str, str, str], File] = {}
    for case in report.cases:
        if case.classname != FINDING_CLASS and not case.not_run:
            key = (case.target, case.suite, case.file or case.classname or case.test.partition("::")[0])
            file = files.get(key) or files.setdefault(key, File(*key))
            file.cases.append(case)
            file.seconds += case.seconds
    places = {job.id: (job.target, job.suite) for job in report.jobs}
    spent: dict[tuple[str, str, str], float] = defaultdict(float)
    for attempt in report.timeline:
        for span in attempt.spans if attempt.job in places else ():
            if span.kind == "tests":
                spent[*places[attempt.job], span.subject] += span.seconds
    for key, file in files.items():
        file.seconds = max(file.seconds, spent.get(key, 0.0))
    return list(files.values())


def slowest_files(files: Iterable[File]) -> list[File]:
    slow = (file for file in files if file.seconds >= SHORTEST_SLOW)
    return heapq.nlargest(MOST_SLOWEST, slow, key=lambda file: file.seconds)


def slowest_tests(cases: Iterable[Case]) -> list[Case]:
    slow = (case for case in cases if case.seconds >= SHORTEST_SLOW)
    return heapq.nlargest(MOST_SLOWEST, slow, key=lambda case: case.seconds)


def skips_by_reason(cases: Iterable[Case]) -> list[tuple[str, list[Case]]]:
    """Groups the skipped tests, the commonest reason first and expected failures last."""
    groups = defaultdict(list)
    for case in cases:
        if case.outcome == "skipped":
            groups[" ".join(case.reason.split()) or "no reason given"].append(case)
    return sorted(groups.items(), key=lambda group: (was_run(group[0]), -len(group[1]), group[0]))


def not_run_by_job(cases: Iterable[Case]) -> list[list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        if case.failure and case.not_run:
            groups[case.job or case.source, case.failure.message].append(case)
    return list(groups.values())
