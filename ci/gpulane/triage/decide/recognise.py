"""Decides what one line is evidence of."""

import re
from collections.abc import Sequence

from gpulane.model.rules import Rule
from gpulane.triage.decide.activity import is_testing
from gpulane.triage.decide.adjustments import adjust
from gpulane.triage.decide.facts import Facts
from gpulane.triage.decide.simulated_faults import can_be_infra
from gpulane.triage.formats.buildkit import is_cache_miss, is_in_a_finished_vertex
from gpulane.triage.formats.diffs import is_diff_context
from gpulane.triage.formats.python import NO_DRIVER, continuation, innermost_frame, parse_exception
from gpulane.triage.matches import Frame, Match, Raised, Signal
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.patterns import contains
from gpulane.triage.scan.cursor import LineCursor
from gpulane.triage.scan.lines import Line
from gpulane.triage.scan.rulebook import Rulebook

_MESSAGE_CONTINUES = re.compile(r"(?::|: Failure)$")
_STACK = r"^\n[^\n]*\sat \w+\.\w"


def recognise(
    book: Rulebook, cursor: LineCursor, rules: Sequence[Rule], *, certain: bool = False
) -> Signal | None:
    """The signal that a line gives, if any. `rules` are those that it matches."""
    line = cursor.line
    if (rules and rules[0].verdict == "ignore") or is_cache_miss(cursor) or is_in_a_finished_vertex(cursor):
        return None
    if is_diff_context(cursor):
        return None
    if raised := parse_exception(line.body, certain=certain or line.raised):
        return _exception(book, cursor, raised)
    rule = next((rule for rule in rules if "generic" not in rule.tags), None)
    if rule is None or rule.verdict == "ignore":
        return None
    # One line can hold both an effect and the outage behind it.
    wraps = rule.verdict == "build" and rule.role == "symptom"
    causes = (other for other in rules if other.role == "cause")
    rule = next(
        (
            other
            for other in causes
            if other.cause in rule.explained_by or (wraps and other.verdict == "infra")
        ),
        rule,
    )
    match = Match.of(rule, line, own=rule.name in book.own)
    if match.role == "clue":
        return Signal(match)
    if match.verdict == "infra":
        match = match._replace(during_tests=is_testing(_recent_work(cursor, 1500) + line.text.encode()))
    rest = list(cursor.after(2)) if match.role == "cause" and _MESSAGE_CONTINUES.search(line.body) else []
    if rest:
        match = match._replace(message=rest[0])
    return Signal(adjust(match, "line", Facts(cursor)), support=rest)


def _recent_work(cursor: LineCursor, size: int) -> bytes:
    """The text above a line, back to the start of its step or the end of an installation."""
    return cursor.text_before(size).rpartition(b"##[group]Run ")[2].rpartition(b"Successfully installed ")[2]


def classify_exception(book: Rulebook, line: Line, raised: Raised, more: str = "") -> Signal:
    """The signal for an exception of which only the text is known. `more` is the rest of its message."""
    return Signal(adjust(_match_exception(book, line, raised, None, more), "line", Facts()))


def _match_exception(book: Rulebook, line: Line, raised: Raised, frame: Frame | None, more: str) -> Match:
    outage = can_be_infra(raised, frame)
    rule = generic = tagged("generic")
    for text in (raised.text, f"{raised.text} {more}") if more else (raised.text,):
        fitting = (rule for rule in book.look_up(text)[1] if _fits(book, rule, raised, outage))
        found = next(fitting, generic)
        # The later lines may name what the first only reports.
        if rule is generic or (rule.role == "symptom" and found.role == "cause" and found is not generic):
            rule = found
    return Match.of(rule, line, own=rule.name in book.own)._replace(raised=raised, frame=frame)


def _fits(book: Rulebook, rule: Rule, raised: Raised, outage: bool) -> bool:
    if rule.verdict == "ignore" or rule.role == "clue":
        return False
    if rule.name in book.own:
        return True
    if "loose" in rule.tags:
        return False
    if raised.type == "AssertionError":
        return "in-assertion" in rule.tags
    if rule.cause == "agent-lost" and raised.type.endswith("Error"):
        return False  # a lost agent runs no Python: this is about the program's own nodes
    return outage or rule.verdict != "infra"


def _exception(book: Rulebook, cursor: LineCursor, raised: Raised) -> Signal | None:
    frame = innermost_frame(cursor, raised)
    bare = not raised.message and not raised.text.endswith(":") and raised.type != "AssertionError"
    if bare and frame is None and not cursor.line.raised and not contains(_STACK, cursor.text_after(100)):
        return None  # a bare class name in a list, or in quoted source
    if not raised.message and any(line.body.startswith(NO_DRIVER) for line in cursor.after(2)):
        return None  # the message below says it all
    following = continuation(cursor) if not raised.is_assertion else []
    match = _match_exception(book, cursor.line, raised, frame, " ".join(line.body for line in following))
    rest = []
    if not raised.message or raised.message.endswith(":") or "NCCL" in raised.message:
        rest = following or [line for line in cursor.after(2) if line.raised == cursor.line.raised]
        match = match._replace(message=rest[0] if rest and raised.text.endswith(":") else None)
    if match.is_generic and not raised.is_assertion:
        match = match._replace(during_tests=is_testing(_recent_work(cursor, 600)))
    known = [
        line for line in following if match.verdict == "infra" and match.rule in book.look_up(line.body)[1]
    ]
    support = [
        *known[:1],
        *(line for line in rest[-2:] if line not in known[:1] and not line.body.startswith("at ")),
    ]
    return Signal(adjust(match, "line", Facts(cursor)), support=support)
