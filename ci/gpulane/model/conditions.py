"""The conditions that the entries of a suite's `on` are made of."""

from collections.abc import Iterable
from typing import NamedTuple

from gpulane.model.project import Suite

EVENTS = ("pull_request", "merge_group", "push")
WORDS = (*EVENTS, "draft", "manual", "schedule")
PREFIXES = ("base", "label", "path", "schedule", "tag")


class Condition(NamedTuple):
    kind: str  # one of WORDS or PREFIXES, or "branch"
    value: str = ""
    negated: bool = False

    def __str__(self) -> str:
        return " ".join(filter(None, ("not" if self.negated else "", self.kind, self.value)))


def conditions(entry: str) -> list[Condition]:
    """Parses one entry of `on`. It holds if all its conditions do."""
    return [_condition(part.strip()) for part in entry.split("&&")]


def _condition(text: str) -> Condition:
    negated, text = text.startswith("!"), text.removeprefix("!")
    kind, colon, value = text.partition(":")
    if not colon:
        kind, value = (text, "") if text in WORDS else ("branch", text)
    return Condition(kind, " ".join(value.split()) if kind == "schedule" else value, negated)


def all_conditions(suites: Iterable[Suite]) -> list[Condition]:
    return [condition for suite in suites for entry in suite.on for condition in conditions(entry)]


def asks_for(kind: str, suites: Iterable[Suite]) -> bool:
    return any(condition.kind == kind for condition in all_conditions(suites))


def schedules(suites: Iterable[Suite]) -> list[str]:
    """Lists the cron expressions at which the pipeline must start."""
    wanted = (one for one in all_conditions(suites) if one.kind == "schedule" and not one.negated)
    return list(dict.fromkeys(condition.value for condition in wanted))
