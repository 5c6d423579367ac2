"""Explains a failure that is known to have happened: a test's result, or a command's exit."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from gpulane.model.attempts import Failure
from gpulane.model.findings import CAUSES, Evidence, Finding
from gpulane.model.fingerprints import normalise
from gpulane.model.root_causes import make_finding
from gpulane.model.rules import Rule
from gpulane.triage.decide.failed_tests import explain_test, own_failure
from gpulane.triage.decide.recognise import classify_exception
from gpulane.triage.describe import describe
from gpulane.triage.formats.python import parse_exception
from gpulane.triage.logs import triage_log
from gpulane.triage.matches import Raised, Signal
from gpulane.triage.measured import confirm
from gpulane.triage.reader import read_log
from gpulane.triage.scan.lines import Line
from gpulane.triage.scan.rulebook import Rulebook, rulebook

Stage = Literal["test", "build"]

_STOPPED = {"crash": "Crashed", "timeout": "Timed out", "oom": "Ran out of memory"}
_STACK_TOP = re.compile(r'most recent call first\):\s+(File "(?:[^"\n]*[/\\])?([^"\n]+)", line \d+ in (\S+))')
_TEST_HEADING = "____ test ____\n"


def explain_failure(
    failure: Failure, *, source: str, rules: Sequence[Rule] = (), stage: Stage = "test"
) -> Finding:
    """The finding for one failure. Its evidence has no line numbers, since `source` itself is not read."""
    finding = _confirmed(failure, source, rules, stage)
    if failure.rank is not None and (rank := f"rank {failure.rank}") not in finding.summary:
        finding = replace(finding, summary=f"{finding.summary} ({rank})")
    if failure.node:
        where = f"on node {failure.node}"
        head, is_last, _ = finding.summary.rpartition(f"(rank {failure.rank})")
        ends_so = is_last and finding.summary.endswith(is_last)
        summary = f"{head}(rank {failure.rank} {where})" if ends_so else f"{finding.summary} ({where})"
        finding = replace(finding, summary=summary)
    logged = (
        [Evidence("kernel log", 0, line) for line in failure.measured.kernel_log] if failure.measured else []
    )
    return replace(finding, evidence=(*finding.evidence[:1], *logged, *finding.evidence[1:]))


def _confirmed(failure: Failure, source: str, rules: Sequence[Rule], stage: Stage) -> Finding:
    finding = _by_words(failure, source, rules, stage)
    if failure.measured is None or finding.verdict != "infra":
        return finding
    others = [rule for rule in rules if rule.verdict != "infra"]
    if len(others) < len(rules) and _by_words(failure, source, others, stage) != finding:
        return finding  # the user's own rules are trusted
    return confirm(finding, failure, lambda rest: _by_words(rest, source, others, stage).verdict == "infra")


def further_failures(failure: Failure, *, source: str, rules: Sequence[Rule] = ()) -> list[Finding]:
    """The real failures in a command's output besides the first, since one command may run many programs."""
    return real_failures(failure, source=source, rules=rules, skip=1)


def real_failures(failure: Failure, *, source: str, rules: Sequence[Rule], skip: int = 0) -> list[Finding]:
    """The failures of tests and builds in a command's output, after its first `skip` findings."""
    chunks = _encoded(failure.details, failure.output, failure.message)
    return [
        replace(finding, evidence=tuple(replace(line, line=0) for line in finding.evidence))
        for finding in triage_log(chunks, source=source, rules=rules, failed=True)[skip:]
        if finding.blocking and finding.verdict in ("test", "build")
    ]


def _by_words(failure: Failure, source: str, rules: Sequence[Rule], stage: Stage) -> Finding:
    if failure.kind == "exit":
        finding = _exited(failure, source, rules)
    elif failure.kind in _STOPPED:
        finding = _stopped(failure, source, rulebook(rules), stage)
    else:
        finding = _raised(failure, source, rulebook(rules))
    if stage == "build" and finding.verdict == "test":
        cause = finding.cause if finding.cause in CAUSES["build"] else "configure"
        finding = make_finding(
            "build", cause, finding.summary, evidence=finding.evidence, key=finding.fingerprint
        )
    return replace(finding, evidence=tuple(replace(line, line=0) for line in finding.evidence))


def _encoded(*texts: str) -> list[bytes]:
    return [f"{text}\n".encode(errors="replace") for text in texts if text]


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:4000].strip()


def _exited(failure: Failure, source: str, rules: Sequence[Rule]) -> Finding:
    chunks = _encoded(failure.details, failure.output, failure.message)
    finding = triage_log(chunks, source=source, rules=rules, failed=True)[0]
    if finding.verdict != "unknown" or not failure.message:
        return finding
    evidence = triage_log(chunks[:-1], source=source, rules=rules, failed=True)[0].evidence
    summary = ": ".join([_first_line(failure.message), *(line.text for line in evidence[:1])])
    return make_finding("unknown", None, summary, evidence=evidence or finding.evidence)


def _signals(book: Rulebook, text: str) -> list[Signal]:
    steps = read_log(_encoded(text), book).steps if text else []
    return [signal for step in steps for signal in step.signals.values()]


def _stopped(failure: Failure, source: str, book: Rulebook, stage: Stage) -> Finding:
    signals = _signals(book, f"{failure.details}\n{failure.output}")
    causes = [signal for signal in signals if signal.role == "cause" and not signal.tentative]
    for signal in causes:
        if signal.cause == "gpu-hardware" or signal.own:
            return describe(signal, source)
    summary = _first_line(failure.message) or f"{_STOPPED[failure.kind]} {failure.type}".strip()
    lines = [signal.line.text for signal in causes if signal.cause in ("crash", "oom")][:2]
    lines = lines if failure.kind != "timeout" else []
    stack = failure.details or failure.output
    top = _STACK_TOP.search(stack, max(0, stack.find("Current thread")))
    if top:
        summary = f"{summary} in {top[3]} ({top[2]})"
    evidence = [Evidence(source, 0, text) for text in (*lines, summary, *([top[1]] if top else []))]
    key = normalise(" ".join([failure.type, summary, *lines[:1]]))
    cause = "compile" if stage == "build" and failure.kind == "crash" else failure.kind
    return make_finding(stage, cause, summary, evidence=evidence, key=key)


def _raised(failure: Failure, source: str, book: Rulebook) -> Finding:
    step = read_log(_encoded(_TEST_HEADING + failure.details), book).steps[0]
    test = step.tests[0]
    test.name, test.reports = "", []
    test.summary = _signal_from_message(failure, book)
    own = own_failure(test)
    if own.role == "symptom" or own.rule.explained_by:
        test.output += _signals(book, failure.output)
    root = explain_test(test, list(step.signals.values()))
    if root.line is test.line:
        return _without_message(failure, source)
    finding = describe(root, source)
    if root.frame is None and root.cause == "assertion":
        # With no frame to go by, what else the report says has to tell assertions apart.
        key = f"{finding.fingerprint} {normalise(failure.details) or source}"
        finding = replace(finding, fingerprint=make_finding("test", "assertion", "", key=key).fingerprint)
    return finding


def _signal_from_message(failure: Failure, book: Rulebook) -> Signal | None:
    """A signal from the failure's own type and message, for when its details hold no traceback."""
    message = _first_line(failure.message)
    raised = parse_exception(message) or (
        parse_exception(message, certain=True) if not failure.type else None
    )
    if failure.type and (raised is None or not failure.type.endswith(raised.type)):
        text = f"{failure.type}: {message}" if message else failure.type
        raised = parse_exception(text, certain=True) or raised
    if raised is None and message and not failure.details.strip().startswith("Traceback"):
        kind = "ImportError" if failure.kind == "collection" else "AssertionError"
        raised = Raised(kind, message, message)
    if raised is None:
        return None
    rest = failure.message.strip()[:2000].splitlines()[1:4] if raised.text.endswith(":") else []
    if rest and (inner := parse_exception(rest[0].strip())):
        raised, rest = inner._replace(wrapped=True), []
    more = " ".join(rest)
    return classify_exception(book, Line(0, raised.text, raised.text), raised, more)


def _without_message(failure: Failure, source: str) -> Finding:
    text = _first_line(failure.details) or failure.type
    cause = "import" if failure.kind == "collection" else "assertion"
    return make_finding(
        "test",
        cause,
        text or "Failed without a message",
        evidence=[Evidence(source, 0, text)] if text else [],
        key=normalise(failure.details) or source,
    )
