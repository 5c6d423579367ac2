"""Defines what an adjustment may look at, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpulane.model.findings import Verdict
from gpulane.model.rules import Role, Rule
from gpulane.triage.decide.activity import Activity
from gpulane.triage.formats.outline import FailedTest, Step
from gpulane.triage.matches import Match
from gpulane.triage.scan.cursor import LineCursor
from gpulane.triage.scan.lines import Line
from gpulane.triage.scan.rulebook import Rulebook


@dataclass(frozen=True, slots=True)
class Facts:
    """The surroundings of a match. Each stage of the adjustments fills in what is known by then."""

    cursor: LineCursor | None = None
    neighbours: Sequence[Match] = ()  # the other matches of its step
    step: Step | None = None
    test: FailedTest | None = None  # the failed test that it explains
    activity: Activity | None = None  # what the step did last
    book: Rulebook | None = None


class Classification(NamedTuple):
    verdict: Verdict
    cause: str | None
    role: Role | None = None  # None: as before, like the rest
    rule: Rule | None = None
    tentative: bool | None = None
    proof: Line | None = None


def as_rule(rule: Rule, role: Role | None = None) -> Classification:
    return Classification("unknown" if rule.verdict == "ignore" else rule.verdict, rule.cause, role, rule)


def as_clue(match: Match) -> Classification:
    return Classification(match.verdict, match.cause, "clue")


def as_build(match: Match) -> Classification:
    return Classification("build", "oom" if match.cause == "oom" else "configure")
