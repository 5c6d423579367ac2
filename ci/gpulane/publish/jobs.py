"""Matches the jobs of an Actions run with those of a report, by name."""

import re
from collections.abc import Collection, Sequence

from gpulane.clients.github.builds import ending
from gpulane.model.github import WorkflowJob
from gpulane.model.report import Report

# It fails whenever another job does, and GitHub reruns it along with any of them.
_REPORT_JOBS = ("report", "manual report")
_PREPARING_JOBS = ("prepare", "prepare build")
# "gfx942 / gfx942-unit-1 +2" runs that job and two more of its target's.
_OTHERS = re.compile(r" \+\d+$")


def went_wrong(job: WorkflowJob) -> bool:
    return ending(job.conclusion) in ("failed", "cancelled")


def is_report_job(job: WorkflowJob) -> bool:
    return _last_part(job.name).lower() in _REPORT_JOBS


def is_preparing_job(job: WorkflowJob) -> bool:
    """Tells whether the job checks, pulls and builds for the test jobs, which its failure skips."""
    return _last_part(job.name) in _PREPARING_JOBS


def _last_part(name: str) -> str:
    """Returns a job's own name. A reusable workflow puts its caller's name first."""
    return name.rpartition(" / ")[2]


def match_jobs(jobs: Sequence[WorkflowJob], report: Report) -> dict[int, tuple[str, ...]]:
    """Maps each Actions job that ran to the report's jobs that it may have held, its own first."""
    targets = {job.id: job.target for job in report.jobs}
    names = {*targets, *(name for finding in report.findings for name in finding.jobs)}
    own = {job.id: _own_name(job.name, names) for job in jobs if job.conclusion != "skipped"}
    taken = set(own.values())
    spare = [name for name in targets if name not in taken]
    matched = {}
    for job in jobs:
        if name := own.get(job.id):
            others = [other for other in spare if targets[other] == targets.get(name)]
            matched[job.id] = (name, *others) if _OTHERS.search(job.name) else (name,)
    return matched


def _own_name(title: str, names: Collection[str]) -> str | None:
    last = _OTHERS.sub("", _last_part(title))
    in_brackets = last.partition("(")[2].removesuffix(")")
    return next((name for name in (title, last, in_brackets, last.rpartition(" ")[2]) if name in names), None)


def job_urls(jobs: Sequence[WorkflowJob], report: Report) -> dict[str, str]:
    matched = match_jobs(jobs, report)
    return {matched[job.id][0]: job.html_url for job in jobs if job.id in matched and job.html_url}
