"""Carries out `/gpulane run SUITE` and `/gpulane rerun` comments.

Both rerun a run that the pull request itself started. So the code is that of one commit, and has no more
rights than it had then. The token that starts it stays here, where nothing of the pull request is run.
"""

import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from gpulane.clients.github import pulls, runs
from gpulane.clients.github.client import Client, Refused
from gpulane.clients.github.rerun_requests import post_request, read_requests
from gpulane.engines.detect import detect_engine
from gpulane.model.github import MAIN_WORKFLOW, REQUESTED_WORKFLOW, Comment, Pull, WorkflowRun
from gpulane.model.publishing import DEFAULT_NAME
from gpulane.pipeline.steps import EngineError, github
from gpulane.publish import rerun_wait
from gpulane.publish.destination import find_destination, of_run
from gpulane.publish.publisher import Publisher
from gpulane.util.errors import InputError

REQUESTED_NAME = "gpulane-requested"  # of the check and comment, so that the whole run's stay

_SUITE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")
_USAGE = "Write `/gpulane run SUITE...` or `/gpulane rerun`. The commit may follow, and for a fork it must."


class DeclinedError(Exception):
    """The request is not carried out. The message is the reply, and repeats nothing of the comment."""


class Command(NamedTuple):
    suites: tuple[str, ...]  # empty: rerun the failed jobs
    commit: str = ""


def parse_command(body: str) -> Command | None:
    """Reads a comment's first line. Returns None if that is not meant for gpulane."""
    words = body.lstrip().partition("\n")[0].replace(",", " ").split()
    if not words or words[0].lower() != "/gpulane":
        return None
    verb, rest = "".join(words[1:2]).lower(), words[2:]
    # A lone word after "run" is a suite, whatever it looks like.
    commit = rest.pop().lower() if len(rest) > (verb == "run") and _COMMIT.fullmatch(rest[-1]) else ""
    if verb not in ("run", "rerun") or bool(rest) != (verb == "run") or not all(map(_SUITE.fullmatch, rest)):
        raise DeclinedError(_USAGE)
    return Command(tuple(dict.fromkeys(rest)), commit)


def answer_comment(wait: float) -> Iterator[str]:
    """Starts what the comment asks for, waits for up to `wait` seconds, and publishes the result."""
    if (event := detect_engine().context().comment) is None:
        raise InputError("this step works only under the issue_comment event of a pull request")
    number, comment = event
    with github() as client:
        if not (comment.author and pulls.may_write(client, comment.author)):
            yield "Ignored, since the comment's author has no write access"
            return
        try:
            if (command := parse_command(comment.body)) is None:
                return
            run = _start(client, pulls.get_pull(client, number), comment, command)
        except DeclinedError as declined:
            pulls.create_comment(client, number, f"Nothing was started. {declined}", lambda: None)
            yield f"Declined: {declined}"
            return
        yield f"Started {run.html_url}"
        # What this token starts may not set off the publishing workflow.
        if ended := rerun_wait.next_attempt(client, run, time.monotonic() + wait):
            yield _publish(client, ended, REQUESTED_NAME if command.suites else DEFAULT_NAME)
        else:
            yield "It is still going, and --wait is over"


def _start(client: Client, pull: Pull | None, comment: Comment, command: Command) -> WorkflowRun:
    if pull is None or pull.state != "open":
        raise DeclinedError("The pull request is not open.")
    head = pull.head.sha
    if not command.commit and (pull.head.repo is None or pull.head.repo != pull.base.repo):
        raise DeclinedError("This is a fork, so end the command with the commit that you have reviewed.")
    if not head.startswith(command.commit):
        raise DeclinedError(f"That is not the pull request's latest commit, which is {head}.")
    listed = runs.runs_of_pull(client, pull)
    if listed and listed[0].created_at > comment.created_at:
        raise DeclinedError(f"The commit {head} was pushed after the comment. Ask again if it is meant.")
    run = _idle_run(listed, REQUESTED_WORKFLOW if command.suites else MAIN_WORKFLOW)
    if not command.suites and run.conclusion == "success":
        raise DeclinedError(f"No job of [the run]({run.html_url}) failed.")
    asked = f"run {' '.join(command.suites)}" if command.suites else "rerun"
    post_request(client, run, command.suites, f"{comment.author} asked to {asked}"[:200])
    try:
        if command.suites:
            runs.rerun_all(client, run)
        else:
            runs.rerun(client, run, None)
    except Refused as refusal:
        why = f"GitHub refused it (HTTP {refusal.status}). It reruns a run for 30 days, and up to 50 times."
        raise DeclinedError(why) from None
    return run


def _idle_run(listed: list[WorkflowRun], workflow: str) -> WorkflowRun:
    run = next((run for run in reversed(listed) if run.workflow_file == workflow), None)
    if run is None:
        raise DeclinedError(f"This commit has no run of `{workflow}`. Merge the base branch, and push.")
    if run.conclusion == "action_required":
        raise DeclinedError(f"[The run]({run.html_url}) waits for approval. Approve it, and ask again.")
    if run.status != "completed":
        raise DeclinedError(f"[The run]({run.html_url}) is still going. Ask again when it has ended.")
    return run


def _publish(client: Client, run: WorkflowRun, name: str) -> str:
    destination = of_run(find_destination(os.environ, None, None, None), run)
    outcome = Publisher(client, destination, name).publish(rerun_wait.report_of(client, run), rerun=False)
    if outcome.exit_code:
        raise EngineError(outcome.as_text().strip())
    return outcome.as_text().strip()


def request_outputs() -> str:
    """Says what a comment asked of this run, as outputs of a step."""
    build, asked = detect_engine().context(), {}
    if build.head:
        with github() as client:
            asked = read_requests(client, build.head, build.run_id)
    # A person's own rerun goes on with the last request's suites.
    latest = max((attempt for attempt in asked if attempt <= build.attempt), default=0)
    suites = filter(_SUITE.fullmatch, asked.get(latest, ()))
    return f"suites={' '.join(suites)}\nasked={'true' if build.attempt in asked else ''}\n"
