"""Groups the findings that share a file and a kind of failure, and keeps advice from being repeated.

Only the text for people is grouped. Each finding keeps its fingerprint, and its entry in report.json.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gpulane.model.advice import default_action
from gpulane.model.findings import Finding

_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z`])")
_EXCEPTION = re.compile(r"([\w.<>]+)(?::\s|$| \()")
_SOURCE_FILE = re.compile(r"([^\s:()\"']{1,400}\.\w{1,8})[:(]\d")


class FindingGroup(NamedTuple):
    """Findings of one kind, with the same labels. A group of several has a `file`."""

    file: str
    findings: tuple[Finding, ...]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def tests(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(test for finding in self.findings for test in finding.tests))

    @property
    def jobs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(job for finding in self.findings for job in finding.jobs))

    def split_actions(self) -> tuple[str, list[str]]:
        """Returns the sentences that all the actions share, and what is left of each."""
        actions = [_SENTENCE_END.split(finding.action) for finding in self.findings]
        shared = set(actions[0]).intersection(*actions)
        own = [" ".join(one for one in sentences if one not in shared) for sentences in actions]
        return " ".join(one for one in actions[0] if one in shared), own

    def short_name(self, test: str) -> str:
        return test.removeprefix(f"{self.file}::")


def grouped(findings: Iterable[Finding]) -> list[FindingGroup]:
    """Groups findings. A group stands where its first finding stood."""
    groups: dict[object, tuple[str, list[Finding]]] = {}
    for position, finding in enumerate(findings):
        file = _file(finding)
        kind = (finding.verdict, finding.cause, _exception(finding), finding.blocking, finding.retryable)
        key = (file, kind, frozenset(finding.labels)) if file else position
        groups.setdefault(key, (file, []))[1].append(finding)
    return [FindingGroup(file, tuple(members)) for file, members in groups.values()]


def _exception(finding: Finding) -> str:
    """Returns the exception's class, where the cause says no more than that there was one."""
    named = _EXCEPTION.match(finding.summary) if finding.cause == "exception" else None
    return named[1] if named else ""


def _file(finding: Finding) -> str:
    """Returns the one file or class of a finding's tests, or else the file that its summary starts with."""
    if finding.verdict not in ("test", "build"):
        return ""
    files = {test.partition("::")[0] for test in finding.tests}
    if len(files) == 1 and all("::" in test for test in finding.tests):
        return files.pop()
    named = _SOURCE_FILE.match(finding.summary)  # as compilers and GoogleTest write it
    return named[1] if named and len(files) <= 1 else ""


class Advice:
    """Remembers the advice that one text has given."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def unsaid(self, finding: Finding, action: str) -> str:
        """Drops advice that was given before. What history says about a failure stays."""
        usual = default_action(finding.verdict, finding.cause)
        advice = usual if usual in action else action
        if advice in self._said:
            return " ".join(action.replace(advice, "").split())
        self._said.add(advice)
        return action
