"""The event that set off a GitHub Actions run."""

from collections.abc import Mapping
from pathlib import Path

import msgspec


class Label(msgspec.Struct):
    name: str


class Ref(msgspec.Struct):
    ref: str = ""
    sha: str = ""


class PullRequest(msgspec.Struct):
    number: int = 0
    labels: list[Label] = []
    base: Ref | None = None


class WorkflowRun(msgspec.Struct):
    event: str = ""
    head_branch: str | None = None
    head_sha: str = ""
    pull_requests: list[PullRequest] | None = None


class MergeGroup(msgspec.Struct):
    base_ref: str = ""
    base_sha: str = ""


class Event(msgspec.Struct):
    pull_request: PullRequest | None = None
    workflow_run: WorkflowRun | None = None
    merge_group: MergeGroup | None = None
    before: str = ""


def is_actions(env: Mapping[str, str]) -> bool:
    return bool(env.get("GITHUB_ACTIONS") or env.get("GITHUB_REF") or env.get("GITHUB_BASE_REF"))


def read_event(env: Mapping[str, str]) -> Event:
    """Empty where it cannot be read."""
    try:
        return msgspec.json.decode(Path(env.get("GITHUB_EVENT_PATH", "")).read_bytes(), type=Event)
    except (OSError, ValueError, msgspec.DecodeError):
        return Event()
