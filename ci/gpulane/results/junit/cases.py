"""Interprets one <testcase>, in the dialects of many tools."""

import math
import re
import sys
from collections.abc import Sequence
from typing import cast, get_args

from junitparser import Element, Skipped, SystemOut
from junitparser import Properties as PropertyList
from junitparser.junitparser import Result
from msgspec.structs import replace

from gpulane.model.attempts import Failure, FailureKind, Outcome, Properties
from gpulane.model.report import Case
from gpulane.results.junit.elements import TestCase
from gpulane.results.junit.names import pytest_repro
from gpulane.results.junit.stream import TEXT_LIMIT

# Values of `status`, for tools that write no child element. Any other is an error: it may mean anything.
_STATUSES: dict[str, Outcome] = {
    **dict.fromkeys(("", "0", "run", "pass", "passed", "ok", "success", "succeeded", "completed"), "passed"),
    **dict.fromkeys(("fail", "failed", "failure"), "failed"),
    **dict.fromkeys(("error", "errored", "aborted", "interrupted", "panicked", "timedout"), "error"),
    **dict.fromkeys(("skip", "skipped", "notrun", "disabled", "suppressed", "ignored", "pending"), "skipped"),
}
_PYTEST_ERROR = re.compile(r"^[ \t]*E +(\S.*(?:\n[ \t]*E .*)*)", re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d{1,2}|\d{4,})")


def case_from(element: TestCase, suite: str, source: str) -> Case:
    case = Case(
        test=element.name or "(unnamed)",
        classname=sys.intern(element.classname or ""),
        file=sys.intern(element.file or ""),
        suite=suite,
        source=source,
        outcome="passed",
        seconds=parse_seconds(element.time or ""),
        properties=properties_of(element),
    )
    if element.status is None and element.stated_result is None and not any(element):
        return case
    case = _with_results(case, element)
    if shown := case.failure or (case.earlier[0] if case.earlier else None):
        repro = pytest_repro(case.file, case.classname or "", case.test, shown.details)
        return replace(case, repro=repro)
    return case


def parse_seconds(text: str) -> float:
    """Parses a time. One that makes no sense is 0, since it is no reason to refuse a result."""
    if "," in text:
        text = text.replace(",", "." if _DECIMAL_COMMA.fullmatch(text) else "")
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if math.isfinite(seconds) and seconds > 0 else 0.0


def output_of(element: Element) -> str:
    return "\n".join(output.text for output in element.iterchildren(SystemOut) if output.text)


def properties_of(element: Element) -> Properties:
    if element.child(PropertyList) is None:  # several times as quick as the loop, and few tests have any
        return ()
    entries = (entry for group in element.iterchildren(PropertyList) for entry in group)
    return tuple((entry.name, entry.value or "") for entry in entries if entry.name)


def failure_from(results: Sequence[Result], owner: Element | None = None) -> Failure:
    """Joins the results of one try: a test may fail several checks, and then its tear-down."""
    first = results[0]
    details = [first.text, *(other.text or other.message for other in results[1:])]
    message = (first.message or "")[:TEXT_LIMIT]
    if "\n" in details[0] and message.split() == details[0].split():
        message = _last_error_line(details[0]) or message
    kind, type_name = _split_type(first.type or "")
    return Failure(
        kind="collection" if message == "collection failure" else kind,
        type=type_name,
        message=message,
        details="\n\n".join(filter(None, details)),
        output=output_of(first) or ("" if owner is None else output_of(owner)),
    )


def _last_error_line(traceback: str) -> str:
    """Finds the error in a traceback, which some versions of pytest repeat whole as the message."""
    errors = _PYTEST_ERROR.findall(traceback)
    return str(errors[-1]).splitlines()[0] if errors else ""


def _split_type(text: str) -> tuple[FailureKind, str]:
    """Splits off the kind of failure that gpulane writes before the type: "crash: SIGSEGV"."""
    kind, _, rest = text.partition(": ")
    return (cast(FailureKind, kind), rest) if kind in get_args(FailureKind) else ("raised", text)


def _with_results(case: Case, element: TestCase) -> Case:
    results, retries = element.result, element.interim_result
    skips = [result for result in results if isinstance(result, Skipped)]
    earlier = tuple(failure_from([result]) for result in retries)
    if final := [result for result in results if not isinstance(result, Skipped)]:
        outcome: Outcome = "error" if element.is_error else "failed"
        failure = failure_from(final, element)
        if earlier and not element.is_rerun:  # PyTorch writes its last try as the failure, Surefire its first
            first = replace(earlier[0], output=earlier[0].output or failure.output)
            failure, earlier = first, (*earlier[1:], failure)
        return replace(case, outcome=outcome, failure=failure, earlier=earlier)
    # Surefire's rerunFailure means that no try passed. Nor does a skip make up for a failure.
    if retries and (skips or element.is_rerun):
        return replace(case, outcome="failed", failure=earlier[0], earlier=earlier[1:])
    status = _status(element)
    outcome = _STATUSES.get(status, "skipped" if skips else "error")
    if outcome in ("failed", "error"):
        kind: FailureKind = "raised" if status in _STATUSES else "not-run"
        failure = Failure(kind=kind, message=f"its status is '{status}'", output=output_of(element))
        return replace(case, outcome=outcome, failure=failure, earlier=earlier)
    if not skips:
        return replace(case, outcome=outcome, earlier=earlier, reason=status if outcome == "skipped" else "")
    reason = skips[0].message or skips[0].text.strip()
    if _ctest_could_not_start(element, reason):
        failure = Failure(kind="not-run", message=reason, output=output_of(element))
        return replace(case, outcome="error", failure=failure)
    if skips[0].type == "pytest.xfail":  # it ran, as the worker's own reason says too
        reason = f"xfail: {reason}".removesuffix(": ")
    return replace(case, outcome="skipped", reason=sys.intern(reason))


def _status(element: TestCase) -> str:
    """Returns the `result` attribute unless it is known to be harmless, and else `status`."""
    status, result = ((word or "").strip().lower() for word in (element.status, element.stated_result))
    return status if _STATUSES.get(result) in ("passed", "skipped") else result


def _ctest_could_not_start(element: TestCase, reason: str) -> bool:
    """Whether ctest wrote <skipped> for a missing program or a failed fixture, which fails its run.

    A skip that the test asked for names its property: SKIP_RETURN_CODE or SKIP_REGULAR_EXPRESSION.
    """
    is_ctest = element.status == "notrun" and element.classname == element.name
    return is_ctest and bool(reason) and not reason.startswith(("SKIP_", "Disabled"))
