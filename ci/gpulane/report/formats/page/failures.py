"""Orders the failing tests for the page, and ties each to its finding, its history and other targets."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from gpulane.model.anchors import anchor_of_test
from gpulane.model.attempts import Failure
from gpulane.model.findings import ADVISORY, Finding
from gpulane.model.history import NEW, ON_BASE, TestHistory
from gpulane.model.quarantine import QUARANTINED
from gpulane.model.report import FINDING_CLASS, Case, Report
from gpulane.report.formats.history import without_labels
from gpulane.util.data import Data

MAX_ENTRIES = 1000
MAX_TEXT = 8_000_000  # characters of tracebacks and output; later entries show only their messages

GROUPS = ("New failures", "Failures", "Failures that are known or excused", "Passed in the end")


class Entry(Data, frozen=True, kw_only=True):
    anchor: str
    case: Case
    state: str
    group: str
    failure: Failure
    message: str
    output: str
    whole: bool  # whether the page has room for its traceback and output
    finding: int | None  # its index in the report
    history: TestHistory | None
    passes_on: tuple[str, ...]
    fails_on: tuple[str, ...]


def has_failed(case: Case) -> bool:
    """Whether any try at the test failed, whatever came of it."""
    return bool(case.failed or case.earlier or case.tries)


def state_of(case: Case) -> str:
    if case.not_run:
        return "not-run"
    return "flaky" if case.earlier and not case.failed else case.outcome


def failures_of(case: Case) -> Iterator[Failure]:
    """Yields a test's failures, starting with the one that its finding explains. Some come twice."""
    yield from filter(None, (case.failure, *case.earlier, *(one.failure for one in case.tries)))


def failure_of(case: Case) -> Failure:
    return next(failures_of(case), Failure())


def message_of(failure: Failure) -> str:
    if failure.message.startswith(failure.type):
        return failure.message
    return f"{failure.type}: {failure.message}" if failure.message else failure.type


def group_of(case: Case) -> int:
    if not case.failed:
        return 3
    if not {ON_BASE, QUARANTINED, ADVISORY}.isdisjoint(case.labels):
        return 2
    return 0 if NEW in case.labels else 1


class Failures:
    """The failing tests on the page, the change's own first. Those that did not run are listed apart."""

    def __init__(self, report: Report) -> None:
        self._findings = report.findings
        cases = [case for case in report.cases if has_failed(case) and _ran(case)]
        self.total = len(cases)
        self.sizes = Counter(GROUPS[group_of(case)] for case in cases)
        self._numbers = _finding_numbers(report.findings, cases)
        cases.sort(key=lambda case: (group_of(case), self._numbers.get(id(case), 0), case.id, case.target))
        chosen = self._choose(cases)
        # Cases from other tools' JUnit may be equal in every field, and still be separate tests.
        self._anchors = dict(zip(map(id, chosen), _anchors(chosen), strict=True))
        self._room = MAX_TEXT
        known = report.history.tests if report.history else ()
        self._histories = {(past.target, past.suite, past.test): past for past in known}
        self._elsewhere: dict[tuple[str, str], list[Case]] = {(case.suite, case.id): [] for case in chosen}
        if len({job.target for job in report.jobs} | {case.target for case in report.cases}) > 1:
            for case in report.cases:
                self._elsewhere.get((case.suite, case.id), []).append(case)
        entries = {id(case): self._entry(case) for case in chosen}
        self.entries = [entries[id(case)] for case in cases if id(case) in entries]

    def anchor(self, case: Case) -> str:
        """Returns a test's HTML id, which is empty if the test has no entry."""
        return self._anchors.get(id(case), "")

    def of_finding(self, number: int) -> list[Entry]:
        """Lists the entries of the finding with this index, which may be a command's further failure."""
        finding = self._findings[number]
        own = [entry for entry in self.entries if entry.finding == number]
        return own or [
            entry
            for entry in self.entries
            if entry.case.id in finding.tests[:1] and _is_in(entry.case, finding)
        ]

    def _choose(self, cases: list[Case]) -> list[Case]:
        """Picks a test of each finding first, so that a cause with thousands crowds out no other."""
        firsts: dict[int | None, Case] = {}
        for case in cases:
            firsts.setdefault(self._numbers.get(id(case)), case)
        return list({id(case): case for case in (*firsts.values(), *cases)}.values())[:MAX_ENTRIES]

    def _entry(self, case: Case) -> Entry:
        failure = failure_of(case)
        size = sum(len(one.message) + len(one.details) + len(one.output) for one in {failure, *case.earlier})
        if whole := size <= self._room:
            self._room -= size
        others = [other for other in self._elsewhere[case.suite, case.id] if other.target != case.target]
        fails_on = dict.fromkeys(other.target for other in others if other.failed and not other.not_run)
        passes = (other.target for other in others if state_of(other) == "passed")
        return Entry(
            anchor=self.anchor(case),
            case=case,
            state=state_of(case),
            group=GROUPS[group_of(case)],
            failure=failure,
            message=message_of(failure),
            output=without_labels(failure.output),
            whole=whole,
            finding=self._numbers.get(id(case)),
            history=self._histories.get((case.target, case.suite, case.id)),
            passes_on=tuple(target for target in dict.fromkeys(passes) if target and target not in fails_on),
            fails_on=tuple(filter(None, fails_on)),
        )


def _finding_numbers(findings: tuple[Finding, ...], cases: Iterable[Case]) -> dict[int, int]:
    """Maps each case's `id()` to the index of its finding."""
    naming = defaultdict(list)
    for number, finding in enumerate(findings):
        for test in finding.tests:
            naming[test].append(number)
    numbers = {}
    for case in cases:
        if own := [number for number in naming.get(case.id, ()) if _is_in(case, findings[number])]:
            numbers[id(case)] = next((n for n in own if {*findings[n].labels} == {*case.labels}), own[0])
    return numbers


def _is_in(case: Case, finding: Finding) -> bool:
    return not case.job or case.job in finding.jobs


def _anchors(cases: Iterable[Case]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for case in cases:
        anchor = anchor_of_test(case.target, case.suite, case.id)
        seen[anchor] += 1
        yield anchor if seen[anchor] == 1 else f"{anchor}-{seen[anchor]}"


def _ran(case: Case) -> bool:
    return case.classname != FINDING_CLASS and not case.not_run
