"""Finds the root cause of one failed test."""

from collections.abc import Sequence
from copy import copy

from gpulane.triage.decide.adjustments import adjust
from gpulane.triage.decide.facts import Facts
from gpulane.triage.decide.guard import guarded
from gpulane.triage.decide.relations import (
    MESSAGE,
    died_of_a_service,
    explains,
    is_victim,
    may_report_outage,
    only_checks_a_process,
    reports,
)
from gpulane.triage.decide.victims import gives_no_reason, is_firm, waited_for_a_service
from gpulane.triage.formats.outline import NEARBY, FailedTest
from gpulane.triage.matches import MACHINE_FAULTS, Match, Signal
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.vocabulary import follows_from


def explain_test(test: FailedTest, nearby: Sequence[Signal] = (), start: int = 0) -> Signal:
    """Finds the root cause of a failed test. `start` is the line of the failed test before it."""
    own = own_failure(test)
    candidates = (*test.raised, *test.output, *nearby)
    fitting = [signal for signal in candidates if _explains_test(signal, own, test)]
    # The code's own error outranks an outage that was printed beside it.
    best = min(fitting, key=lambda signal: not signal.is_code, default=own)
    if "unexplained-test" in own.rule.tags and fitting:
        earlier = [s for s in fitting if s.is_code == best.is_code and s.line.number <= test.line.number]
        best = _first_of_last_group(earlier, start) if earlier else best
    if best is own or "wrapper" in best.rule.tags:
        best = _outage_said_last(own, test, nearby) or best
    elif best.is_code and "unbacked-page" in best.rule.tags:
        best = next((fault for fault in candidates if is_victim(best, fault)), best)
    root = copy(best)
    root.support = list(best.support)
    root.match = adjust(guarded(best.match, test=test), "test", Facts(test=test))
    root.tests, root.repro = [test.name] if test.name else [], test.repro or best.repro
    effects = [] if root.is_code else [signal.line for signal in fitting if signal.is_code]
    root.add_support(own.line, *effects, *test.reports[::-1])
    return root


def _outage_said_last(own: Signal, test: FailedTest, nearby: Sequence[Signal]) -> Signal | None:
    """The outage that a test printed last, if its own error gives no reason and it printed no other."""
    said = [signal for signal in test.output if "counts-failures" not in signal.rule.tags]
    if any(signal.is_code and not gives_no_reason(signal.match) for signal in said):
        return None
    outages = [signal for signal in said if signal.match.is_outage and signal.role == "cause"]
    if outages and (final := outages[-1]) is said[-1] and is_firm(final):
        # A service's error names its server, or else it may be the test's own.
        real = final.cause not in ("network", "rate-limit", "credentials") or "https://" in final.line.body
        follows = may_report_outage(own.match) and follows_from(final.cause, own.line.body)
        if real and (gives_no_reason(own.match) or (follows and final.cause == "network")):
            return final
    # Without capture, the output stands above the line that names the test.
    above = (signal for signal in nearby if 0 < test.line.number - signal.last_seen <= MESSAGE)
    last = (outages or sorted(above, key=lambda signal: signal.last_seen))[-3:]
    return last[-1] if waited_for_a_service(own, last) else None


def _first_of_last_group(signals: Sequence[Signal], start: int) -> Signal:
    """The first signal of the last group. A test can go on after a failed check, and the first says most."""
    first = signals[-1]
    for signal in reversed(signals):
        if signal.line.number > start and 0 < first.line.number - signal.line.number <= MESSAGE:
            first = signal
    return first


def own_failure(test: FailedTest) -> Signal:
    """Finds what the test itself raised, among the exceptions that its source and messages quote."""
    exceptions = [signal for signal in test.raised if signal.raised and signal.role != "clue"]
    marked = [signal for signal in exceptions if signal.line.raised]
    framed = [signal for signal in exceptions if signal.frame]
    stated = [test.summary] if test.summary else []
    if stated and stated[0].verdict == "infra" and (said := stated[0].raised):
        # Where it stands with its stack, it shows whose doing it was.
        stated = [signal for signal in exceptions if signal.line.body.endswith(said.text)] or stated
    others = [signal for signal in test.raised if signal.is_code and signal.role != "clue"]
    if candidates := marked or framed or stated or exceptions or others:
        # A wrapper never stands for the error within it.
        inner = (signal for signal in (*candidates, *exceptions) if "wrapper" not in signal.rule.tags)
        return next(inner, candidates[0]) if "wrapper" in candidates[0].rule.tags else candidates[0]
    line = test.reports[-1] if test.reports else test.line
    return Signal(Match.of(tagged("unexplained-test"), line))


def _explains_test(cause: Signal, own: Signal, test: FailedTest) -> bool:
    if cause is own or cause.role != "cause" or (cause.tentative and cause.is_code):
        return False
    if "unexplained-test" in own.rule.tags:
        fault = cause.raised is not None or cause.cause in (*MACHINE_FAULTS, "gpu-unavailable") or cause.own
        fault = fault or (cause.cause == "rate-limit" and 0 <= test.line.number - cause.last_seen <= MESSAGE)
        # unittest prints a test's docstring below its name.
        fault = fault and (cause.raised is not None or cause.line.number != test.line.number + 1)
        near = abs(test.line.number - cause.last_seen) <= NEARBY
        return cause.is_code or (cause.verdict == "infra" and fault and near and not cause.tentative)
    if cause in test.output and only_checks_a_process(own, cause):
        return True
    if cause in test.output[-1:] and died_of_a_service(own, cause):
        return True
    if cause.verdict == "infra" and cause.cause not in MACHINE_FAULTS:
        # unittest captures nothing, so a server's own traceback stands above the test that started it.
        if "wrapper" in own.rule.tags and cause.raised and 0 < test.line.number - cause.last_seen <= MESSAGE:
            return True
        # What another test printed excuses nothing.
        return (cause in test.raised or cause in test.output) and (
            explains(cause, own) or reports(own, cause)
        )
    return cause.verdict != "cancelled" and (explains(cause, own) or is_victim(own, cause))
