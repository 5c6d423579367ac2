"""Reduces the signals of one step to its root causes."""

import re
from collections.abc import Sequence

from gpulane.triage.decide.adjustments import adjust_step
from gpulane.triage.decide.failed_tests import explain_test
from gpulane.triage.decide.relations import (
    explains,
    is_victim,
    lost_its_peer,
    only_counts,
    reports,
)
from gpulane.triage.decide.victims import misses_the_index, shares_the_fault, stopped_by
from gpulane.triage.decide.wording import is_harmless_warning
from gpulane.triage.formats.outline import NEARBY, FailedTest, Step
from gpulane.triage.matches import MACHINE_FAULTS, Signal
from gpulane.triage.rules.library import rank

_LOOSE_REACH = 30  # lines; loose wording counts only this close to the failure
_MOST_FAULTS = 4  # each is compared with every failed test
_RETRYING = re.compile(r"(?i)retr(?:y|ies)|attempt|again|sleeping|waiting")


def root_causes(step: Step) -> list[Signal]:
    """The root causes of a step's failure, the most informative first."""
    signals = _active_signals(step)
    adjust_step(signals, step)
    later = [fault for fault in step.later_faults if step.failed]
    nearby = [*signals, *step.captured_signals, *later]
    tests = _failed_tests(step)
    starts = [0, *(test.line.number for test in tests)]
    explained = (explain_test(test, nearby, start) for test, start in zip(tests, starts, strict=False))
    roots = sorted(_with_shared_faults(list(explained), step), key=_is_uninformative)
    quoted = {root.line for root in roots}
    quoted.update(line for root in roots if root.cause in MACHINE_FAULTS for line in root.support)
    roots += _unexplained(
        [s for s in signals if s.role == "cause" and s.line not in quoted], [*signals, *later], step
    )
    roots = _without_survived_outages(roots, step)
    symptoms = [signal for signal in signals if signal.role == "symptom" and not signal.tentative]
    if later and not roots and any(symptom.cause in ("crash", "timeout") for symptom in symptoms):
        roots = later[:1]
    roots += _symptoms_as_roots(symptoms, roots, signals, step)
    roots = _without_consequences(roots or _trailing_warning(signals, step), step)
    # A broken machine upsets much else, so it is the first thing to put right.
    return sorted(roots, key=lambda root: root.cause not in MACHINE_FAULTS)


def _with_shared_faults(roots: list[Signal], step: Step) -> list[Signal]:
    """Gives an outage that failed one test the other tests that it broke in other words."""
    faults = [] if step.parallel else [root for root in roots if root.match.is_outage][:_MOST_FAULTS]
    kept = []
    for root in roots:
        if fault := next((fault for fault in faults if shares_the_fault(root, fault)), None):
            fault.tests += root.tests
            fault.add_support(root.line)
        else:
            kept.append(root)
    return kept


def _trailing_warning(signals: Sequence[Signal], step: Step) -> list[Signal]:
    """The warning that explains a step, if nothing else went wrong and the step printed nothing after it."""
    if not step.final_lines:
        return []
    last = step.final_lines[0]
    for signal in signals:
        retried = _RETRYING.search(last.text) or signal.last_seen > signal.line.number
        final = signal.last_seen >= last.number - (2 if retried else 0)
        if (
            signal.tentative
            and final
            and not signal.match.during_tests
            and "waiting" not in signal.rule.tags
            and not (signal.verdict == "infra" and is_harmless_warning(signal.line, signal.cause))
        ):
            return [signal]
    return []


def _failed_tests(step: Step) -> list[FailedTest]:
    """The step's failed tests, without flaky ones and without truncated repeats of a report."""
    detailed = {test.name for test in step.tests if test.raised or test.summary}
    return [
        test
        for test in step.tests
        if not test.flaky and (test.raised or test.summary or test.name not in detailed)
    ]


def _is_uninformative(root: Signal) -> bool:
    message = root.raised.message if root.raised else ""
    return message in ("", "assert False") or (root.is_generic and message.endswith("..."))


def _active_signals(step: Step) -> list[Signal]:
    active = []
    for signal in step.signals.values():
        reach = _LOOSE_REACH if "loose" in signal.rule.tags else NEARBY
        stopped = signal.followed_by_failure and signal.stopped_at - signal.last_seen <= reach
        if signal.match.is_outage and not (stopped or signal.cause in MACHINE_FAULTS[1:]):
            step.discarded.append((signal.line, "the job ran on long after it"))
        else:
            active.append(signal)
    return sorted(active, key=lambda signal: signal.line.number)


def _without_survived_outages(roots: list[Signal], step: Step) -> list[Signal]:
    """Drops each outage after which the step went on, and failed in its own code."""
    last_code = max((root.line.number for root in roots if root.is_code), default=0)
    kept = []
    for root in roots:
        lasting = root.own or root.tests or root.cause in MACHINE_FAULTS or step.parallel
        if root.verdict == "infra" and not lasting and root.line.number < last_code < root.stopped_at:
            step.discarded.append((root.line, f"the step went on, and failed at line {last_code}"))
        else:
            kept.append(root)
    return kept


def _unexplained(causes: Sequence[Signal], signals: Sequence[Signal], step: Step) -> list[Signal]:
    roots: dict[Signal, None] = {}
    outages = [signal for signal in signals if signal.verdict == "infra"]
    for signal in causes:
        if signal.tentative:
            continue
        beside = (outage for outage in outages if stopped_by(signal, outage, step.tail))
        root = _outage_behind(signal, outages) or next(beside, signal)
        root.add_support(signal.line)
        roots[root] = None
    return list(roots)


def _outage_behind(effect: Signal, outages: Sequence[Signal]) -> Signal | None:
    for outage in sorted(outages, key=lambda signal: signal.tentative):
        near = outage.line.number - NEARBY <= effect.line.number <= outage.last_seen + NEARBY
        if (near or outage.cause == "gpu-hardware") and (
            explains(outage, effect)
            or reports(effect, outage)
            or is_victim(effect, outage)
            or misses_the_index(effect, outage)
        ):
            return outage
    return None


def _symptoms_as_roots(
    symptoms: Sequence[Signal], roots: Sequence[Signal], signals: Sequence[Signal], step: Step
) -> list[Signal]:
    """Picks root causes from the symptoms that nothing accounts for."""
    warnings = [signal for signal in signals if signal.tentative]
    found = list(roots)
    for symptom in sorted(symptoms, key=lambda signal: rank(signal.rule)):
        fitting = [
            root for root in found if _accounts_for(root, symptom) or stopped_by(symptom, root, step.tail)
        ]
        # Where parallel branches are mixed, its own branch's cause comes first.
        root = min(fitting, key=lambda root: root.jobs != symptom.jobs, default=None)
        if root is None:
            root = _outage_behind(symptom, warnings) or symptom
            found.append(root)
        root.add_support(symptom.line)
    return found[len(roots) :]


def _accounts_for(root: Signal, symptom: Signal) -> bool:
    if root.verdict == "unknown" and symptom.is_code:
        return False
    if only_counts(symptom, root) or lost_its_peer(symptom, root):
        return True
    if root.role == "symptom" or root.tentative or root.tests:
        return (
            root.is_code or bool(root.tests) or not symptom.is_code or "anything" in symptom.rule.explained_by
        )
    return explains(root, symptom)


def _without_consequences(roots: list[Signal], step: Step) -> list[Signal]:
    """Folds what follows from an earlier root cause into it."""
    kept: list[Signal] = []
    for root in roots:
        earlier = None if root.tests else next((other for other in kept if _follows(root, other, step)), None)
        if earlier:
            earlier.add_support(root.line)
        else:
            kept.append(root)
    return kept


def _follows(later: Signal, earlier: Signal, step: Step) -> bool:
    if later.own or (step.parallel and later.jobs != earlier.jobs):
        return False
    near = 0 <= later.line.number - earlier.last_seen <= NEARBY or later.line.number <= earlier.last_seen
    if later.cause == "agent-lost" and "time-limit" in earlier.rule.tags:
        return later.line.number > earlier.line.number
    if later.verdict == "infra":
        return (
            earlier.verdict == "infra"
            and near
            and (later.cause == earlier.cause or later.cause == "container-runtime")
        )
    if later.verdict == "build" and earlier.verdict == "test":
        # A compiler that a test ran, such as Inductor's.
        return near and earlier.raised is not None and "Compil" in earlier.raised.type
    if earlier.verdict == "build" and later.is_code:
        return near and (later.verdict == "build" or later.raised is not None)
    if earlier.is_code and later.is_code:
        if "build" in (earlier.rule.verdict, later.rule.verdict) and later.verdict == earlier.verdict:
            return near and not earlier.tests  # a run-time compiler's errors, and its exception
        if earlier.tests and earlier.frame is None and later.frame is None and later.cause == "assertion":
            return abs(later.line.number - earlier.line.number) <= NEARBY  # more of the same test's report
        if earlier.cause == later.cause == "regression":
            return near
        return near and (
            earlier.cause == later.cause == "crash" or (later.cause == "timeout" and not later.raised)
        )
    return False
