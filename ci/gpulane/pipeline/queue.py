"""Ends the wait of jobs that no runner takes, and says why in the report."""

import os
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from gpulane.clients.github import runs
from gpulane.clients.jenkins.client import Controller, RefusedError
from gpulane.clients.jenkins.nodes import nobody_has
from gpulane.config.project import load_project
from gpulane.engines.detect import detect_engine
from gpulane.model.findings import Finding
from gpulane.model.github import GITHUB_QUEUE_SECONDS, MAIN_WORKFLOW, REQUESTED_WORKFLOW, WorkflowJob
from gpulane.model.matrix import Matrix
from gpulane.model.phrases import duration
from gpulane.model.root_causes import make_finding
from gpulane.pipeline.steps import github, record_not_started
from gpulane.plan.matrix import make_matrix
from gpulane.plan.matrix_command import write_matrix
from gpulane.publish.jobs import is_preparing_job
from gpulane.results.folder import PLAN
from gpulane.results.plans import read_plan
from gpulane.util.console import say
from gpulane.util.errors import InputError
from gpulane.util.escape import one_line
from gpulane.util.retry import ServiceError

_CLOCK_SLACK = 60.0  # seconds by which a runner's clock may differ from GitHub's


def drop_unknown_labels(folder: Path, matrix_file: Path) -> None:
    """Writes the matrix again, without the jobs whose labels nothing on this Jenkins can provide."""
    plan, root = read_plan(folder / PLAN), detect_engine().context().controller
    if not root:
        return
    matrix, is_missing = make_matrix(plan), cache(partial(nobody_has, Controller(root, os.environ)))
    slots = (slot for lane in matrix.lanes for slot in lane.jobs)
    try:
        # The runner of a job in a pod names templates, not labels.
        dropped = [slot for slot in slots if slot.runner and not slot.image and is_missing(slot.runner)]
    except (ServiceError, RefusedError) as error:
        say(f"warning: the labels were not checked, so a wrong one waits until `queue_timeout`: {error}")
        return
    for slot in dropped:
        summary = f"No agent has the labels {', '.join(slot.runner)}, and no cloud can start one"
        finding = make_finding("infra", "no-runner", summary, key=" ".join(slot.runner))
        record_not_started(folder, plan, slot.ids, finding)
    lanes = (replace(lane, jobs=tuple(s for s in lane.jobs if s not in dropped)) for lane in matrix.lanes)
    write_matrix(matrix_file, replace(matrix, lanes=tuple(lane for lane in lanes if lane.jobs)))


def record_unserved(folder: Path, jobs: Sequence[str], labels: str | None, config: Path | None) -> None:
    """Records that `jobs` waited in vain. Without any, it asks GitHub which of this run's did."""
    plan, limit = read_plan(folder / PLAN), load_project(config)[0].queue_timeout
    if jobs:
        record_not_started(folder, plan, jobs, _waited_in_vain(labels or "", limit))
        return
    build, matrix = detect_engine().context(), make_matrix(plan)
    if not build.run_id:
        raise InputError("name the jobs with --job; only GitHub Actions can be asked for them")
    with github() as client:
        listed = runs.attempt_jobs(client, runs.get_run(client, build.run_id, build.attempt))
    limit = min(limit, GITHUB_QUEUE_SECONDS)
    for job in listed:
        never_ran = job.conclusion in ("cancelled", "failure") and not job.runner_name
        if never_ran and _waited(job) >= limit - min(_CLOCK_SLACK, limit / 2) and (ids := _ids(matrix, job)):
            record_not_started(folder, plan, ids, _waited_in_vain(", ".join(job.labels), limit))


def cancel_stuck_runs(config: Path | None) -> Iterator[str]:
    """Cancels the runs that are stuck. GitHub cannot cancel one job, so a run's other jobs finish first."""
    limit = load_project(config)[0].queue_timeout
    with github() as client:
        for run in runs.unfinished_runs(client):
            if run.workflow_file not in (MAIN_WORKFLOW, REQUESTED_WORKFLOW):
                continue
            left = [job for job in runs.attempt_jobs(client, run) if job.status != "completed"]
            if left and all(job.status == "queued" and _waited(job) >= limit for job in left):
                runs.cancel(client, run)
                labels = "; ".join(dict.fromkeys(", ".join(job.labels) for job in left))
                yield one_line(f"Cancelled {run.html_url}, which waited for the labels {labels}", 1000)


def _waited_in_vain(labels: str, limit: float) -> Finding:
    wanted = f"with the labels {labels} " if labels else ""
    action = "CI owner: correct the `runner` labels. If the runners were busy, raise `queue_timeout`."
    summary = f"No runner {wanted}took the job within {duration(limit)}"
    return make_finding("infra", "no-runner", summary, action=action, key=labels)


def _waited(job: WorkflowJob) -> float:
    if not job.created_at:
        return 0.0
    ended = datetime.fromisoformat(job.completed_at).timestamp() if job.completed_at else time.time()
    return ended - datetime.fromisoformat(job.created_at).timestamp()


def _ids(matrix: Matrix, job: WorkflowJob) -> list[str]:
    """Returns the plan's jobs that depend on a job of Actions, whose name ends in "LANE / JOB"."""
    lane_name, name = f" / {job.name}".split(" / ")[-2:]
    slots = (slot for lane in matrix.lanes if lane.name == lane_name for slot in lane.jobs)
    return [one for slot in slots if is_preparing_job(job) or slot.name == name for one in slot.ids]
