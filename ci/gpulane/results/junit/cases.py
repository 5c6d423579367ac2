"""What one <testcase> means, in the dialects of many tools."""

import math
import re
import sys
from typing import cast, get_args

from msgspec.structs import replace

from gpulane.model.attempts import Failure, FailureKind, Outcome
from gpulane.model.report import Case
from gpulane.results.junit.names import pytest_repro
from gpulane.results.junit.parser import TEXT_LIMIT, Element

# Values of `status`, for tools that write no child element. Any other is an error: it may mean anything.
_STATUSES: dict[str, Outcome] = {
    **dict.fromkeys(("", "0", "run", "pass", "passed", "ok", "success", "succeeded", "completed"), "passed"),
    **dict.fromkeys(("fail", "failed", "failure"), "failed"),
    **dict.fromkeys(("error", "errored", "aborted", "interrupted", "panicked", "timedout"), "error"),
    **dict.fromkeys(("skip", "skipped", "notrun", "disabled", "suppressed", "ignored", "pending"), "skipped"),
}
_PYTEST_ERROR = re.compile(r"^[ \t]*E +(\S.*(?:\n[ \t]*E .*)*)", re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d{1,2}|\d{4,})")


def case_from(element: Element, suite: str, source: str) -> Case:
    attributes = element.attributes
    case = Case(
        test=attributes.get("name") or "(unnamed)",
        classname=sys.intern(attributes.get("classname", "")),
        file=sys.intern(attributes.get("file", "")),
        suite=suite,
        source=source,
        outcome="passed",
        seconds=parse_seconds(attributes.get("time", "")),
    )
    if not element.results and "status" not in attributes:
        return case
    case = _with_results(case, element)
    if last := case.failure or (case.earlier[-1] if case.earlier else None):
        repro = pytest_repro(case.file, case.classname or "", case.test, last.details)
        return replace(case, repro=repro)
    return case


def parse_seconds(text: str) -> float:
    """A time that makes no sense is 0: it is no reason to refuse a result."""
    if "," in text:
        text = text.replace(",", "." if _DECIMAL_COMMA.fullmatch(text) else "")
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if math.isfinite(seconds) and seconds > 0 else 0.0


def failure_from(results: list[Element], owner: Element | None = None) -> Failure:
    """One try's failure. A test may fail several checks, or fail and then break its tear-down."""
    first = results[0]
    details = [str(first.text or "")]
    details += [str(other.text or "") or other.attributes.get("message", "") for other in results[1:]]
    message = first.attributes.get("message", "")[:TEXT_LIMIT]
    if "\n" in details[0] and message.split() == details[0].split():
        message = _last_error_line(details[0]) or message
    output = first.output or (owner.output if owner else None)
    kind, type_name = _split_type(first.attributes.get("type", ""))
    return Failure(
        kind="collection" if message == "collection failure" else kind,
        type=type_name,
        message=message,
        details="\n\n".join(filter(None, details)),
        output=str(output or ""),
    )


def _last_error_line(traceback: str) -> str:
    """Some versions of pytest repeat the whole traceback as the message."""
    errors = _PYTEST_ERROR.findall(traceback)
    return str(errors[-1]).splitlines()[0] if errors else ""


def _split_type(text: str) -> tuple[FailureKind, str]:
    """gpulane writes what it saw before the type: "crash: SIGSEGV"."""
    kind, _, rest = text.partition(": ")
    return (cast(FailureKind, kind), rest) if kind in get_args(FailureKind) else ("raised", text)


def _with_results(case: Case, element: Element) -> Case:
    final = [result for result in element.results if result.tag in ("failure", "error")]
    skips = [result for result in element.results if result.tag == "skipped"]
    tries = [result for result in element.results if result.tag.startswith(("rerun", "flaky"))]
    earlier = tuple(failure_from([result]) for result in tries)
    if final:
        outcome: Outcome = "error" if any(result.tag == "error" for result in final) else "failed"
        return replace(case, outcome=outcome, failure=failure_from(final, element), earlier=earlier)
    # Surefire's rerunFailure means that no try passed. Nor does a skip make up for a failure.
    if tries and (skips or any(result.tag in ("rerunFailure", "rerunError") for result in tries)):
        return replace(case, outcome="failed", failure=earlier[-1], earlier=earlier[:-1])
    status = element.attributes.get("status", "").strip().lower()
    outcome = _STATUSES.get(status, "skipped" if skips else "error")
    if outcome in ("failed", "error"):
        kind: FailureKind = "raised" if status in _STATUSES else "not-run"
        failure = Failure(kind=kind, message=f"its status is '{status}'", output=str(element.output or ""))
        return replace(case, outcome=outcome, failure=failure, earlier=earlier)
    if not skips:
        return replace(case, outcome=outcome, earlier=earlier, reason=status if outcome == "skipped" else "")
    reason = skips[0].attributes.get("message") or str(skips[0].text or "").strip()
    if _ctest_could_not_start(element, reason):
        failure = Failure(kind="not-run", message=reason, output=str(element.output or ""))
        return replace(case, outcome="error", failure=failure)
    return replace(case, outcome="skipped", reason=sys.intern(reason))


def _ctest_could_not_start(element: Element, reason: str) -> bool:
    """ctest writes <skipped> for a missing program or a failed fixture too, though it fails the run for them.

    A skip that the test asked for names its property: SKIP_RETURN_CODE or SKIP_REGULAR_EXPRESSION.
    """
    attributes = element.attributes
    is_ctest = attributes.get("status") == "notrun" and attributes.get("classname") == attributes.get("name")
    return is_ctest and bool(reason) and not reason.startswith(("SKIP_", "Disabled"))
