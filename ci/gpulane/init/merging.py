"""Merges a user's edits of a generated file with the edits that an upgrade makes.

Unlike git's merge, it takes edits of neighbouring lines or words, and two values of one setting.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher, get_close_matches
from typing import NamedTuple

CONFLICT_START = "<<<<<<< yours"

# The part of a line that names a setting. Lines are matched by it, whatever their values.
_SETTING = re.compile(
    r"@Field \w+ [A-Z_0-9]+ =|\s*(?:runs-on|timeout-minutes|branches|tags|types|LANE_SOURCE):"
    r"|[\s-]*uses: [\w/-]+@"
)
_LIST = re.compile(r"(\s*(?:branches|tags|types): )\[(.*?)\]( #.*)?")
_ITEM = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|'[^']*'|[^,]+?)\s*(?:,|$)""")

Lines = Sequence[str]


class _Edit(NamedTuple):
    """Replaces the base's lines from `start` up to `end`."""

    start: int
    end: int
    lines: list[str]
    is_users: bool


def merge(base: Lines, users: Lines, new: Lines) -> list[str]:
    """Applies both sets of edits to `base`. Those that clash stand between conflict marks."""
    return _merge(base, users, new, _settle)


def _merge(
    base: Lines, users: Lines, new: Lines, settle: Callable[[Lines, Lines, Lines], Lines]
) -> list[str]:
    edits = [*_edits(base, users, is_users=True), *_edits(base, new, is_users=False)]
    # Of two insertions at one place, the deeper one continues what stands before it.
    edits.sort(key=lambda edit: (edit.start, edit.end, -_depth(edit.lines[:1]), edit.is_users))
    merged: list[str] = []
    done = 0
    for group in _clashing(edits, base):
        start, end = group[0].start, max(edit.end for edit in group)
        own, other = (
            _applied(base, start, end, [e for e in group if e.is_users == side]) for side in (True, False)
        )
        old = list(base[start:end])
        merged += base[done:start]
        merged += other if own in (old, other) else own if other == old else settle(old, own, other)
        done = end
    return [*merged, *base[done:]]


def conflict(users: Lines, new: Lines) -> list[str]:
    return [CONFLICT_START, *users, "=======", *new, ">>>>>>> gpulane"]


def indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _depth(lines: Lines) -> int:
    return min((indent(line) for line in lines if line.strip()), default=0)


def _key(line: str) -> str:
    return setting[0] if (setting := _SETTING.match(line)) else line


def _edits(base: Lines, other: Lines, *, is_users: bool) -> Iterator[_Edit]:
    matcher = SequenceMatcher(None, list(map(_key, base)), list(map(_key, other)), autojunk=False)
    free_from = 0  # no edit touches the base from here up to the next one
    opcodes = matcher.get_opcodes()
    for number, (tag, start, end, first, last) in enumerate(opcodes):
        if tag == "equal":
            for at, line in enumerate(other[first:last], start):
                if line != base[at]:
                    free_from = at + 1
                    yield _Edit(at, at + 1, [line], is_users)
            continue
        edit = _Edit(start, end, list(other[first:last]), is_users)
        if tag == "insert":
            free_to = opcodes[number + 1][2] if number + 1 < len(opcodes) else start
            edit = _aligned(edit, base, free_from, min(free_to, start + _common(base[start:], other[last:])))
        free_from = edit.end
        yield edit


def _common(one: Lines, other: Lines) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))


def _aligned(edit: _Edit, base: Lines, lowest: int, highest: int) -> _Edit:
    """Slides an insertion to where it is a whole block: a new step may begin or end like its neighbour."""
    while edit.start > lowest and base[edit.start - 1] == edit.lines[-1]:
        edit = _Edit(edit.start - 1, edit.start - 1, [edit.lines[-1], *edit.lines[:-1]], edit.is_users)
    places = [edit]
    while edit.start < highest and base[edit.start] == edit.lines[0]:
        edit = _Edit(edit.start + 1, edit.start + 1, [*edit.lines[1:], edit.lines[0]], edit.is_users)
        places.append(edit)
    return min(reversed(places), key=lambda place: _depth(place.lines[:1]))


def _clashing(edits: Sequence[_Edit], base: Lines) -> Iterator[list[_Edit]]:
    """Groups the edits, so that those which clash are together."""
    group: list[_Edit] = []
    for edit in edits:
        if group and not any(_clash(earlier, edit, base) for earlier in group):
            yield group
            group = []
        group.append(edit)
    if group:
        yield group


def _clash(earlier: _Edit, later: _Edit, base: Lines) -> bool:
    if later.start < earlier.end or earlier[:3] == later[:3]:
        return True
    if earlier.is_users == later.is_users or not earlier.start < earlier.end == later.start == later.end:
        return False
    # The lines would continue a block that the other side has removed, or followed with another.
    changed = earlier.lines[1:] if earlier.lines else base[earlier.start : earlier.end]
    return any(map(str.strip, changed)) and _depth(changed) < _depth(later.lines[:1])


def _applied(base: Lines, start: int, end: int, edits: Sequence[_Edit]) -> list[str]:
    lines: list[str] = []
    for edit in edits:
        lines += [*base[start : edit.start], *edit.lines]
        start = edit.end
    return [*lines, *base[start:end]]


def _settle(base: Lines, users: Lines, new: Lines) -> Lines:
    """Settles a clash line by line, if the user only changed words of lines that the upgrade keeps."""
    if len(base) != len(users):
        return conflict(users, new)
    merged = list(new)
    for old, own in zip(base, users, strict=True):
        if old != own:
            same_start = [line for line in new if line.split()[:1] == old.split()[:1]]
            like = same_start if len(new) == 1 else get_close_matches(old, same_start, n=1)
            if not like or new.count(like[0]) > 1 or (line := _merge_line(old, own, like[0])) is None:
                return conflict(users, new)
            merged[new.index(like[0])] = line
    return merged


def _merge_line(base: str, users: str, new: str) -> str | None:
    if _SETTING.match(base) and _key(base) == _key(users) == _key(new):
        return _merge_setting(base, users, new)
    words = [re.findall(r"\s*\S+", line) for line in (base, users, new)]
    merged = _merge(words[0], words[1], words[2], lambda *_: [CONFLICT_START])
    return None if CONFLICT_START in merged else "".join(merged)


def _merge_setting(base: str, users: str, new: str) -> str | None:
    if new == base:
        return users
    if "SOURCE" in _key(base):
        return new  # the new files need the new gpulane
    if not (was := _LIST.fullmatch(base)):
        return users
    own, wanted = _LIST.fullmatch(users), _LIST.fullmatch(new)
    if not (own and wanted):
        return None
    old, mine, theirs = (_items(match[2]) for match in (was, own, wanted))
    kept = [text for name, text in mine.items() if name in theirs or name not in old]
    added = [text for name, text in theirs.items() if name not in mine and name not in old]
    return f"{own[1]}[{', '.join([*kept, *added])}]{own[3] or wanted[3] or ''}"


def _items(text: str) -> dict[str, str]:
    """Returns the items of a YAML list on one line, by their values."""
    return {item.strip("\"'"): item for item in _ITEM.findall(text)}
