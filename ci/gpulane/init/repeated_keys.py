"""Mends a merged workflow in which the user and the upgrade have added the same key, such as `env`."""

import re

from gpulane.init.merging import conflict, indent

_KEY = re.compile(r"( *(?:- )?)([\w-]+):(?: +(?!#)(\S.*?))?(?: +#.*)?")


def join_repeated_keys(lines: list[str]) -> list[str]:
    """Moves what stands under a repeated key to the first one. Two different values become a conflict."""
    at = 0
    while at < len(lines):
        key = _KEY.fullmatch(lines[at])
        if key is None:
            at += 1
            continue
        column = len(key[1])
        end = _end(lines, at, column)
        if (again := _repeat(lines, end, column, key[2])) is None:
            at = end if key[3] else at + 1  # a value's further lines are text
            continue
        last = _end(lines, again, column)
        first, second = lines[at:end], lines[again:last]
        joined = _joined(first, second)
        lines = [*lines[:at], *(joined or conflict(first, second)), *lines[end:again], *lines[last:]]
        at += 0 if joined else len(conflict(first, second))
    return lines


def _is_blank(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")


def _is_inside(line: str, column: int) -> bool:
    return indent(line) > column or (line[column:].startswith("- ") and indent(line) == column)


def _end(lines: list[str], at: int, column: int) -> int:
    """Returns where the block ends whose key is in line `at`."""
    end = at + 1
    for number, line in enumerate(lines[end:], end):
        if _is_inside(line, column) and line.strip():
            end = number + 1
        elif not _is_blank(line):
            break
    return end


def _repeat(lines: list[str], start: int, column: int, name: str) -> int | None:
    for number, line in enumerate(lines[start:], start):
        if not _is_blank(line) and indent(line) < column:
            break
        if (key := _KEY.fullmatch(line)) and (key[1], key[2]) == (" " * column, name):
            return number
    return None


def _joined(first: list[str], second: list[str]) -> list[str] | None:
    if first == second:
        return first
    has_value = any((key := _KEY.fullmatch(block[0])) and key[3] for block in (first, second))
    columns = {indent(block[1]) for block in (first, second) if len(block) > 1}
    if has_value or len(columns) > 1:
        return None
    crons = {_plain(line) for line in first if line.lstrip().startswith("- cron:")}
    return [*first, *(line for line in second[1:] if _plain(line) not in crons)]


def _plain(line: str) -> str:
    return re.sub(r"""["']| +#.*""", "", line).strip()
