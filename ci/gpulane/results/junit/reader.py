"""Reads any tool's JUnit file. Totals in headers are not trusted, and no failure is hidden by a pass."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import junitparser
from msgspec.structs import replace

from gpulane.model.attempts import Failure
from gpulane.model.report import SEVERITY, Case
from gpulane.results.junit.cases import case_from, failure_from, output_of, properties_of
from gpulane.results.junit.elements import TestCase, TestSuite
from gpulane.results.junit.names import OWN_NAME, is_own, join_node_id
from gpulane.results.junit.stream import stream_junit
from gpulane.util.secrets import redactor

_UNRECORDED_TRY = Failure(message="failed and was run again; the JUnit file does not say why")


def read_junit(path: Path) -> list[Case]:
    """Reads a file's test cases. Raises InputError, naming the file, if it is damaged or is not JUnit."""
    reader = _Reader(str(path))
    stream_junit(path, reader)
    return list(map(redactor().record, reader.cases))


@dataclass
class _Suite:
    element: TestSuite
    name: str
    first: int  # how many cases were read before it
    cases: list[Case] = field(default_factory=list)
    saw_failure: bool = False  # in it or in a suite within it, on any try

    @cached_property
    def properties(self) -> dict[str, str]:
        return {entry.name: entry.value or "" for entry in self.element.properties()}


class _Reader:
    def __init__(self, source: str) -> None:
        self.cases: list[Case] = []
        self._source = source
        self._open: list[_Suite] = []

    def start_suite(self, element: TestSuite) -> None:
        inherited = self._open[-1].name if self._open else ""
        self._open.append(_Suite(element, element.name or inherited, len(self.cases)))

    def add_case(self, element: TestCase) -> None:
        suite = self._open[-1]
        case = case_from(element, suite.name, self._source)
        if self._open[0].name == OWN_NAME:
            case = _restore_identity(case, element.group, suite.properties)
        suite.saw_failure = suite.saw_failure or case.failed or case.flaky
        suite.cases.append(case)

    def end_suite(self) -> None:
        suite = self._open[-1]
        cases = _merge_retries(suite.cases) if self._lists_each_try(suite) else suite.cases
        self._open.pop()
        if failure := _suite_failure(suite):
            name = suite.name or Path(self._source).name
            cases.append(
                Case(
                    test="(suite)",
                    classname=name,
                    suite=suite.name,
                    source=self._source,
                    outcome="error",
                    failure=failure,
                )
            )
        if self._open and (suite.saw_failure or failure):
            self._open[-1].saw_failure = True
        # Some tools print only under the suite. That is one test's own output when it is the only one.
        if len(cases) == 1 and cases[0].failure and not cases[0].failure.output:
            cases[0] = replace(cases[0], failure=replace(cases[0].failure, output=output_of(suite.element)))
        self.cases += cases
        recorded = tuple(entry for entry in properties_of(suite.element) if not is_own(entry[0]))
        if recorded and len(self.cases) > suite.first:  # any one of its cases can carry them
            last = self.cases[-1]
            self.cases[-1] = replace(last, suite_properties=(*recorded, *last.suite_properties))

    def _lists_each_try(self, suite: _Suite) -> bool:
        """Whether pytest wrote a <testcase> for each rerun and failed tear-down. It does not count those."""
        declared = _number(suite.element.tests)
        is_pytest = suite.name == "pytest" or self._open[0].name == "pytest tests"
        return is_pytest and declared not in (0, len(suite.cases))


def _number(text: str | None) -> int:
    try:
        return int(text or 0)
    except ValueError:
        return 0


def _suite_failure(suite: _Suite) -> Failure | None:
    """Finds a failure that belongs to no test case, as when a class cannot be loaded."""
    element = suite.element
    if results := [*element.iterchildren(junitparser.Failure), *element.iterchildren(junitparser.Error)]:
        return failure_from(results, element)
    declared = _number(element.failures) + _number(element.errors)
    if declared > 0 and not suite.saw_failure:
        message = f"the suite counts {declared} failed, but lists no failed test"
        return Failure(kind="not-run", message=message, output=output_of(element))
    return None


def _merge_retries(cases: list[Case]) -> list[Case]:
    repeats = Counter((case.classname, case.test) for case in cases)
    if len(repeats) == len(cases):
        return cases
    merged: dict[tuple[str | None, str], Case] = {}
    for case in cases:
        key = (case.classname, case.test)
        merged[key] = _merge(merged[key], case) if key in merged else case
    return list(merged.values())


def _merge(first: Case, second: Case) -> Case:
    seconds = first.seconds + second.seconds
    if first.failure and second.failure:
        details = f"{first.failure.details}\n\n{second.failure.details or second.failure.message}"
        return replace(first, seconds=seconds, failure=replace(first.failure, details=details))
    if first.outcome == "passed" and second.outcome != "skipped":
        # pytest-rerunfailures leaves the tries that failed empty, so they look like passes.
        earlier = (*first.earlier, _UNRECORDED_TRY, *second.earlier)
        return replace(second, seconds=seconds, earlier=earlier)
    return replace(max(first, second, key=lambda case: SEVERITY[case.outcome]), seconds=seconds)


def _restore_identity(case: Case, file: str | None, properties: dict[str, str]) -> Case:
    """Undoes what gpulane's writer did to a case's target, suite and node id."""
    prefix = properties.get(f"{OWN_NAME}.prefix", "")
    classname = f"{case.classname or ''}.".removeprefix(prefix).removesuffix(".")
    node_id = join_node_id(file, classname, case.test) if file else None
    return replace(
        case,
        test=node_id or case.test,
        classname=None if node_id else classname,
        target=properties.get(f"{OWN_NAME}.target", ""),
        suite=properties.get(f"{OWN_NAME}.suite", case.suite),
    )
