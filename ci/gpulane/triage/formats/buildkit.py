"""Parses BuildKit's output, in which each Dockerfile step (a vertex) numbers its lines."""

import re
from collections.abc import Sequence

from gpulane.triage.rules.patterns import says
from gpulane.triage.scan.cursor import LineCursor
from gpulane.triage.scan.lines import Line

_VERTEX = re.compile(r"(#\d+) \d+\.\d+ ")


def is_cache_miss(cursor: LineCursor) -> bool:
    """Whether this is BuildKit's error for a cache that it cannot import, after which it goes on."""
    vertex, _, rest = cursor.line.body.partition(" ERROR")
    if not (rest and vertex.startswith("#")):
        return False
    return f"{vertex} importing cache manifest".encode() in cursor.text_before(20_000)


def is_in_a_finished_vertex(cursor: LineCursor) -> bool:
    """Whether a line is from a Dockerfile step that BuildKit later reports as done."""
    vertex = _VERTEX.match(cursor.line.text)
    if vertex is None:
        return False
    # The next build in the same log numbers its steps from the start again.
    rest = (
        cursor.text_after(20_000).partition(b"#1 [internal]")[0].partition(f"{vertex[1]} ERROR".encode())[0]
    )
    return f"{vertex[1]} DONE ".encode() in rest


def without_finished_vertices(lines: Sequence[Line]) -> list[Line]:
    """Drops the output of the Dockerfile steps (BuildKit's vertices) that passed."""
    done = {line.text.partition(" ")[0] for line in lines if says(r"^#\d+ DONE ", line.text)}
    return [line for line in lines if line.text.partition(" ")[0] not in done]


def is_in_a_vertex(line: Line) -> bool:
    return bool(_VERTEX.match(line.text))
