"""Compares names as people type them, and suggests the right spelling."""

from collections.abc import Iterable
from difflib import SequenceMatcher

_LEAST_LIKENESS = 0.7
_MOST_LISTED = 12


def folded(name: str) -> str:
    """Normalises a name, so that "SM_100", "sm-100" and "sm100" are equal."""
    return name.casefold().replace("_", "").replace("-", "")


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice most like `word`, if any is close. Of equally close ones, the first."""
    likeness = {each: SequenceMatcher(None, folded(each), folded(word)).ratio() for each in choices}
    close = [each for each in likeness if likeness[each] >= _LEAST_LIKENESS]
    return max(close, key=likeness.__getitem__, default=None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likely spelling, or else the choices."""
    choices = list(dict.fromkeys(choices))
    if match := closest(word, choices):
        return f'did you mean "{match}"?'
    if not choices:
        return "none is defined"
    more = ", ..." if len(choices) > _MOST_LISTED else ""
    return f"choose from {', '.join(choices[:_MOST_LISTED])}{more}"


def as_argument(path: str) -> str:
    """Spells a path or node id so that it is not taken for an option, or for pytest's file of arguments."""
    return f"./{path}" if path.startswith(("-", "@")) else path
