"""Turns failed tests into the findings that explain them."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from gpulane.model.attempts import Failure
from gpulane.model.differences import difference_of
from gpulane.model.findings import CAUSES, FLAKY, ORDER_DEPENDENT, PRECEDENCE, RECOVERED, Evidence, Finding
from gpulane.model.report import FINDING_CLASS, Case, Recurrence
from gpulane.model.root_causes import fold, make_finding
from gpulane.model.rules import Rule
from gpulane.triage.failures import explain_failure
from gpulane.triage.fatal import is_fatal
from gpulane.util.secrets import redactor

# Past this many failures, one that differs only in its numbers from a known real failure is not read again.
# That keeps the report quick when a run is interrupted.
_READ_IN_FULL = 2000
# What ctest writes as the message of a test that did not exit by itself.
_CTEST_ENDINGS: dict[str, Literal["crash", "timeout"]] = {
    **dict.fromkeys(("SEGFAULT", "ILLEGAL", "NUMERICAL", "OTHER_FAULT", "Bus error", "SIGTRAP"), "crash"),
    **dict.fromkeys(("Subprocess aborted", "Child aborted"), "crash"),
    "Timeout": "timeout",
}
# A test's output may quote any other outage, since tests provoke them.
_OF_THE_GPU = ("gpu-unavailable", "gpu-hardware")
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+")
_MOST_OTHER_TRIES = 3
_RECURRENCES: dict[Recurrence, str] = {
    "in-order": "It passes alone, and fails again after the tests that ran before it.",
    "not-replayed": "It passed alone, but no replay showed it to pass after the tests that ran before it.",
    "only-in-replay": "It failed when its process was replayed for another test's failure.",
    "fatal": "It did not recur, but a fatal signal or an illegal memory access blocks all the same.",
}


def findings_for_cases(cases: Iterable[Case], rules: Sequence[Rule] = ()) -> tuple[Finding, ...]:
    """The findings for these test cases. A test that passed on a retry gives one that does not block."""
    explainer = Explainer(rules)
    settled = map(explainer.unless_fatal, cases)
    return fold(finding for case in settled if (finding := explainer.explain_case(case)))


class Explainer:
    """Explains failures, with a cache, since one fault often fails thousands of tests in the same words."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self._hide = redactor(for_display=True).text
        self._exact: dict[tuple[Failure, str], Finding] = {}
        self._alike: dict[str, Finding] = {}

    def explain_case(self, case: Case) -> Finding | None:
        if not case.failed and not case.earlier:
            return None
        first = [case.failure or Failure()] if case.failed else []
        tries = [self._explain_try(case, failure) for failure in (*first, *case.earlier)]
        finding = tries[0]
        # A retry that failed for an infra cause does not excuse the failure that it was retrying.
        if finding.verdict != "test":
            finding = min(tries, key=lambda found: PRECEDENCE.index(found.verdict))
        if not case.failed:
            finding = passed_in_the_end(finding)
        if case.earlier or case.recurrence:
            finding = _with_other_tries(finding, tries, case.recurrence)
        return replace(
            finding,
            tests=(case.id,),
            jobs=(case.job,) if case.job else (),
            repro=case.repro or finding.repro,
        )

    def unless_fatal(self, case: Case) -> Case:
        """Returns the case, made a failure again if it passed after a fatal error."""
        fatal = None if case.failed else next(filter(self.is_fatal, case.earlier), None)
        if fatal is None:
            return case
        at = case.earlier.index(fatal)
        others = (*case.earlier[:at], *case.earlier[at + 1 :])
        return replace(case, outcome="failed", failure=fatal, earlier=others, reason="", recurrence="fatal")

    def is_fatal(self, failure: Failure) -> bool:
        return is_fatal(failure, self._explain_failure(failure, failure.log))

    def fatal_findings(self, case: Case) -> list[Finding]:
        failures = filter(None, (case.failure, *case.earlier))
        return [self._explain_try(case, failure) for failure in failures if self.is_fatal(failure)]

    def is_infra(self, case: Case, failure: Failure) -> bool:
        return self._explain_try(case, failure).verdict == "infra"

    def cause_by_words(self, failure: Failure) -> str | None:
        """The cause that a failure's text gives, before any measurement."""
        return self._explain_failure(replace(failure, measured=None), "").cause

    def may_be_spoilt(self, failure: Failure) -> bool:
        """Whether the machine may have caused this failure, so that `--resume` runs the test again."""
        return failure.is_kill or self._explain_failure(failure, failure.log).verdict == "infra"

    def _explain_try(self, case: Case, failure: Failure) -> Finding:
        if case.classname == FINDING_CLASS and (finding := _restore_finding(case, failure)):
            return finding
        finding = self._explain_failure(failure, failure.log or case.source)
        difference = difference_of(failure, finding)
        return replace(finding, difference=self._hide(difference)) if difference else finding

    def _explain_failure(self, failure: Failure, source: str) -> Finding:
        if finding := self._exact.get((failure, source)):
            return finding
        shape = _shape(failure) if len(self._exact) >= _READ_IN_FULL else ""
        if finding := self._alike.get(shape):
            return finding
        finding = self._exact[failure, source] = self._read(failure, source)
        # Only `test` is handed on unread: any other guess could call a real failure something milder.
        if shape and finding.verdict == "test":
            self._alike[shape] = finding
        return finding

    def _read(self, failure: Failure, source: str) -> Finding:
        # ctest and Bazel give only a program's output, and a test that never started raised nothing.
        bare = failure.kind == "raised" and not (failure.type or failure.details)
        if bare and (kind := _CTEST_ENDINGS.get(failure.message)):
            return self._read(replace(failure, kind=kind), source)
        if (bare and failure.output) or failure.kind == "not-run":
            finding = explain_failure(replace(failure, kind="exit"), source=source, rules=self.rules)
            if not bare or finding.verdict == "test" or finding.cause in _OF_THE_GPU:
                return finding
            if finding.evidence and finding.verdict != "infra" and not failure.message:
                failure = replace(failure, message=finding.evidence[0].text)
        return explain_failure(failure, source=source, rules=self.rules)


def _shape(failure: Failure) -> str:
    """A failure's text with its numbers blanked, or "" if it has no traceback to compare."""
    text = f"{failure.kind} {failure.type} {failure.message} {failure.details}"
    return _NUMBER.sub("0", text) if failure.details else ""


def _with_other_tries(finding: Finding, tries: Sequence[Finding], recurrence: Recurrence | None) -> Finding:
    """Adds to a finding what the test's other tries showed."""
    others = dict.fromkeys(other.summary for other in tries if other.fingerprint != finding.fingerprint)
    others.pop(finding.summary, None)
    sentences = [
        *([_RECURRENCES[recurrence]] if recurrence else []),
        finding.action,
        *(f"Another try failed with: {text.rstrip('.')}." for text in list(others)[:_MOST_OTHER_TRIES]),
    ]
    labels = (*finding.labels, ORDER_DEPENDENT) if recurrence == "in-order" else finding.labels
    return replace(finding, action=" ".join(sentences), labels=labels)


def passed_in_the_end(finding: Finding) -> Finding:
    if finding.verdict == "infra":
        return replace(finding, blocking=False, labels=(*finding.labels, RECOVERED))
    action = "It passed when run again. Its owner should look for timing or unseeded randomness."
    return replace(finding, blocking=False, labels=(*finding.labels, FLAKY), action=action)


def _restore_finding(case: Case, failure: Failure) -> Finding | None:
    """Rebuilds the finding that gpulane wrote as a case in its own JUnit."""
    name, _, cause = failure.type.partition("/")
    for verdict in PRECEDENCE[:-1]:
        if verdict == name and (not cause or cause in CAUSES.get(verdict, ())):
            evidence = [Evidence(case.source, 0, failure.message)]
            finding = make_finding(verdict, cause or None, failure.message, evidence=evidence)
            return replace(finding, fingerprint=case.test.rpartition(" ")[2])
    return None
