"""Posts a commit's result: a check run, or a status for tokens that are not an App's."""

import hashlib

import msgspec

from gpulane.clients.github.client import Client
from gpulane.model.findings import Verdict
from gpulane.model.publishing import Annotation
from gpulane.util.data import Data

_DESCRIPTION_LIMIT = 140
_CONCLUSIONS: dict[Verdict, str] = {"passed": "success", "cancelled": "cancelled"}
_STATES: dict[Verdict, str] = {"passed": "success", "test": "failure", "build": "failure"}


class Check(Data, frozen=True, kw_only=True):
    name: str
    commit: str
    verdict: Verdict
    title: str
    summary: str
    url: str
    annotations: tuple[Annotation, ...]  # no more than one request takes: a repeated update would double them


class CheckRun(Data, frozen=True):
    external_id: str | None = None
    html_url: str | None = None


def find_check_run(client: Client, check: Check) -> CheckRun | None:
    """Finds the commit's latest check of this name, if it says the same."""
    latest = client.pages(f"commits/{check.commit}/check-runs", CheckRun, "check_runs", check_name=check.name)
    return next((run for run in latest if run.external_id == _digest(check)), None)


def post_check_run(client: Client, check: Check) -> CheckRun:
    body = {
        "name": check.name,
        "head_sha": check.commit,
        "external_id": _digest(check),
        "status": "completed",
        # Never "neutral", which branch protection takes for a pass.
        "conclusion": _CONCLUSIONS.get(check.verdict, "failure"),
        "output": {
            "title": check.title,
            "summary": check.summary,
            "annotations": [_annotation(annotation) for annotation in check.annotations],
        },
        **({"details_url": check.url} if check.url else {}),
    }
    return client.write_once("POST", "check-runs", body, CheckRun, lambda: find_check_run(client, check))


def post_status(client: Client, check: Check) -> None:
    body = {
        "context": check.name,
        "state": _STATES.get(check.verdict, "error"),
        "description": check.title[:_DESCRIPTION_LIMIT],
        "target_url": check.url or None,
    }
    client.write("POST", f"statuses/{check.commit}", body, object)


def _digest(check: Check) -> str:
    return hashlib.sha256(msgspec.json.encode(check)).hexdigest()[:24]


def _annotation(annotation: Annotation) -> dict[str, object]:
    return {
        "path": annotation.path,
        "start_line": annotation.line,
        "end_line": annotation.line,
        "annotation_level": annotation.level,
        "title": annotation.title,
        "message": annotation.message,
    }
