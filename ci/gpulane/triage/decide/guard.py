"""The last check before anything is called infra. No root cause becomes a finding without it."""

from gpulane.triage.decide.adjustments import reclassified
from gpulane.triage.decide.facts import as_rule
from gpulane.triage.decide.simulated_faults import can_be_infra, is_mocked_refusal, provokes_faults
from gpulane.triage.formats.outline import FailedTest
from gpulane.triage.matches import Match
from gpulane.triage.rules.library import tagged


def guarded(match: Match, test: FailedTest | None = None) -> Match:
    """The match itself, unless it is an outage that the code may have caused. `test` is the one it failed."""
    objection = _objection(match, test) if match.is_outage else None
    if objection is None:
        return match
    answer = as_rule(tagged("provoked"))
    return reclassified(match, answer, f"the guard on infra, as {objection}")


def _objection(match: Match, test: FailedTest | None) -> str | None:
    raised = match.raised
    if raised and not can_be_infra(raised, match.frame):
        return "no outage raises this"
    if test is None:
        return None
    if raised and match.cause == "credentials" and is_mocked_refusal(raised, match.frame, in_test=True):
        return "no server is named in the refusal"
    if test.summary and match.line is test.summary.line and match.line.body.startswith("java."):
        return "no stack tells it from a mock's"
    if match.cause != "gpu-hardware" and provokes_faults(test.name):
        return "the test's name speaks of this fault"
    return None
