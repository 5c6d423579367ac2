"""Packs every test of the report for the page's search. script.js unpacks them."""

import base64
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import msgspec
from markupsafe import Markup

from gpulane.model.report import Case
from gpulane.report.formats.page.failures import message_of, state_of
from gpulane.report.formats.page.text import LINE_LENGTH
from gpulane.util.escape import one_line

BLOCK_TESTS = 10_000  # the browser stays responsive between blocks
MESSAGE_LENGTH = 200

_Row = tuple[str, str, str, str, float, str, str]


def index_blocks(cases: Sequence[Case], anchor: Callable[[Case], str]) -> Iterator[Markup]:
    """Yields the tests, failures first, as Base64 of deflated JSON, which no name can break out of."""
    failing = [case for case in cases if case.failed or case.earlier]
    ordered = sorted(failing, key=lambda case: not case.failed)
    ordered += (case for case in cases if not (case.failed or case.earlier))
    for start in range(0, len(ordered), BLOCK_TESTS):
        rows = [_row(case, anchor) for case in ordered[start : start + BLOCK_TESTS]]
        yield Markup(base64.b64encode(zlib.compress(msgspec.json.encode(rows), 1)).decode())


def _row(case: Case, anchor: Callable[[Case], str]) -> _Row:
    name = case.id
    if len(name) > LINE_LENGTH or not name.isprintable():
        name = one_line(name, LINE_LENGTH)
    target, suite, seconds = _short(case.target), _short(case.suite), round(case.seconds, 3)
    if case.failed or case.earlier:
        return (state_of(case), name, target, suite, seconds, _short(message_of(case)), anchor(case))
    return (case.outcome, name, target, suite, seconds, _short(case.reason), "")


@lru_cache(maxsize=4096)
def _short(text: str) -> str:
    return one_line(text, MESSAGE_LENGTH)
