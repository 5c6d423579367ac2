"""Builds the page's grid of targets and suites."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import astuple

from gpulane.model.findings import PRECEDENCE, Finding
from gpulane.model.not_run import NotRun
from gpulane.model.report import Counts, JobSummary, Report
from gpulane.util.data import Data


class Cell(Data, frozen=True, kw_only=True):
    """One suite on one target."""

    state: str  # the worst verdict, or "skipped" where nothing ran
    blocking: bool
    counts: Counts
    not_run: NotRun
    seconds: float  # of its slowest shard
    jobs: tuple[JobSummary, ...]
    findings: tuple[int, ...]  # by their numbers on the page


class Grid(Data, frozen=True, kw_only=True):
    targets: tuple[str, ...]
    suites: tuple[str, ...]
    cells: dict[tuple[str, str], Cell]  # by target and suite


def build_grid(report: Report) -> Grid | None:
    """Builds the grid. None where there are no jobs, as for other tools' JUnit."""
    if not report.jobs:
        return None
    groups: dict[tuple[str, str], list[JobSummary]] = defaultdict(list)
    for job in report.jobs:
        groups[job.target, job.suite].append(job)
    by_job: dict[str, dict[int, Finding]] = defaultdict(dict)
    for number, finding in enumerate(report.findings, 1):
        for name in finding.jobs:
            by_job[name][number] = finding
    cells = {
        key: _cell(jobs, {number: found for job in jobs for number, found in by_job[job.id].items()})
        for key, jobs in groups.items()
    }
    return Grid(
        targets=tuple(dict.fromkeys(target for target, _ in cells)),
        suites=tuple(dict.fromkeys(suite for _, suite in cells)),
        cells=cells,
    )


def _cell(jobs: Sequence[JobSummary], findings: dict[int, Finding]) -> Cell:
    counts = Counts(
        passed=sum(job.counts.passed for job in jobs),
        failed=sum(job.counts.failed for job in jobs),
        error=sum(job.counts.error for job in jobs),
        skipped=sum(job.counts.skipped for job in jobs),
    )
    blocking = [finding.verdict for finding in findings.values() if finding.blocking]
    verdict = min([*blocking, *(job.verdict for job in jobs)], key=PRECEDENCE.index)
    only_skips = verdict == "passed" and counts.skipped and counts == Counts(skipped=counts.skipped)
    return Cell(
        state="skipped" if only_skips else verdict,
        blocking=bool(blocking) or not findings,
        counts=counts,
        not_run=NotRun(*map(sum, zip(*(astuple(job.not_run) for job in jobs if job.not_run), strict=True))),
        seconds=max(job.seconds for job in jobs),
        jobs=tuple(jobs),
        findings=tuple(sorted(findings)),
    )
