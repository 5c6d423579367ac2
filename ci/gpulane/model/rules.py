"""Triage rules: what one line of a log means."""

from typing import Literal

from gpulane.util.data import Data

RuleVerdict = Literal["infra", "test", "build", "unknown", "cancelled", "ignore"]

# A cause stands by itself. A symptom counts only where no cause accounts for it. A clue never gives a
# verdict, and is shown when nothing else is known.
Role = Literal["cause", "symptom", "clue"]


class Rule(Data, frozen=True, kw_only=True):
    name: str
    pattern: str  # RE2; searched for in a line without its timestamp, colours, rank and indentation
    unless: str | None = None  # RE2; a line that also matches this is left to other rules
    verdict: RuleVerdict = "unknown"
    cause: str | None = None
    action: str | None = None  # None: the cause's own
    retryable: bool | None = None  # None: the cause's own
    examples: tuple[str, ...] = ()  # lines that it must match
    counterexamples: tuple[str, ...] = ()  # lines that it must not

    # Only built-in rules set these.
    role: Role = "cause"
    explained_by: tuple[str, ...] = ()  # the infra causes that are known to produce such a line
    tags: tuple[str, ...] = ()  # what triage may ask about a rule; it never goes by a rule's name
