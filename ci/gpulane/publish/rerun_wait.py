"""Waits for a rerun. One that Actions' own token started may end without a `workflow_run` event."""

import time

from gpulane.clients.github import artifacts, runs
from gpulane.clients.github.client import Client
from gpulane.model.github import WorkflowRun
from gpulane.model.report import Report
from gpulane.publish.missing_jobs import without_report
from gpulane.publish.reading import parse_report
from gpulane.results.folder import JSON_FILE
from gpulane.util import limits
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 60.0  # seconds


def next_attempt(client: Client, run: WorkflowRun, deadline: float) -> WorkflowRun | None:
    """None if it has not completed by `deadline`, on the monotonic clock."""
    pause = FIRST_PAUSE
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(2 * pause, LONGEST_PAUSE)
        now = runs.get_run(client, run.id)
        if now.run_attempt > run.run_attempt and now.conclusion:
            return now
    return None


def report_of(client: Client, run: WorkflowRun) -> Report:
    name = f"gpulane-report-{run.run_attempt}"
    try:
        artifact = next(artifacts.named(client, name, run.id), None)
        files = artifacts.read_files(client, artifact, limit=limits.REPORT_ARTIFACT) if artifact else {}
        if JSON_FILE not in files:
            raise InputError(f"No artifact {name} holds a {JSON_FILE}.")
        return parse_report(files[JSON_FILE].decode("utf-8-sig", "replace"), name, client.token)
    except (InputError, ServiceError) as error:
        return without_report(str(error), run)
