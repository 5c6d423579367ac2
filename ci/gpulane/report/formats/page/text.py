"""Keeps text from tests as text on the page: printable, and in its own order."""

from datetime import UTC, datetime
from urllib.parse import quote

from markupsafe import Markup, escape

from gpulane.util.escape import CODE_SPAN, command_lines, one_line, printable_lines

NAME_LENGTH = 1000
HEAD_LINES, TAIL_LINES = 12, 28  # of a long text, which are in view before it is unfolded
FEWEST_FOLDED = 10


def shown(value: object) -> object:
    """Makes a value one printable line. Every value in a template passes here, and is then escaped."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return one_line(value, NAME_LENGTH)
    return value


def block(text: str) -> Markup:
    return escape(printable_lines(text).strip("\n"))


def folded(text: str) -> list[Markup]:
    """Escapes a traceback or output whole. A long one comes as its head, its middle and its tail."""
    lines = printable_lines(text).strip("\n").split("\n")
    is_long = len(lines) >= HEAD_LINES + FEWEST_FOLDED + TAIL_LINES
    parts = [lines[:HEAD_LINES], lines[HEAD_LINES:-TAIL_LINES], lines[-TAIL_LINES:]] if is_long else [lines]
    return [escape("\n".join(part)) for part in parts]


def both_ends(text: str, length: int) -> str:
    """Shortens a text to about `length` characters. It keeps more of the end, which matters most."""
    if len(text) <= length:
        return text
    head, tail = text[: length // 3], text[-length * 2 // 3 :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    return f"{head}\n[... {len(text) - len(head) - len(tail):,} characters left out ...]\n{tail}"


def command(text: str) -> Markup:
    return escape("\n".join(command_lines(text)))


def prose(text: str) -> Markup:
    """Escapes a sentence, and marks what stands between backticks as code."""
    parts = CODE_SPAN.split(one_line(text, 2 * NAME_LENGTH))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if index % 2 else part for index, part in enumerate(parts))


def address(path: str) -> Markup:
    return escape(quote(path))


def moment(unix_time: float) -> str:
    try:
        return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%d %H:%M} UTC"
    except (OverflowError, ValueError, OSError):
        return "an unknown time"
