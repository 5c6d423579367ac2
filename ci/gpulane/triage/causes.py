"""Reduces the signals of one step to its root causes."""

import re
from collections.abc import Sequence
from copy import copy
from functools import cache

from gpulane.model.rules import Rule
from gpulane.triage.neighbours import MESSAGE, TRACEBACK, reclassify, reports
from gpulane.triage.recognise import is_harmless_warning
from gpulane.triage.rulebook import built_in_rules
from gpulane.triage.signals import MACHINE_FAULTS, Signal, explains
from gpulane.triage.simulated_faults import is_mocked_refusal, provokes_faults
from gpulane.triage.steps import NEARBY, FailedTest, Step

_UNEXPLAINED_TEST = Rule(name="failed-test", pattern="", verdict="test", cause="assertion", role="symptom")

_COUNT_ONLY_RULES = ("tests-reported-failed", "native-exception")
_RETRYING = re.compile(r"(?i)retr(?:y|ies)|attempt|again|sleeping|waiting")


def root_causes(step: Step) -> list[Signal]:
    """The root causes of a step's failure, the most informative first."""
    signals = _active_signals(step)
    reclassify(signals)
    nearby = [*signals, *step.captured_signals]
    tests = _failed_tests(step)
    starts = [0, *(test.line.number for test in tests)]
    explained = (explain_test(test, nearby, start) for test, start in zip(tests, starts, strict=False))
    roots = sorted(explained, key=_is_uninformative)
    quoted = {root.line for root in roots}
    roots += _unexplained([s for s in signals if s.role == "cause" and s.line not in quoted], signals)
    roots = _without_survived_outages(roots, step)
    symptoms = [signal for signal in signals if signal.role == "symptom" and not signal.tentative]
    roots += _symptoms_as_roots(symptoms, roots, signals)
    roots = _without_consequences(roots or _trailing_warning(signals, step), step)
    # A broken machine upsets much else, so it is the first thing to put right.
    return sorted(roots, key=lambda root: root.cause not in MACHINE_FAULTS)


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
            and not signal.during_tests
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
        if signal.verdict == "infra" and not (
            signal.followed_by_failure or signal.own or signal.cause in MACHINE_FAULTS[1:]
        ):
            step.discarded.append((signal.line, "the job ran on long after it"))
        else:
            active.append(signal)
    return sorted(active, key=lambda signal: signal.line.number)


def explain_test(test: FailedTest, nearby: Sequence[Signal] = (), start: int = 0) -> Signal:
    """Finds the root cause of a failed test. `start` is the line of the failed test before it."""
    own = own_failure(test)
    candidates = (*test.raised, *test.output, *nearby)
    fitting = [signal for signal in candidates if _explains_test(signal, own, test)]
    # The code's own error outranks an outage that was printed beside it.
    best = min(fitting, key=lambda signal: not signal.is_code, default=own)
    if own.rule is _UNEXPLAINED_TEST and fitting:
        earlier = [s for s in fitting if s.is_code == best.is_code and s.line.number <= test.line.number]
        best = _first_of_last_group(earlier, start) if earlier else best
    root = copy(best)
    root.support = list(best.support)
    root.tentative, root.role, root.tests = False, "cause", [test.name] if test.name else []
    root.repro = test.repro or best.repro
    root.add_support(own.line, *test.reports[::-1])
    if root.verdict == "infra" and not root.own and _is_caused_by_test(best, test):
        root.verdict, root.cause, root.rule = "test", "exception", _UNEXPLAINED_TEST
    elif root.verdict not in ("test", "infra") and not root.own:
        root.verdict, root.cause = "test", root.cause if root.cause in ("oom", "timeout") else "exception"
    return root


def _is_caused_by_test(outage: Signal, test: FailedTest) -> bool:
    refused = outage.raised if outage.cause == "credentials" else None
    if refused and is_mocked_refusal(refused, outage.frame, in_test=True):
        return True
    if outage is test.summary and outage.line.body.startswith("java."):
        return True  # with no stack, nothing tells it from a mock's
    return outage.cause != "gpu-hardware" and provokes_faults(test.name)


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
        return candidates[0]
    line = test.reports[-1] if test.reports else test.line
    return Signal(_UNEXPLAINED_TEST, line, "test", "assertion", "symptom")


def _explains_test(cause: Signal, own: Signal, test: FailedTest) -> bool:
    if cause is own or cause.role != "cause" or (cause.tentative and cause.is_code):
        return False
    if own.rule is _UNEXPLAINED_TEST:
        fault = cause.raised is not None or cause.cause in (*MACHINE_FAULTS, "gpu-unavailable") or cause.own
        fault = fault or (cause.cause == "rate-limit" and 0 <= test.line.number - cause.last_seen <= MESSAGE)
        # unittest prints a test's docstring below its name.
        fault = fault and (cause.raised is not None or cause.line.number != test.line.number + 1)
        near = abs(test.line.number - cause.last_seen) <= NEARBY
        return cause.is_code or (cause.verdict == "infra" and fault and near and not cause.tentative)
    if cause.verdict == "infra" and cause.cause not in MACHINE_FAULTS:
        # What another test printed excuses nothing.
        return (cause in test.raised or cause in test.output) and (
            explains(cause, own) or reports(own, cause)
        )
    return cause.verdict != "cancelled" and explains(cause, own)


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


def _unexplained(causes: Sequence[Signal], signals: Sequence[Signal]) -> list[Signal]:
    roots: dict[Signal, None] = {}
    outages = [signal for signal in signals if signal.verdict == "infra"]
    for signal in causes:
        if signal.tentative:
            continue
        root = _outage_behind(signal, outages) or signal
        root.add_support(signal.line)
        roots[root] = None
    return list(roots)


def _outage_behind(effect: Signal, outages: Sequence[Signal]) -> Signal | None:
    for outage in sorted(outages, key=lambda signal: signal.tentative):
        near = outage.line.number - NEARBY <= effect.line.number <= outage.last_seen + NEARBY
        if (near or outage.cause == "gpu-hardware") and (explains(outage, effect) or reports(effect, outage)):
            return outage
    return None


def _symptoms_as_roots(
    symptoms: Sequence[Signal], roots: Sequence[Signal], signals: Sequence[Signal]
) -> list[Signal]:
    """Picks root causes from the symptoms that nothing accounts for."""
    warnings = [signal for signal in signals if signal.tentative]
    found = list(roots)
    for symptom in sorted(symptoms, key=_rank):
        fitting = [root for root in found if _accounts_for(root, symptom)]
        # Where parallel branches are mixed, its own branch's cause comes first.
        root = min(fitting, key=lambda root: root.jobs != symptom.jobs, default=None)
        if root is None:
            root = _outage_behind(symptom, warnings) or symptom
            found.append(root)
        root.add_support(symptom.line)
    return found[len(roots) :]


def _rank(symptom: Signal) -> int:
    """A symptom's position in the rule files, which list the more informative ones first."""
    return _order().get(symptom.rule.name, 0)


@cache
def _order() -> dict[str, int]:
    return {rule.name: index for index, rule in enumerate(built_in_rules())}


def _accounts_for(root: Signal, symptom: Signal) -> bool:
    if root.verdict == "unknown" and symptom.is_code:
        return False
    if root.cause == "gpu-unavailable" and root.role == "cause" and not root.tentative:
        # A runner's bare count of failures adds nothing to the test's own word that it found no GPU.
        bare = symptom.rule.name in _COUNT_ONLY_RULES and "failures=" not in symptom.line.body
        if symptom.line.body.startswith("Result = FAIL"):
            return True  # as the CUDA samples end
        if bare and root.during_tests and abs(symptom.line.number - root.last_seen) <= TRACEBACK:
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
        if earlier.tests and earlier.rule is _UNEXPLAINED_TEST:
            return near
        return near and (
            earlier.cause == later.cause == "crash" or (later.cause == "timeout" and not later.raised)
        )
    return False
