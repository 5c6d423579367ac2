"""Sorts out the arguments that a suite gives to ctest."""

from collections.abc import Sequence

_CHOOSING = {"-R", "-E", "-L", "-LE", "-I", "--tests-information", "--tests-from-file", "--exclude-from-file"}
_CHOOSING |= {"--tests-regex", "--exclude-regex", "--label-regex", "--label-exclude"}
# These would choose tests too, or change the lines that the worker reads.
_LEFT_OUT = {"-U", "--union", "--rerun-failed", "--output-on-failure", "--progress", "-Q", "--quiet"}
_LEFT_OUT |= {"--schedule-random", "--stop-on-failure"}


def without_choosing(args: Sequence[str]) -> list[str]:
    """Drops the options that choose tests. They apply to the listing, and would change the tests' numbers."""
    kept, words = [], iter(args)
    for word in words:
        if word in _CHOOSING:
            next(words, None)
        elif word not in _LEFT_OUT and word.partition("=")[0] not in _CHOOSING:
            kept.append(word)
    return kept
