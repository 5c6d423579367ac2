"""Tells whether one signal accounts for another."""

from gpulane.triage.decide.simulated_faults import can_be_infra
from gpulane.triage.matches import MACHINE_FAULTS, Match, Signal
from gpulane.triage.rules.patterns import says
from gpulane.triage.rules.vocabulary import follows_from

# How many lines these take, as a rule.
MESSAGE = 12
TRACEBACK = 40

_WRITE_FAILURE = (
    r"\bwrit(?:e|ing)\b|output file|temporary (?:file|dir)|truncated|final (?:close|link)|can't close"
    r"|unable to execute command|failed due to signal|submit a bug report"
)


def explains(cause: Signal, effect: Signal) -> bool:
    if cause is effect or cause.role != "cause":
        return False
    if cause.verdict == "infra" and cause.cause in effect.rule.explained_by:
        return not (cause.tentative and cause.cause == "gpu-unavailable" and effect.cause == "crash")
    if effect.role != "symptom":
        return False
    if cause.cause == "gpu-unavailable" and effect.verdict == "build":
        return False  # builds probe for a GPU, and do without
    if cause.tentative:
        return cause.cause in ("crash", "oom") and effect.is_code and effect.cause != "assertion"
    if cause.is_code or not effect.is_code or "anything" in effect.rule.explained_by:
        return True
    return cause.cause in MACHINE_FAULTS or cause.own


def chained(earlier: Signal, later: Signal, direct: bool) -> Signal:
    """The one of two linked exceptions that explains both. `direct`: linked by `raise ... from`."""
    root, other = (earlier, later) if _earlier_decides(earlier, later, direct) else (later, earlier)
    root.support = [other.line, *other.support[-1:], *root.support][:4]
    root.last_seen = later.last_seen
    return root


def _earlier_decides(earlier: Signal, later: Signal, direct: bool) -> bool:
    if earlier.role != "cause" or earlier.tentative:
        return False
    if later.role != "cause":
        return earlier.verdict == "infra" or direct or not earlier.is_generic
    if later.verdict == "infra":
        return earlier.cause == "assertion"
    if earlier.verdict == "infra":
        return later.is_generic and later.raised is not None and can_be_infra(later.raised, later.frame)
    return later.is_generic and (direct or not earlier.is_generic)


def reports(effect: Signal, outage: Signal) -> bool:
    """Whether an error only says that what the outage broke has failed: "could not download it"."""
    if outage.verdict != "infra" or outage.role != "cause" or outage.tentative or not effect.is_code:
        return False
    if outage.cause == "disk-full" and effect.verdict == "build" and not effect.own:
        return says(_WRITE_FAILURE, effect.line.body)
    if outage.cause in ("gpu-unavailable", "gpu-hardware") and "gives-up" in effect.rule.tags:
        return 0 < effect.line.number - outage.last_seen <= 2  # how C programs give up on a GPU's error
    close = outage.line.number - 3 <= effect.line.number <= outage.last_seen + TRACEBACK
    if effect.raised is None or not close or not may_report_outage(effect.match):
        return False
    return follows_from(outage.cause, effect.raised.message)


def may_report_outage(match: Match) -> bool:
    raised = match.raised
    return (
        raised is not None and not raised.wrapped and match.is_generic and can_be_infra(raised, match.frame)
    )
