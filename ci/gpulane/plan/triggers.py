"""Decides whether a change triggers a suite."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpulane.model.planning import Change
from gpulane.model.project import Suite
from gpulane.util.patterns import matching

MANUAL = "manual"

_UNKNOWN = {
    "branch": "the branch is not known; pass --branch",
    "label": 'the labels are not known; pass --label for each, or --label "" for none',
    "path": "the changed paths are not known; pass --base",
}


class TriggerDecision(NamedTuple):
    runs: bool
    reason: str = ""  # why not; or, where it runs only for want of a fact, which


def decide(suite: Suite, change: Change) -> TriggerDecision:
    """Decides whether a suite runs. Any one entry of `on` is enough, and so is an unknown fact."""
    triggers = [_parse(entry) for entry in suite.on if entry != MANUAL]
    matches = [(kind, _fires(kind, value, change)) for kind, value in triggers]
    if not suite.on or any(fired for _, fired in matches):
        return TriggerDecision(True)
    if unknown := dict.fromkeys(_why_unknown(kind, change) for kind, fired in matches if fired is None):
        return TriggerDecision(True, f"suite {suite.name} runs because {', and '.join(unknown)}")
    if not triggers:
        return TriggerDecision(False, f"runs only with --suite {suite.name}")
    return TriggerDecision(False, "runs only on " + ", ".join(f"{kind} {value}" for kind, value in triggers))


def asks_for(kind: str, suites: Iterable[Suite]) -> bool:
    return any(_parse(entry)[0] == kind for suite in suites for entry in suite.on if entry != MANUAL)


def _why_unknown(kind: str, change: Change) -> str:
    if kind == "path" and change.bases:
        return f"git cannot compare with {change.bases[0]}; fetch it with its history, or pass another --base"
    return _UNKNOWN[kind]


def _parse(entry: str) -> tuple[str, str]:
    kind, colon, value = entry.partition(":")
    return (kind, value) if colon else ("branch", entry)


def _fires(kind: str, value: str, change: Change) -> bool | None:
    if kind == "path":
        return None if change.paths is None else bool(matching([value], change.paths))
    if kind == "label":
        if change.labels is None:
            return None
        return any(_is_like(label.casefold(), value.casefold()) for label in change.labels)
    name = change.tag if kind == "tag" else change.branch
    return None if name is None else _is_like(name, value)


def _is_like(name: str, pattern: str) -> bool:
    return bool(name) and (name == pattern or fnmatchcase(name, pattern))
