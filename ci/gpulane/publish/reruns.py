"""Chooses which failed jobs to run again.

GitHub reruns either every failed job or one, and only once the whole run has completed. So beside a real
failure the jobs go one at a time: each attempt's end is published in turn, and starts the next.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpulane.model.findings import Finding
from gpulane.model.github import WorkflowJob, WorkflowRun
from gpulane.publish.comment.headline import is_real
from gpulane.publish.jobs import is_report_job, went_wrong

MAX_ATTEMPTS = 6

STARTED = "Started again"
NEXT = "To be run again next"
SPENT = "Already run again once, so left alone"
OUT_OF_ATTEMPTS = f"Not run again, since a run gets at most {MAX_ATTEMPTS} attempts"


@dataclass(frozen=True)
class RerunSelection:
    start: tuple[WorkflowJob, ...]
    all_failed: bool  # one request for every failed job will do
    fates: dict[int, str]  # for each job that a rerun could help


def choose(
    run: WorkflowRun,
    jobs: Sequence[WorkflowJob],
    causes: Mapping[int, Sequence[Finding]],
    past: Sequence[WorkflowJob],
) -> RerunSelection:
    """Chooses the jobs to rerun. `jobs` are this attempt's, and `past` those of all attempts."""
    failed = [job for job in jobs if went_wrong(job) and (job.id in causes or not is_report_job(job))]
    hopeful = [job for job in failed if _all_retryable(causes.get(job.id, ()))]
    fresh = [job for job in hopeful if _times_run(job, past) < 2]
    fates = {job.id: SPENT for job in hopeful}
    if run.run_attempt >= MAX_ATTEMPTS:
        return RerunSelection((), False, fates | {job.id: OUT_OF_ATTEMPTS for job in fresh})
    all_failed = len(fresh) == len(failed)
    start = fresh if all_failed else fresh[:1]
    later = fresh[len(start) :]
    room = MAX_ATTEMPTS - run.run_attempt - 1
    fates |= {job.id: NEXT if place < room else OUT_OF_ATTEMPTS for place, job in enumerate(later)}
    return RerunSelection(tuple(start), all_failed, fates | {job.id: STARTED for job in start})


def all_at_once(choice: RerunSelection, jobs: Sequence[WorkflowJob]) -> RerunSelection:
    """Describes what becomes of `choice` when every failed job is started instead."""
    started = tuple(job for job in jobs if job.id in choice.fates)
    return RerunSelection(started, True, dict.fromkeys(choice.fates, STARTED))


def _all_retryable(findings: Sequence[Finding]) -> bool:
    return bool(findings) and all(finding.retryable and not is_real(finding) for finding in findings)


def _times_run(job: WorkflowJob, past: Sequence[WorkflowJob]) -> int:
    """Counts a job's runs by start time, since an attempt also lists the jobs that it did not repeat."""
    same = [other for other in (job, *past) if other.name == job.name and other.conclusion != "skipped"]
    return len({other.started_at for other in same})
