"""Checks a suite's `on`. A slip there would leave a change green with no job."""

import re
from typing import Annotated

from pydantic import AfterValidator

from gpulane.config.tables import Strings, check_patterns
from gpulane.model.conditions import EVENTS, PREFIXES, Condition, conditions
from gpulane.util.spelling import folded, suggestion

# Other names of events, which would be taken for a branch's.
_MEANT = {
    **{folded(event): event for event in EVENTS},
    **dict.fromkeys(("pullrequests", "pullrequesttarget", "mergerequest"), "pull_request"),
    "mergequeue": "merge_group",
    "workflowdispatch": "manual",
}
# The events in which a condition can hold.
_HOLDS_IN = {
    "base": {"pull_request", "merge_group"},
    "branch": {"push", "schedule"},
    "draft": {"pull_request"},
    "label": {"pull_request"},
    "path": set(EVENTS),
    "tag": {"push"},
}


def _triggers(entries: list[str]) -> list[str]:
    for entry in entries:
        parsed = conditions(entry)
        if prefixed := re.search(r"(?:^|&&)\s*!?branch:(\S*)", entry):
            raise ValueError(f'a branch needs no prefix; write "{prefixed[1]}"')
        for condition in parsed:
            _check(condition, entry)
        if any(condition.kind == "manual" for condition in parsed) and entry != "manual":
            raise ValueError(f'"{entry}": "manual" stands alone')
        events = {one for one in parsed if one.kind in (*EVENTS, "schedule") and not one.negated}
        if len(events) > 1:
            raise ValueError(f'"{entry}" can never hold, since a run has one event; make it several entries')
        _check_can_hold(parsed, entry)
    return entries


def _check_can_hold(parsed: list[Condition], entry: str) -> None:
    wanted = [one for one in parsed if not one.negated]
    runs = {*EVENTS, "schedule"} - {one.kind for one in parsed if one.negated and not one.value}
    for kind, value, _ in wanted:
        if not value.startswith("gh-readonly-queue/"):
            runs &= _HOLDS_IN.get(kind, {kind})
    kinds = {one.kind for one in wanted}
    is_opposed = any(one._replace(negated=True) in parsed for one in wanted)
    if entry != "manual" and (not runs or is_opposed or kinds >= {"branch", "tag"}):
        hint = "make it several entries"
        if "branch" in kinds and not kinds.isdisjoint(("pull_request", "merge_group", "label", "draft")):
            hint = 'for the branch that a change goes to, write "base:NAME"'
        raise ValueError(f'"{entry}" can never hold; {hint}')


def _check(condition: Condition, entry: str) -> None:
    kind, value, _ = condition
    if kind == "branch":
        _check_branch(value, entry)
    elif kind == "schedule":
        _check_schedule(condition, entry)
    elif kind in PREFIXES:
        if not value or value != value.strip():
            raise ValueError(f'"{entry}" needs a {kind} right after the colon')
        if kind == "path":
            check_patterns([value])
    elif kind in EVENTS and value:
        raise ValueError(f'"{entry}": join conditions with &&, as in "push && main"')
    elif value or f"{kind}:" in entry:
        raise ValueError(f'unknown trigger "{kind}:"; {suggestion(kind, PREFIXES)}')
    if "||" in value:
        raise ValueError(f'"{entry}": there is no ||; make it several entries')


def _check_branch(name: str, entry: str) -> None:
    if meant := _MEANT.get(folded(name)):
        raise ValueError(f'"{name}" would be taken for a branch; write "{meant}"')
    if not name or re.search(r"\s|^[!(]", name):
        raise ValueError(f'"{entry}": join conditions with &&, as in "pull_request && !draft"')


def _check_schedule(condition: Condition, entry: str) -> None:
    from gpulane.util.schedules import check_cron

    if condition.value or not condition.negated:
        try:
            check_cron(condition.value)
        except ValueError as error:
            raise ValueError(f'"{entry}": {error}') from None


Triggers = Annotated[Strings, AfterValidator(_triggers)]
