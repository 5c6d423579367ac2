"""Parses the stacks of Java, JavaScript, Ruby and the like, which are printed below their error."""

import re
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from gpulane.triage.rules.patterns import contains
from gpulane.triage.scan.cursor import LineCursor
from gpulane.triage.scan.lines import Line

_FRAME = re.compile(r"at |# \./|[\w.$/]+\.[\w$<>]+\([\w .]+(?::\d+)?\)$")
_IN_STACK = re.compile(r"Caused by: |Suppressed: |\.\.\. \d+ (?:more|common)|\[\.\.\.\]$|>? *\d* ?\|")
_TEST_FRAME = (
    r"\.(?:spec|test)\.[jt]sx?:|\btests?/\S+\.[jt]s:|Context\.<anonymous>|_(?:spec|test)\.rb:\d"
    r"|(?:Tests?|Suite|Spec|IT)\.(?:java|scala|kt|groovy|cs):|\(Test\w*\.(?:java|scala|kt):"
    r"|\b(?:org\.(?:junit|testng|scalatest|mockito)|io\.netty)\."
)
_TEST_METHOD = re.compile(r"(?:Tests?|Suite|Spec|IT)\.([\w$]+)\(")
_TEST_HEADING = re.compile(r"<<< (?:ERROR|FAILURE)!$|^\S+ > .* FAILED$|^● \S|^\d+\) \w+\([\w.]+\)$")
_SYSTEM_CALL = re.compile(
    r"at (?:\S+/)?(?:java\.n?io|sun\.nio|jdk\.internal|System\.IO)\."
    r"|at .*\bnode:(?:fs|internal/fs)|Native Method\)$"
)


class TestStack(NamedTuple):
    """The stack of an error that failed a test."""

    methods: list[str]  # the tests on it
    from_test: bool  # the first cause was thrown in a test's own code
    from_system_call: bool


def stack_of_test(cursor: LineCursor) -> TestStack | None:
    """The stack around an error's line, if it is that of a failed test."""
    below = _stack(cursor.after(200))
    above = _stack(cursor.before(200)) if cursor.line.body.startswith("Caused by: ") else []
    frames = [body for body in (*below, *above) if _FRAME.match(body)]
    in_test = frames and contains(_TEST_FRAME, "\n".join(frames).encode(errors="replace"))
    if not (in_test or any(_TEST_HEADING.search(line.body) for line in cursor.before(2))):
        return None
    first_cause = max(
        (place for place, body in enumerate(below) if body.startswith("Caused by: ")), default=0
    )
    origin = next((body for body in below[first_cause:] if _FRAME.match(body)), "")
    return TestStack(
        [name for frame in frames for name in _TEST_METHOD.findall(frame)],
        contains(_TEST_FRAME, origin.encode(errors="replace")),
        bool(_SYSTEM_CALL.search(origin)),
    )


def _stack(lines: Iterable[Line]) -> list[str]:
    return list(
        takewhile(lambda body: _FRAME.match(body) or _IN_STACK.match(body), (line.body for line in lines))
    )
