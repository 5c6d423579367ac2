"""Finds the failures in a command's output that its JUnit does not hold."""

import re
from collections.abc import Sequence

from gpulane.model.attempts import Failure, Result
from gpulane.model.findings import Finding
from gpulane.model.rules import Rule
from gpulane.triage.failures import real_failures
from gpulane.triage.formats.python import parse_exception


def failures_outside_junit(
    command: Failure, failed: Sequence[Result], rules: Sequence[Rule]
) -> list[Finding]:
    """Returns those that `failed`, the JUnit's failed tries, do not account for."""
    names = {_words(result.test.partition("[")[0]) for result in failed} - {frozenset()}
    failures = (result.failure for result in failed if result.failure)
    reported = _spaced(" ".join(f"{one.type}: {one.message} {one.details} {one.output}" for one in failures))

    def names_a_failed_test(text: str) -> bool:
        return any(map(_words(text).issuperset, names))

    def is_outside(finding: Finding) -> bool:
        if finding.tests:
            return not all(map(names_a_failed_test, finding.tests))
        lines = [finding.summary, *(line.text for line in finding.evidence[:1])]
        if any(_spaced(line) in reported for line in lines):
            return False
        if parse_exception(finding.summary):
            return True
        # What is left of assertions is a runner's own word that tests failed. ctest also names their crashes.
        return finding.cause != "assertion" and not any(map(names_a_failed_test, lines))

    return list(filter(is_outside, real_failures(command, source=command.log, rules=rules)))


def _words(text: str) -> frozenset[str]:
    """Splits a test's name, which a tool spells one way in its output and another in its JUnit."""
    return frozenset(re.findall(r"\w+", text))


def _spaced(text: str) -> str:
    return " ".join(text.split())
