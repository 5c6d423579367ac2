"""Chooses the commands that reproduce a group's failures, joining those that differ only in the test."""

import re
import shlex
from collections.abc import Sequence

from gpulane.model.findings import ORDER_DEPENDENT, Finding

JOINED_LENGTH = 1000
# After any other cause, the process may never reach the next test.
_SURVIVED = ("assertion", "exception")
_STOPS_EARLY = re.compile(r"-[lqsv]*x[lqsv]*|--(?:exitfirst|maxfail|sw|stepwise).*|torch\.distributed\.run")
_SHELL_WORD = re.compile(r"""((?:[^\s'"()\\]|\\.|'[^']*'|"[^"]*")+)""")


def repro_commands(findings: Sequence[Finding], shown: int) -> list[str]:
    """Returns commands for the first `shown` findings. Later ones are added where they can be joined."""
    joined: dict[tuple[str, ...], list[str]] = {}  # by the text before and after the tests
    for position, finding in enumerate(findings):
        if not finding.repro:
            continue
        before, test, after = _around_test(finding, finding.repro) or (finding.repro, "", "")
        tests = joined.get((before, after))
        if tests is not None and test in tests:
            continue
        if tests and len(" ".join([before, *tests, test, after])) <= JOINED_LENGTH:
            tests.append(test)
        elif position < shown or not joined:
            if tests:  # it is full, so it becomes a command of its own
                del joined[before, after]
                joined[before + " ".join(tests) + after, ""] = [""]
            joined[before, after] = [test]
    return [before + " ".join(tests) + after for (before, after), tests in joined.items()]


def _around_test(finding: Finding, command: str) -> tuple[str, str, str] | None:
    """Cuts a command around its one test, if pytest could run others beside it."""
    if finding.cause not in _SURVIVED or ORDER_DEPENDENT in finding.labels or len(command) > JOINED_LENGTH:
        return None
    return _cut(command)


def _cut(command: str) -> tuple[str, str, str] | None:
    pieces = _SHELL_WORD.split(command)  # every second one is a word
    try:
        shlex.split(command)
        words = ["".join(shlex.split(word)) for word in pieces[1::2]]
    except ValueError:  # a command from a log may have an open quote
        return None
    if words[:2] == ["gpulane", "shell"] and words[-2] == "--command":
        if not (inner := _cut(words[-1])):
            return None
        before, test, after = (text.replace("'", "'\"'\"'") for text in inner)
        return f"{''.join(pieces[:-2])}'{before}", test, f"{after}'"
    tests = [at for at, word in enumerate(words) if "::" in word]
    if len(tests) != 1 or not tests[0] or any(map(_STOPS_EARLY.fullmatch, words)):
        return None
    if words[tests[0] - 1].rpartition("/")[2] != "pytest":
        return None
    at = 2 * tests[0] + 1
    return "".join(pieces[:at]), pieces[at], "".join(pieces[at + 1 :])
