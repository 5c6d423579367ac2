"""Takes a report to GitHub: the pull request's comment, the commit's check, and reruns."""

import re
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpulane.clients.github.client import Client, check_repository
from gpulane.model.findings import EXIT_CODES
from gpulane.model.publishing import DEFAULT_NAME
from gpulane.model.report import Report
from gpulane.publish import rerun_wait
from gpulane.publish.comment.render import render_comment
from gpulane.publish.destination import Destination, find_destination, of_run, with_results
from gpulane.publish.missing_jobs import within_conclusion, without_report
from gpulane.publish.ordering import claimed_commit
from gpulane.publish.outcome import PublishResult, PublishStep
from gpulane.publish.publisher import Publisher, comment_context
from gpulane.publish.reading import read_report
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError

_NAME = re.compile(r"\w[\w./-]{0,59}", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class PublishRequest:
    folder: Path
    repo: str | None = None
    pull: int | None = None
    commit: str | None = None
    name: str = DEFAULT_NAME
    rerun: bool = False
    wait_seconds: float = 0.0
    dry_run: bool = False


class NotPublishedError(InputError):
    exit_code = EXIT_CODES["infra"]


def publish_report(request: PublishRequest, env: Mapping[str, str]) -> PublishResult:
    destination = find_destination(env, request.repo, request.pull, request.commit)
    _check_usage(request, destination)
    destination = with_results(destination, request.folder)
    token = env.get("GITHUB_TOKEN", "").strip()
    report = _read(request.folder, destination, token)
    if request.dry_run:
        return _preview(report, destination)
    if not destination.repo:
        raise InputError("name the repository with --repo OWNER/NAME")
    if not (destination.pull or destination.commit or destination.built):
        raise InputError("name the pull request with --pr N, or the commit with --commit SHA")
    client = Client.from_env(env, destination.repo)
    try:
        return _publish_and_follow(client, request, destination, report)
    except ServiceError as error:
        hint = "; check GITHUB_TOKEN" if error.cause == "credentials" else ""
        raise NotPublishedError(f"{error.summary}{hint}. The report and its verdict stand.") from None


def _check_usage(request: PublishRequest, destination: Destination) -> None:
    if not _NAME.fullmatch(request.name) or "--" in request.name:
        raise InputError("--name takes up to 60 letters, digits, dots, slashes and single hyphens")
    if request.repo is not None:
        check_repository(request.repo)
    if request.rerun and destination.run is None:
        raise InputError("--rerun works only under the workflow_run event: GitHub reruns completed runs only")
    if request.wait_seconds and not request.rerun:
        raise InputError("--wait waits for reruns; add --rerun")


def _read(folder: Path, destination: Destination, token: str) -> Report:
    """Reads the report. In CI a missing one is published too, or a green comment could stay."""
    try:
        return read_report(folder, token)
    except InputError as error:
        if not (destination.run or destination.run_url):
            raise
        return without_report(str(error), destination.run)


def _preview(report: Report, destination: Destination) -> PublishResult:
    report = within_conclusion(report, destination.run) if destination.run else report
    commit = claimed_commit(destination, report.commit)
    body = render_comment(report, comment_context(destination, commit))
    skipped = PublishStep("skipped", "a dry run")
    return PublishResult(
        report.verdict, destination.repo, destination.pull, commit, body, skipped, skipped, skipped
    )


def _publish_and_follow(
    client: Client, request: PublishRequest, destination: Destination, report: Report
) -> PublishResult:
    deadline = time.monotonic() + request.wait_seconds
    while True:
        outcome = Publisher(client, destination, request.name).publish(report, rerun=request.rerun)
        if not (destination.run and request.wait_seconds and outcome.rerun.result == "started"):
            return outcome
        print(f"{outcome.as_text()}Waiting for the rerun to end", file=sys.stderr, flush=True)
        run = rerun_wait.next_attempt(client, destination.run, deadline)
        if run is None:
            print("The rerun is still going, and --wait is over", file=sys.stderr)
            return outcome
        destination, report = of_run(destination, run), rerun_wait.report_of(client, run)
