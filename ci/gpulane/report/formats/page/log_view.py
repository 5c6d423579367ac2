"""Cuts a log into the parts that its page shows, so that a link can open it at a test or a finding."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from gpulane.model.attempts import Failure
from gpulane.report.formats.page.text import both_ends
from gpulane.util.data import Data
from gpulane.util.secrets import mask

MAX_TEXT = 2_000_000  # characters of one log on its page
SHORTEST_PART = 4000

# The worker writes the first before a test's output. The second starts one of pytest's closing sections.
_HEADING = re.compile(r"\n(?:=== (.*[^=\n])|=+ .* =+)(?=\n)")


class Mark(Data, frozen=True, kw_only=True):
    """A test, or a finding's decisive line, at which a log is opened."""

    anchor: str
    text: str  # the test's id, or the line
    failure: Failure | None = None  # None for a finding


class Part(Data, frozen=True, kw_only=True):
    text: str
    marks: tuple[Mark, ...] = ()  # those that start here
    failure: Failure | None = None  # it follows the text, since pytest prints tracebacks only at its end


def log_parts(log: str, marks: Sequence[Mark]) -> list[Part]:
    """Cuts the log at each mark. A test that the log does not name gets an empty part at the end."""
    starts = [(found[1], found.start()) for found in _HEADING.finditer(f"\n{log}")]
    sections: dict[str, tuple[int, int]] = {}
    for (test, start), (_, end) in pairwise([*starts, ("", len(log))]):
        if test:
            sections.setdefault(test, (start, end))
    at: dict[int, list[Mark]] = {}
    unplaced, cuts = [], {0, len(log)}
    for mark in marks:
        if (start := _position(log, mark, sections)) < 0:
            unplaced.append(mark)
        else:
            at.setdefault(start, []).append(mark)
            cuts.update(sections.get(mark.text, (start,)))
    spans = list(pairwise(sorted(cuts)))
    room = _share([end - start for start, end in spans])
    parts = []
    for start, end in spans:
        own = tuple(at.get(start, ()))
        failure = next((mark.failure for mark in own if mark.text in sections), None)
        parts.append(Part(text=mask(both_ends(log[start:end], room)), marks=own, failure=failure))
    return [*parts, *(Part(text="", marks=(mark,), failure=mark.failure) for mark in unplaced)]


def _position(log: str, mark: Mark, sections: Mapping[str, tuple[int, int]]) -> int:
    """Returns the start of the mark's line, or -1."""
    if mark.text in sections:
        return sections[mark.text][0]
    if mark.failure is None:
        found = log.find(mark.text.strip()) if mark.text.strip() else -1
    else:
        # pytest's heading over the traceback, or else wherever another tool names the test.
        whole = re.escape((mark.text.partition("::")[2] or mark.text).replace("::", "."))
        name = re.escape(mark.text.rpartition("::")[2])
        patterns = (rf" {whole} _+\r?\n", rf"[ .]{name} _+\r?\n", rf"{name}(?<!\w{name})(?![\w\[])")
        matches = (re.search(pattern, log) for pattern in (patterns if "::" in mark.text else patterns[:1]))
        found = next((match.start() for match in matches if match), -1)
    return log.rfind("\n", 0, found) + 1 if found >= 0 else -1


def _share(lengths: Sequence[int]) -> int:
    """Returns how long a part may be. What the short parts do not need goes to the long ones."""
    room = MAX_TEXT
    for done, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - done)):
            return max(share, SHORTEST_PART)
        room -= length
    return MAX_TEXT
