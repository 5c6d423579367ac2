"""Recognises the source that a formatter or git quotes in a unified diff."""

import re

from gpulane.triage.scan.cursor import LineCursor
from gpulane.triage.scan.lines import without_timestamp

_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,\d+)? @@")
_REACH = 8000  # bytes


def is_diff_context(cursor: LineCursor) -> bool:
    """Whether a line is one that a hunk shows unchanged. The hunk's header says how many lines it has."""
    data = cursor.block.data
    if (found := data.rfind(b"@@ -", max(0, cursor.start - _REACH), cursor.start)) < 0:
        return False
    text = data[data.rfind(b"\n", 0, found) + 1 : cursor.end].decode("utf-8", "replace")
    header, *between, own = (without_timestamp(raw) for raw in text.split("\n") if raw)
    if not (hunk := _HUNK.match(header)) or not own.startswith(" "):
        return False
    # Some engines strip the space of a blank line.
    return sum(line[:1] in (" ", "-", "") for line in between) < int(hunk[1] or 1)
