"""Fingerprints every line of a command's output that speaks of a failure, whether or not triage knows it."""

import re
from collections import Counter

from gpulane.model.fingerprints import fingerprint, normalise
from gpulane.model.report import Case

MOST_LINES = 200
_FAILURE = re.compile(r"(?i)\b(?:fail(?:ed|ures?|s)?|\w*error|fatal|segmentation fault|aborted|killed)\b")
_GAP = re.compile(r"^\[gpulane left out \d+ bytes\]$", re.MULTILINE)


def failure_lines(case: Case) -> frozenset[str] | None:
    """Returns the fingerprints, which only a failed command has. None if not all its lines can be known."""
    if not (case.failure and case.failure.kind == "exit" and case.failure.message.startswith("The command")):
        return frozenset()
    output = case.failure.output
    lines = Counter(normalise(line) for line in output.splitlines() if _FAILURE.search(line))
    if lines.total() > MOST_LINES or _GAP.search(output):
        return None
    return frozenset(fingerprint(line, str(nth)) for line, count in lines.items() for nth in range(count))
