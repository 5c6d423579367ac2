"""Finds, in printed tracebacks, the exceptions that the project's own code raised."""

import re
from collections.abc import Collection

_LIBRARY = re.compile(r"^.*(?:site|dist)-packages/([^/]+)|/lib(?:64)?/python3[^/]*/|^<frozen ")
_PREFIX = re.compile(r"^(?:E(?= |$))?(?:\[rank\d+\]:)?\s*")
_FRAME = re.compile(r'File "([^"]+)", line \d+|(\S+\.py):\d+: in \S')
_FOOTER = re.compile(r"(\S+\.py):\d+: \w+$")  # pytest's long style names the file below the error
_RAISE = re.compile(r"(?:>\s*)?(?:[^#]*: )?raise\s+\S")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*: \S")
_STATEMENT_LINES, _MESSAGE_LINES = 12, 20
_PLACEHOLDER = "RuntimeError: raised by the project"


def without_own_errors(text: str, packages: Collection[str]) -> str:
    """Replaces each `raise` of the project's, and its message, with words that mean nothing."""
    lines = text.splitlines()
    bodies = [_PREFIX.sub("", line) for line in lines]
    changed = False
    for start, body in enumerate(bodies):
        if not _RAISE.match(body):
            continue
        statement = range(start + 1, min(len(lines), start + _STATEMENT_LINES))
        end = next((n for n in statement if _EXCEPTION.match(bodies[n]) or _FRAME.match(bodies[n])), None)
        if end is None or _FRAME.match(bodies[end]) or not _is_own(_file_of(bodies, start, end), packages):
            continue
        indent = lines[start].partition("raise")[0]
        lines[start:end] = [f"{indent}raise RuntimeError(message)", *[indent] * (end - start - 1)]
        lines[end] = lines[end].removesuffix(bodies[end]) + _PLACEHOLDER
        changed = True
    return "\n".join(lines) if changed else text


def _file_of(bodies: list[str], start: int, end: int) -> str | None:
    if start and (frame := _FRAME.match(bodies[start - 1])):
        return frame[1] or frame[2]
    below = bodies[end : end + _MESSAGE_LINES] if bodies[start].startswith(">") else []
    return next((footer[1] for footer in map(_FOOTER.match, below) if footer), None)


def _is_own(file: str | None, packages: Collection[str]) -> bool:
    return file is not None and (not (library := _LIBRARY.search(file)) or library[1] in packages)
