"""Tells a rerun what a person asked of it. A rerun takes no inputs, so this is kept in a check run.

Only a token with write access can make one, and it belongs to one commit.
"""

from collections.abc import Sequence

from gpulane.clients.github.client import Client
from gpulane.model.github import WorkflowRun
from gpulane.util.data import Data

_NAME = "gpulane request"


class _Output(Data, frozen=True):
    text: str | None = None


class _Request(Data, frozen=True):
    id: int
    external_id: str | None = None
    output: _Output = _Output()


def post_request(client: Client, run: WorkflowRun, suites: Sequence[str], title: str) -> None:
    """Leaves a request for the run's next attempt."""
    body = {
        "name": _NAME,
        "head_sha": run.head_sha,
        "external_id": f"{run.id}.{run.run_attempt + 1}",
        "status": "completed",
        "conclusion": "neutral",
        "details_url": run.html_url,
        "output": {"title": title, "summary": "This only notes the request.", "text": " ".join(suites)},
    }
    client.write("POST", "check-runs", body, object)


def read_requests(client: Client, commit: str, run: int) -> dict[int, list[str]]:
    """Returns the suites that were asked of a run, by attempt. A plain rerun names none."""
    listed = client.pages(
        f"commits/{commit}/check-runs", _Request, "check_runs", check_name=_NAME, filter="all"
    )
    found = {}
    for request in sorted(listed, key=lambda request: request.id):
        of_run, _, attempt = (request.external_id or "").partition(".")
        if of_run == str(run) and attempt.isdecimal():
            found[int(attempt)] = (request.output.text or "").split()
    return found
