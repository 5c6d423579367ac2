"""Finds plain strings, one of which is in every line that a fragment matches."""

import re
from collections.abc import Sequence
from functools import cache
from math import exp
from typing import NamedTuple

from gpulane.triage.scan.prefilter import COMMON_WORDS, LINE_END, Part

# A string of rarity r is expected about once in exp(r) bytes of a log.
_RARE = 26  # where a string need not grow
_COST_OF_A_STRING = exp(-16)  # compiling one takes as long as this many hits per byte, in 100 MB
_HIGHEST_COST = exp(-13)  # each hit costs a call in Python, so commoner strings are left to RE2
_MOST_STRINGS = 12
_RARITIES = {" ": 2.0, **dict.fromkeys(":./-_[]", 4.0), **dict.fromkeys("0123456789", 3.5)}
_LETTER, _UNUSUAL = 2.5, 5.8
_ASCII = "".join(map(chr, range(1, 128))).replace("\n", "")
# The classes that mean the same to `re` as to RE2.
_CLASS = re.compile(r"\\[ds]|\[(?:\w-\w|\\d|[\w .,:=/('\"`])+-?\]|[\w ,:=/'\"-]|\\[^\w\s]", re.ASCII)


class Words(NamedTuple):
    text: str
    caseless: bool  # for ASCII's letters


_Start = tuple[str, bool, float]  # a string, whether it is caseless, and its rarity


def is_plain(parts: Sequence[Part]) -> bool:
    """Whether a fragment is one string and nothing more."""
    return all(map(_is_text, parts)) and len({part.caseless for part in parts}) == 1


def required_words(parts: list[Part]) -> list[Words]:
    """The strings for a fragment that promise the fewest hits. There are none if all are too common."""
    if is_plain(parts):
        return [Words("".join([part.plain for part in parts]), parts[0].caseless)]
    longest = max(filter(_is_text, parts), key=lambda part: len(part.plain), default=None)
    if longest and _rarity(longest.plain, longest.caseless) >= _RARE:
        return [Words(longest.plain, longest.caseless)]
    best: list[_Start] = []
    lowest = _HIGHEST_COST
    for index, first in enumerate(parts):
        if first.optional or not (first.plain or first.branches or _characters(first.text)):
            continue
        starts: list[_Start] = []
        # Of a repeat, the last round is the one that the rest follows.
        once = first._replace(repeat="") if first.repeat else first
        _grow(("", False, 0), [once, *parts[index + 1 :]], starts)
        cost = sum([exp(-rarity) + _COST_OF_A_STRING for _, _, rarity in starts])
        if cost < lowest and len(starts) <= _MOST_STRINGS:
            best, lowest = starts, cost
            if cost < 10 * _COST_OF_A_STRING:
                break
    return [Words(text, caseless) for text, caseless, _ in best]


def _is_text(part: Part) -> bool:
    return bool(part.plain) and not part.repeat and (not part.caseless or part.plain.isascii())


@cache
def _rarity(text: str, caseless: bool) -> float:
    """Estimates rarity by kinds of characters. A word that fills healthy logs counts as two letters."""
    rest = COMMON_WORDS.sub("xx", text.lower())
    rarity = sum([_RARITIES.get(one) or (_LETTER if one.isalpha() else _UNUSUAL) for one in rest])
    return rarity + (_UNUSUAL - _LETTER if not caseless and text != text.lower() else 0)


def _grow(start: _Start, rest: list[Part], found: list[_Start]) -> None:
    """Adds to `found` each way in which `rest` can continue `start`, as far as that is worth while."""
    text, caseless, rarity = start
    for index, part in enumerate(rest):
        if rarity >= _RARE or len(found) > _MOST_STRINGS:
            break
        if _is_text(part):
            text, caseless = text + part.plain, caseless or part.caseless
            rarity += _rarity(part.plain, part.caseless)
        elif part.text not in (r"\b", r"(?i:\b)"):
            choices = _choices(part, rarity)
            if not choices:
                break
            after, start = rest[index + 1 :], (text, caseless, rarity)
            if part.optional:
                _grow(start, after, found)
            if part.text == LINE_END or part.repeat not in ("", "?"):
                after = []
            for choice in choices:
                _grow(start, choice + after, found)
            return
    found.append((text, caseless, rarity))


def _choices(part: Part, rarity: float) -> list[list[Part]]:
    """What a part can be, unless that would add more strings than one of this rarity is worth."""
    if part.branches:
        return part.branches
    characters = _characters(part.text)
    if len(characters) > 3 and len(characters) * _COST_OF_A_STRING > exp(-rarity):
        return []
    return [_character(one, part.caseless) for one in characters]


@cache
def _character(text: str, caseless: bool) -> list[Part]:
    return [Part(text, 0.5, plain=text, caseless=caseless)]


@cache
def _characters(text: str) -> str:
    """The characters that a class or a line's end starts with. There are none if they are not known."""
    if text == LINE_END:
        return " \t\n"
    text = text[4:-1] if text.startswith("(?i:") else text
    return "".join(re.findall(text, _ASCII, re.ASCII)) if _CLASS.fullmatch(text) else ""
