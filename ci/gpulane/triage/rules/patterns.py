"""Compiles and tries RE2 expressions."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import re2

from gpulane.model.rules import Rule


def re2_options(*, prefilter: bool = False) -> Any:
    options = re2.Options()
    options.log_errors = False
    # A third of this is for the prefilter's states. If they outgrow it, the scan becomes many times slower.
    options.max_mem = (300 if prefilter else 48) << 20
    options.never_capture = options.never_nl = prefilter
    return options


@cache
def expression(pattern: str) -> Any:
    return re2.compile(pattern, re2_options())


def matches(rule: Rule, body: bytes) -> bool:
    return bool(matcher(rule.pattern).Match(body)) and not (rule.unless and contains(rule.unless, body))


def contains(pattern: str, text: bytes) -> bool:
    return bool(matcher(pattern).Match(text))


@cache
def matcher(pattern: str) -> Any:
    """Compiles a pattern as a set of one, which matches faster because it need not say where."""
    return compiled_set([pattern])


def compiled_set(patterns: Iterable[str]) -> Any:
    compiled = re2.Set.SearchSet(re2_options())
    for pattern in patterns:
        compiled.Add(pattern)
    compiled.Compile()
    return compiled


class LineFinder:
    """Finds the lines of a text that hold any of some patterns."""

    def __init__(self, patterns: Iterable[str]) -> None:
        choices = sorted(patterns)
        # Anchored behind "any bytes", RE2 needs only its forward automaton, and gives the match's end.
        pattern = rf"\C*?(?:{'|'.join(choices)})"
        self._match = re2.compile(pattern.encode(), re2_options(prefilter=True)).match if choices else None

    def lines(self, data: bytes) -> Iterator[tuple[int, int]]:
        position = 0
        while self._match and position < len(data) and (found := self._match(data, position, len(data))):
            inside = max(found.end() - 1, position)
            end = data.find(b"\n", inside)
            position = (len(data) if end < 0 else end) + 1
            yield data.rfind(b"\n", 0, inside) + 1, position - 1


def says(words: str, text: str) -> bool:
    """Whether a text holds these words, in any case."""
    return contains(f"(?im){words}", text.encode(errors="replace"))
