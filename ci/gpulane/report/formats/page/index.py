"""Packs every test of the report for the page's search. script.js unpacks them."""

import base64
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import msgspec
from markupsafe import Markup

from gpulane.model.anchors import anchor_of_test
from gpulane.model.report import Case
from gpulane.report.formats.page.failures import failures_of, group_of, has_failed, message_of, state_of
from gpulane.report.formats.page.text import NAME_LENGTH
from gpulane.util.escape import one_line

BLOCK_TESTS = 10_000  # the browser stays responsive between blocks
MAX_TEXT = 16_000_000  # characters of whole messages; later ones are cut to a line
LINE_LENGTH = 200


def index_blocks(cases: Sequence[Case], anchor: Callable[[Case], str]) -> Iterator[Markup]:
    """Yields the tests, failures first, as Base64 of deflated JSON, which no name can break out of."""
    ordered = sorted(filter(has_failed, cases), key=lambda case: (case.not_run, group_of(case)))
    ordered += (case for case in cases if not has_failed(case))
    room, place = MAX_TEXT, lru_cache(_name)
    for start in range(0, len(ordered), BLOCK_TESTS):
        messages = {"": 0}  # each is stored once, with its number
        rows = []
        for case in ordered[start : start + BLOCK_TESTS]:
            is_failing = has_failed(case)
            text = " ".join(dict.fromkeys(map(message_of, failures_of(case)))) if is_failing else case.reason
            if text not in messages:
                room -= len(text)
                text = text if room >= 0 else one_line(text, LINE_LENGTH)
            where = (_name(case.id), place(case.target), place(case.suite))
            message = messages.setdefault(text, len(messages))
            labels, entry = (place(", ".join(case.labels)), anchor(case)) if is_failing else ("", "")
            link = entry or anchor_of_test(case.target, case.suite, case.id)
            rows.append((state_of(case), *where, round(case.seconds, 3), message, labels, link))
        lines = [one_line(text, 4 * len(text) + 1) for text in messages]
        yield Markup(base64.b64encode(zlib.compress(msgspec.json.encode([lines, rows]), 4)).decode())


def _name(name: str) -> str:
    return name if len(name) <= NAME_LENGTH and name.isprintable() else one_line(name, NAME_LENGTH)
