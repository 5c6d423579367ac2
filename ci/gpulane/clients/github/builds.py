"""Fetches an Actions run, a job or a pull request's runs for triage."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import cache, partial
from itertools import islice
from urllib.parse import urlsplit

from msgspec.structs import replace

from gpulane.clients.github import runs
from gpulane.clients.github.client import Client, Refused, ignoring, require_same_host
from gpulane.model.github import Pull, WorkflowJob, WorkflowRun
from gpulane.model.remote import Ending, RemoteBuild, RemoteJob
from gpulane.util.errors import InputError

_PAGE = re.compile(
    r"/(?P<repo>[^/]+/[^/]+)/(?:pull/(?P<pull>\d+)(?:/.*)?"
    r"|actions/runs/(?P<run>\d+)(?:/attempts/(?P<attempt>\d+))?(?:/jobs?/(?P<job>\d+))?(?:/[a-z]*)?)"
)
_RECENT_RUNS = 100  # one page
_ENDINGS: dict[str | None, Ending] = {
    None: "running",
    "action_required": "running",  # it waits for a maintainer's approval
    "success": "passed",
    "neutral": "passed",
    "skipped": "skipped",
    "cancelled": "cancelled",
    "stale": "cancelled",
}


def ending(conclusion: str | None) -> Ending:
    return _ENDINGS.get(conclusion, "failed")


def fetch_builds(url: str, env: Mapping[str, str]) -> list[RemoteBuild]:
    parts = urlsplit(url)
    page = _PAGE.fullmatch(parts.path)
    if page is None:
        raise InputError(f"{parts.path}: not the address of an Actions run, a job or a pull request")
    require_same_host(env, url)
    # Even a public repository's logs need a token.
    client = Client.from_env(env, page["repo"])
    try:
        return _fetch(client, page)
    except Refused as refusal:
        hint = "check the address, and that GITHUB_TOKEN may read the repository's actions"
        raise InputError(f"{refusal.summary}; {hint}") from None


def _fetch(client: Client, page: re.Match[str]) -> list[RemoteBuild]:
    if page["job"]:
        job = client.get(f"actions/jobs/{page['job']}", WorkflowJob)
        run = runs.get_run(client, job.run_id)
        alone = _remote_job(client, job, _green_jobs(client, run))
        build = RemoteBuild(name=job.name, ending=alone.ending, url=alone.url, jobs=(alone,))
        return [replace(build, commit=run.head_sha, notes=("Only one job of the run was read.",))]
    if page["run"]:
        run = runs.get_run(client, int(page["run"]), int(page["attempt"] or 0))
        return [remote_build(client, run, runs.attempt_jobs(client, run))]
    commit = client.get(f"pulls/{page['pull']}", Pull).head.sha
    builds = [
        remote_build(client, run, runs.attempt_jobs(client, run)) for run in runs.latest_runs(client, commit)
    ]
    if not builds:
        raise InputError(f"pull request {page['pull']} has no Actions run for its commit {commit[:7]}")
    note = "Only the pull request's Actions runs were read, and not its other checks."
    return [replace(builds[0], notes=(note,)), *builds[1:]]


def remote_build(client: Client, run: WorkflowRun, jobs: Sequence[WorkflowJob]) -> RemoteBuild:
    green = _green_jobs(client, run)
    return RemoteBuild(
        name=run.name or f"run {run.id}",
        ending=ending(run.conclusion),
        url=run.html_url,
        jobs=tuple(_remote_job(client, job, green) for job in jobs),
        commit=run.head_sha,
    )


def _green_jobs(client: Client, run: WorkflowRun) -> Callable[[], dict[str, RemoteJob]]:
    """Returns a look-up of the jobs of the workflow's last green run. It asks GitHub only once."""

    @cache
    def look_up() -> dict[str, RemoteJob]:
        path = f"actions/workflows/{run.workflow_id}/runs"
        recent = islice(client.pages(path, WorkflowRun, "workflow_runs", status="success"), _RECENT_RUNS)
        # Somebody else's fork could print anything, and so hide it in this run.
        ours = (run.repository, run.head_repository)
        runs_before = [one for one in recent if one.id < run.id and one.head_repository in ours]
        # Its own branch is the most alike, and then one that was pushed to.
        green = min(
            runs_before,
            key=lambda one: (one.head_branch != run.head_branch, one.event != "push"),
            default=None,
        )
        jobs = runs.attempt_jobs(client, green) if green else []
        return {job.name: _remote_job(client, job, dict) for job in jobs if job.conclusion == "success"}

    return look_up


def _remote_job(client: Client, job: WorkflowJob, green: Callable[[], dict[str, RemoteJob]]) -> RemoteJob:
    stopped = ending(job.conclusion) in ("failed", "cancelled")
    message = "\n".join(runs.failure_messages(client, job)) if stopped else ""
    return RemoteJob(
        name=job.name,
        ending=ending(job.conclusion),
        url=job.html_url or "",
        read_log=partial(_read_log, client, job, may_be_missing=bool(message)),
        message=message,
        seconds=_seconds(job),
        last_green=lambda: green().get(job.name),
    )


def _read_log(client: Client, job: WorkflowJob, *, may_be_missing: bool) -> Iterator[bytes]:
    """Streams a job's log. A lost runner uploaded none, and left only a message. An expired log is a 410."""
    with ignoring(404) if may_be_missing else nullcontext():
        yield from client.download(f"actions/jobs/{job.id}/logs")


def _seconds(job: WorkflowJob) -> float:
    if not (job.started_at and job.completed_at):
        return 0.0
    span = datetime.fromisoformat(job.completed_at) - datetime.fromisoformat(job.started_at)
    return max(span.total_seconds(), 0.0)
