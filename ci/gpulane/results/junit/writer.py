"""Writes a report as JUnit that is valid against Jenkins' schema, one test case at a time."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from gpulane.model.attempts import Failure
from gpulane.model.report import Case, Report, count_outcomes, stand_in_cases
from gpulane.results.junit.names import OWN_NAME, split_node_id
from gpulane.util.files import replacing

_Group = tuple[str, str]  # target and suite

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NOT_XML = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff"
_SPECIAL_IN_TEXT = re.compile(rf"[&<>\r{_NOT_XML}]")
_SPECIAL_IN_ATTRIBUTE = re.compile(rf'[&<>"\r\n\t{_NOT_XML}]')
_ENTITIES = {
    "&": "&amp;",
    "<": "&lt;",
    ">": "&gt;",
    '"': "&quot;",
    "\r": "&#13;",
    "\n": "&#10;",
    "\t": "&#9;",
}
_MESSAGE_LIMIT = 2000

_OWN_ROOT = f'<testsuites name="{OWN_NAME}"'.encode()
_PLANS = re.compile(rf'<property name="{OWN_NAME}\.plans" value="([^"]*)"'.encode())


def write_junit(path: Path, report: Report) -> None:
    with replacing(path) as file:
        for text in _document(report):
            file.write(text.encode())


def plans_behind(path: Path) -> frozenset[str] | None:
    """The ids of the plans that a file of gpulane's own reports on. None for any other file."""
    try:
        with path.open("rb") as file:
            head = file.read(1 << 16)
    except OSError:
        return None
    if _OWN_ROOT not in head[:200]:
        return None
    match = _PLANS.search(head)
    return frozenset(match[1].decode(errors="replace").split() if match else ())


def _document(report: Report) -> Iterator[str]:
    cases = [*report.cases, *stand_in_cases(report.findings, report.cases)]
    groups: dict[_Group, list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.target, case.suite].append(case)
    prefixes = _prefixes(groups, report.targets)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f'<testsuites name="{OWN_NAME}" {_totals(cases)}>\n'
    for (target, suite), members in groups.items():
        prefix = prefixes[target, suite]
        name = "/".join(filter(None, (target, suite))) or "tests"
        skipped = sum(case.outcome == "skipped" for case in members)
        yield f'<testsuite name="{_attribute(name)}" {_totals(members)} skipped="{skipped}">\n'
        yield _properties(plans=" ".join(report.plans), target=target, suite=suite, prefix=prefix)
        yield from (_testcase(case, prefix) for case in members)
        yield "</testsuite>\n"
    yield "</testsuites>\n"


def _prefixes(groups: dict[_Group, list[Case]], planned: Sequence[str]) -> dict[_Group, str]:
    """Jenkins knows a test by class name and name alone, so these must show what else tells two apart."""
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


def _totals(cases: Sequence[Case]) -> str:
    counts = count_outcomes(cases)
    seconds = sum(case.seconds for case in cases)
    return f'tests="{len(cases)}" failures="{counts.failed}" errors="{counts.error}" time="{seconds:.3f}"'


def _properties(**values: str) -> str:
    elements = [
        f'<property name="{OWN_NAME}.{name}" value="{_attribute(value)}"/>'
        for name, value in values.items()
        if value
    ]
    return f"<properties>{''.join(elements)}</properties>\n"


def _testcase(case: Case, prefix: str) -> str:
    if case.classname is None:
        # The schema has no attribute for the file. `group` carries it, so that the node id can be read back.
        file, classname, name = split_node_id(case.test)
        group = f' group="{_attribute(file)}"'
    else:
        classname, name, group = case.classname, case.test, ""
    classname = prefix + classname if classname else prefix.removesuffix(".")
    start = (
        f'<testcase classname="{_attribute(classname)}" name="{_attribute(name)}"'
        f' time="{case.seconds:.3f}"{group}'
    )
    if case.outcome == "passed" and not case.earlier:
        return f"{start}/>\n"
    return "".join(chain((start, ">"), _results(case), ("</testcase>\n",)))


def _results(case: Case) -> Iterator[str]:
    failure = case.failure or Failure()
    if case.outcome == "skipped":
        yield f'<skipped message="{_attribute(case.reason[:_MESSAGE_LIMIT])}"/>'
    elif case.failed:
        tag = "failure" if case.outcome == "failed" else "error"
        yield f"<{tag} {_description(failure)}>{_text(_body(failure, case.repro))}</{tag}>"
    # Jenkins does not read flakyError and rerunError.
    tag = "rerunFailure" if case.failed else "flakyFailure"
    for earlier in case.earlier:
        trace = f"<stackTrace>{_text(_body(earlier, None))}</stackTrace>"
        yield f"<{tag} {_description(earlier)}>{trace}{_output(earlier)}</{tag}>"
    yield _output(failure)


def _description(failure: Failure) -> str:
    seen = "" if failure.kind == "raised" else failure.kind
    type_name = ": ".join(filter(None, (seen, failure.type)))
    message = _COLOUR.sub("", failure.message)[:_MESSAGE_LIMIT]
    return f'type="{_attribute(type_name)}" message="{_attribute(message)}"'


def _body(failure: Failure, repro: str | None) -> str:
    parts = [failure.details or failure.message]
    if failure.log:
        parts.append(f"Log: {failure.log}")
    if repro and repro not in parts[0]:
        parts.append(f"Reproduce: {repro}")
    return "\n\n".join(parts)


def _output(failure: Failure) -> str:
    return f"<system-out>{_text(failure.output)}</system-out>" if failure.output else ""


def _text(text: str) -> str:
    # Jenkins attaches the file that such a line names, wherever on the agent it is.
    text = _COLOUR.sub("", text).replace("[[ATTACHMENT|", "[[ATTACHMENT |")
    return _SPECIAL_IN_TEXT.sub(_escape, text)


def _attribute(text: str) -> str:
    return _SPECIAL_IN_ATTRIBUTE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    """XML cannot hold control characters in any form, so they are spelt out as Python would."""
    return _ENTITIES.get(match[0]) or ascii(match[0])[1:-1]
