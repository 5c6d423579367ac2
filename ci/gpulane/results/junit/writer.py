"""Writes a report as JUnit that is valid against Jenkins' schema, a few test cases at a time."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import junitparser
from junitparser import xunit2

from gpulane.model.attempts import Failure
from gpulane.model.report import Case, Report, count_outcomes, stand_in_cases
from gpulane.results.junit.elements import TestCase, TestSuite, TestSuites
from gpulane.results.junit.names import OWN_NAME, OWN_PROPERTIES, is_own, split_node_id
from gpulane.util.escape import ANSI_COLOUR
from gpulane.util.files import replacing

_Group = tuple[str, str]  # target and suite

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
UNTESTED = f"{OWN_NAME}.untested"
_MESSAGE_LIMIT = 2000
_BATCH = 200  # test cases serialised in one call, which is twice as fast as a call for each


def write_junit(path: Path, report: Report) -> None:
    with replacing(path) as file:
        file.writelines(_document(report))


def _document(report: Report) -> Iterator[bytes]:
    """Serialises the report in parts. junitparser writes only whole trees, so parents are left open here."""
    cases = [*report.cases, *stand_in_cases(report.findings, report.cases)]
    groups: dict[_Group, list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.target, case.suite].append(case)
    prefixes = _prefixes(groups, report.targets)
    root = TestSuites(OWN_NAME)
    _set_totals(root, cases)
    yield b'<?xml version="1.0" encoding="UTF-8"?>\n' + root.tostring().removesuffix(b"/>").rstrip() + b">\n"
    notes = iter(report.untested)
    for (target, suite), members in groups.items():
        prefix = prefixes[target, suite]
        element = TestSuite(_legal("/".join(filter(None, (target, suite))) or "tests"))
        _set_totals(element, members)
        own = zip(OWN_PROPERTIES, (" ".join(report.plans), target, suite, prefix), strict=True)
        properties = junitparser.Properties()
        for name, value in (*(entry for entry in own if entry[1]), *_recorded_properties(members)):
            properties.add_property(junitparser.Property(_legal(name), _legal(value)))
        for note in notes:  # they are about the whole run, so only its first suite holds them
            properties.add_property(junitparser.Property(UNTESTED, _legal(note)))
        element.append(properties)
        yield element.tostring().removesuffix(b"</testsuite>")
        for start in range(0, len(members), _BATCH):
            yield _serialise(members[start : start + _BATCH], prefix)
        yield b"\n</testsuite>\n"
    yield b"</testsuites>\n"


def _recorded_properties(cases: Sequence[Case]) -> Iterator[tuple[str, str]]:
    """Yields the suite's properties, and then each test's behind its id: the schema gives a test none."""
    of_suite = dict.fromkeys(entry for case in cases for entry in case.suite_properties)
    yield from (entry for entry in of_suite if not is_own(entry[0]))
    yield from ((f"{case.id}::{name}", value) for case in cases for name, value in case.properties)


def _serialise(cases: Sequence[Case], prefix: str) -> bytes:
    batch = TestSuite()
    batch.extend(_testcase(case, prefix) for case in cases)
    xml: bytes = batch.tostring().removeprefix(b"<testsuite>").removesuffix(b"</testsuite>")
    # Readers would take a bare carriage return for a line feed.
    return xml.replace(b"<testcase ", b"\n<testcase ").replace(b"\r", b"&#13;")


def _prefixes(groups: dict[_Group, list[Case]], planned: Sequence[str]) -> dict[_Group, str]:
    """Chooses each group's prefix for class names, since Jenkins knows a test by class and name alone."""
    several_targets = len({*planned, *(target for target, _ in groups if target)}) > 1
    suites_of: dict[tuple[str, str], set[str]] = defaultdict(set)
    for (target, suite), cases in groups.items():
        for container in {case.classname or case.test.partition("::")[0] for case in cases if target}:
            suites_of[target, container].add(suite)
    overlapping = {
        (target, suite) for (target, _), suites in suites_of.items() if len(suites) > 1 for suite in suites
    }
    prefixes = {}
    for target, suite in groups:
        parts = (target if several_targets else "", suite if (target, suite) in overlapping else "")
        prefixes[target, suite] = "".join(f"{part.replace('.', '_')}." for part in parts if part)
    return prefixes


def _set_totals(element: TestSuite | TestSuites, cases: Sequence[Case]) -> None:
    counts = count_outcomes(cases)
    element.tests, element.failures, element.errors = len(cases), counts.failed, counts.error
    element.time = f"{sum(case.seconds for case in cases):.3f}"
    if isinstance(element, TestSuite):
        element.skipped = counts.skipped


def _testcase(case: Case, prefix: str) -> TestCase:
    file, classname, name = (
        split_node_id(case.test) if case.classname is None else (None, case.classname, case.test)
    )
    element = TestCase(classname=_legal(prefix + classname if classname else prefix.removesuffix(".")))
    element.name, element.time = _legal(name), f"{case.seconds:.3f}"
    # The schema has no attribute for the file. `group` carries it, so that the node id can be read back.
    if file is not None:
        element.group = _legal(file)
    if case.outcome == "skipped":
        element.append(junitparser.Skipped(_legal(case.reason[:_MESSAGE_LIMIT])))
    elif case.failed:
        failure = case.failure or Failure()
        final = junitparser.Failure() if case.outcome == "failed" else junitparser.Error()
        final.type, final.message = _description(failure)
        final.text = _text(_body(failure, case.repro))
        element.append(final)
    for earlier in case.earlier:
        # Jenkins does not read flakyError and rerunError.
        retry = xunit2.RerunFailure() if case.failed else xunit2.FlakyFailure()
        retry.type, retry.message = _description(earlier)
        retry.stack_trace = _text(_body(earlier, None))
        if earlier.output:
            retry.system_out = _text(earlier.output)
        element.add_interim_result(retry)
    if case.failure and case.failure.output:
        element.system_out = _text(case.failure.output)
    return element


def _description(failure: Failure) -> tuple[str, str]:
    kind = "" if failure.kind == "raised" else failure.kind
    message = ANSI_COLOUR.sub("", failure.message)[:_MESSAGE_LIMIT]
    return _legal(": ".join(filter(None, (kind, failure.type)))), _legal(message)


def _body(failure: Failure, repro: str | None) -> str:
    parts = [failure.details or failure.message]
    if failure.log:
        parts.append(f"Log: {failure.log}")
    if repro and repro not in parts[0]:
        parts.append(f"Reproduce: {repro}")
    return "\n\n".join(parts)


def _text(text: str) -> str:
    # Jenkins attaches the file that such a line names, wherever on the agent it is.
    return _legal(ANSI_COLOUR.sub("", text).replace("[[ATTACHMENT|", "[[ATTACHMENT |"))


def _legal(text: str) -> str:
    """Spells out control characters as Python would, since XML cannot hold them in any form."""
    return text if text.isprintable() else _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], text)
