"""Decides whether a change triggers a suite."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from gpulane.model.conditions import EVENTS, Condition, conditions
from gpulane.model.planning import Change
from gpulane.model.project import Suite
from gpulane.util.patterns import matching

DRAFT = "waits until the pull request is no draft"

_UNKNOWN = {
    "base": "the base branch is not known; pass --base",
    "branch": "the branch is not known; pass --branch",
    "draft": "it is not known whether the pull request is a draft",
    "label": 'the labels are not known; pass --label for each, or --label "" for none',
    "path": "the changed paths are not known; pass --base",
    "schedule": "it is not known which schedule started the run",
}
_UNKNOWN_EVENT = "the event is not known; `gpulane plan` takes --event"


class TriggerDecision(NamedTuple):
    runs: bool
    reason: str = ""  # why not; or, where it runs only for want of a fact, which


def decide(suite: Suite, change: Change) -> TriggerDecision:
    """Decides whether a suite runs. Any one entry of `on` is enough, and so is an unknown fact."""
    decision = _by_entries(suite, change)
    if not decision.runs and change.draft and decide(suite, replace(change, draft=False)).runs:
        return TriggerDecision(False, DRAFT)
    if decision.runs and _touches_only_ignored(suite, change):
        return TriggerDecision(False, "is not run for a change that touches only its ignore_paths")
    return decision


def _by_entries(suite: Suite, change: Change) -> TriggerDecision:
    entries = [conditions(entry) for entry in suite.on if entry != "manual"]
    answers = [{condition: _holds(condition, change) for condition in entry} for entry in entries]
    if not suite.on or any(all(entry.values()) for entry in answers):
        return TriggerDecision(True)
    possible = (entry for entry in answers if False not in entry.values())
    doubts = (condition for entry in possible for condition, holds in entry.items() if holds is None)
    if unknown := dict.fromkeys(_why_unknown(condition.kind, change) for condition in doubts):
        return TriggerDecision(True, f"suite {suite.name} runs because {', and '.join(unknown)}")
    if not entries:
        return TriggerDecision(False, f"runs only with --suite {suite.name}")
    return TriggerDecision(False, "runs only on " + ", ".join(" and ".join(map(str, e)) for e in entries))


def _touches_only_ignored(suite: Suite, change: Change) -> bool:
    if not (suite.ignore_paths and change.paths) or change.reaches_outside:
        return False
    return matching(suite.ignore_paths, change.paths) == set(change.paths)


def _why_unknown(kind: str, change: Change) -> str:
    if kind == "path" and change.bases:
        return f"git cannot compare with {change.bases[0]}; fetch it with its history, or pass another --base"
    return _UNKNOWN.get(kind, _UNKNOWN_EVENT)


def _holds(condition: Condition, change: Change) -> bool | None:
    fired = _fires(condition.kind, condition.value, change)
    return None if fired is None else fired != condition.negated


def _fires(kind: str, value: str, change: Change) -> bool | None:
    if kind in EVENTS:
        # Only an engine that names its events has a merge queue.
        return None if change.event is None and kind != "merge_group" else change.event == kind
    if kind == "schedule":
        if not value:
            return change.event == "schedule"
        return None if change.schedules is None else value in change.schedules
    if kind == "draft":
        return change.draft
    if kind == "path":
        return None if change.paths is None else bool(matching([value], change.paths))
    if kind == "label":
        if change.labels is None:
            return None
        return any(_is_like(label.casefold(), value.casefold()) for label in change.labels)
    name = {"tag": change.tag, "base": change.base_branch, "branch": change.branch}[kind]
    return None if name is None else _is_like(name, value)


def _is_like(name: str, pattern: str) -> bool:
    return bool(name) and (name == pattern or fnmatchcase(name, pattern))
