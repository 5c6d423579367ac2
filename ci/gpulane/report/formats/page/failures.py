"""Chooses the failing tests that the page shows in full, and ties them to their findings."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from gpulane.model.attempts import Failure
from gpulane.model.findings import Finding
from gpulane.model.history import TestHistory
from gpulane.model.report import FINDING_CLASS, Case, Report
from gpulane.report.formats.history import without_labels
from gpulane.util.data import Data

MAX_ENTRIES = 200
MAX_OTHER_TRIES = 5


class Entry(Data, frozen=True, kw_only=True):
    anchor: str
    case: Case
    state: str
    failure: Failure
    message: str
    output: str
    other_tries: tuple[str, ...]  # the messages of those that failed
    history: TestHistory | None


def state_of(case: Case) -> str:
    if case.failure and case.failure.kind == "not-run":
        return "not-run"
    return "flaky" if case.earlier and not case.failed else case.outcome


def failure_of(case: Case) -> Failure:
    """Returns the failure that a test's finding explains. For a flaky test, that is its first."""
    return case.failure or (case.earlier[0] if case.earlier else Failure())


def message_of(case: Case) -> str:
    return _message(failure_of(case))


def _message(failure: Failure) -> str:
    if failure.message.startswith(failure.type):
        return failure.message
    return f"{failure.type}: {failure.message}" if failure.message else failure.type


class Failures:
    """The failing tests on the page. Those that did not run are left to their finding."""

    def __init__(self, report: Report) -> None:
        cases = [case for case in report.cases if (case.failed or case.earlier) and _ran(case)]
        self.total = len(cases)
        self._by_id: dict[str, list[Case]] = defaultdict(list)
        for case in cases:
            self._by_id[case.id].append(case)
        known = report.history.tests if report.history else ()
        histories = {(past.target, past.suite, past.test): past for past in known}
        with_history = (case for case in cases if (case.target, case.suite, case.id) in histories)
        chosen = self._choose(report.findings, itertools.chain(with_history, cases))
        # Cases from other tools' JUnit may be equal in every field, and still be separate tests.
        self._anchors = {id(case): f"test-{number}" for number, case in enumerate(chosen, 1)}
        self.entries = [
            Entry(
                anchor=self.anchor(case),
                case=case,
                state=state_of(case),
                failure=failure_of(case),
                message=message_of(case),
                output=without_labels(failure_of(case).output),
                other_tries=tuple(map(_message, case.earlier[0 if case.failure else 1 :][:MAX_OTHER_TRIES])),
                history=histories.get((case.target, case.suite, case.id)),
            )
            for case in sorted(chosen, key=lambda case: (not case.failed, case.id, case.target))
        ]

    def anchor(self, case: Case) -> str:
        """Returns a test's HTML id, which is empty if the test is not shown in full."""
        return self._anchors.get(id(case), "")

    def anchor_in(self, finding: Finding, test: str) -> str:
        return next(filter(None, map(self.anchor, self._cases_of(finding, test))), "")

    def _cases_of(self, finding: Finding, test: str) -> list[Case]:
        return [case for case in self._by_id.get(test, ()) if not case.job or case.job in finding.jobs]

    def _choose(self, findings: tuple[Finding, ...], others: Iterator[Case]) -> list[Case]:
        """Picks a test of each finding first, so that a cause with thousands crowds out no other."""
        firsts = (
            case
            for finding in findings
            for test in finding.tests[:1]
            for case in self._cases_of(finding, test)[:1]
        )
        chosen: dict[int, Case] = {}
        for case in itertools.chain(firsts, others):
            if len(chosen) == MAX_ENTRIES:
                break
            chosen[id(case)] = case
        return list(chosen.values())


def _ran(case: Case) -> bool:
    return case.classname != FINDING_CLASS and state_of(case) != "not-run"
