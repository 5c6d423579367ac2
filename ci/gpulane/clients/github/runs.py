"""Reads and reruns the runs and jobs of GitHub Actions."""

from itertools import takewhile

from gpulane.clients.github.client import Client, Refused
from gpulane.model.github import Pull, WorkflowJob, WorkflowRun
from gpulane.util.data import Data


class _Annotation(Data, frozen=True):
    annotation_level: str | None = None
    message: str | None = None


def get_run(client: Client, run: int, attempt: int | None = None) -> WorkflowRun:
    return client.get(f"actions/runs/{run}" + (f"/attempts/{attempt}" if attempt else ""), WorkflowRun)


def latest_runs(client: Client, commit: str) -> list[WorkflowRun]:
    """Returns each workflow's last run for a commit. A skipped one neither hides a result nor is one."""
    listed = client.pages("actions/runs", WorkflowRun, "workflow_runs", head_sha=commit)
    in_order = sorted((run for run in listed if run.conclusion != "skipped"), key=lambda run: run.id)
    return list({(run.workflow_id, run.event): run for run in in_order}.values())


def is_superseded(client: Client, run: WorkflowRun) -> bool:
    """Tells whether the run's workflow has since started again for the same branch."""
    path = f"actions/workflows/{run.workflow_id}/runs"
    listed = client.pages(path, WorkflowRun, "workflow_runs", branch=run.head_branch or "", event=run.event)
    newer = takewhile(lambda other: other.id > run.id, listed)
    return any(
        other.head_repository == run.head_repository and other.conclusion != "skipped" for other in newer
    )


def attempt_jobs(client: Client, run: WorkflowRun) -> list[WorkflowJob]:
    return list(client.pages(f"actions/runs/{run.id}/attempts/{run.run_attempt}/jobs", WorkflowJob, "jobs"))


def jobs_of_all_attempts(client: Client, run: WorkflowRun) -> list[WorkflowJob]:
    return list(client.pages(f"actions/runs/{run.id}/jobs", WorkflowJob, "jobs", filter="all"))


def failure_messages(client: Client, job: WorkflowJob) -> list[str]:
    """Returns what GitHub shows above a job's log. Only there does it say that a runner was lost."""
    check = job.check_run_url.rpartition("/")[2]
    path = f"check-runs/{check if check.isdigit() else job.id}/annotations"
    try:
        found = client.pages(path, _Annotation)
        return [one.message for one in found if one.annotation_level == "failure" and one.message]
    except Refused:
        return []


def rerun(client: Client, run: WorkflowRun, job: WorkflowJob | None) -> None:
    """Reruns one job, or else all that failed, with the jobs that depend on them."""
    _start(client, run, f"actions/jobs/{job.id}/rerun" if job else f"actions/runs/{run.id}/rerun-failed-jobs")


def rerun_all(client: Client, run: WorkflowRun) -> None:
    _start(client, run, f"actions/runs/{run.id}/rerun")


def _start(client: Client, run: WorkflowRun, path: str) -> None:
    def started() -> object:
        return True if get_run(client, run.id).run_attempt > run.run_attempt else None

    client.write_once("POST", path, {}, object, started)


def unfinished_runs(client: Client) -> list[WorkflowRun]:
    listed = (
        run
        for status in ("queued", "in_progress")
        for run in client.pages("actions/runs", WorkflowRun, "workflow_runs", status=status)
    )
    return list({run.id: run for run in listed}.values())


def cancel(client: Client, run: WorkflowRun) -> None:
    """Cancels a run. Jobs with `if: always()` still follow."""
    try:
        client.write("POST", f"actions/runs/{run.id}/cancel", None, object)
    except Refused as refusal:
        if refusal.status != 409:  # it has just ended
            raise


def runs_of_pull(client: Client, pull: Pull) -> list[WorkflowRun]:
    """Lists the runs for a pull request's latest commit, oldest first. Others can push that commit too."""
    listed = client.pages(
        "actions/runs", WorkflowRun, "workflow_runs", head_sha=pull.head.sha, event="pull_request"
    )
    own = (run for run in listed if (run.head_repository, run.head_branch) == (pull.head.repo, pull.head.ref))
    return sorted(own, key=lambda run: run.id)
