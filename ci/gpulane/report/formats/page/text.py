"""Keeps text from tests as text on the page: printable, in its own order, and of bounded length."""

from datetime import UTC, datetime

from markupsafe import Markup, escape

from gpulane.util.escape import CODE_SPAN, command_lines, one_line

LINE_LENGTH = 1000
BLOCK_LENGTH = 6000


def shown(value: object) -> object:
    """Makes a value one printable line. Every value in a template passes here, and is then escaped."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return one_line(value, LINE_LENGTH)
    return value


def block(text: str) -> Markup:
    """Escapes a traceback or output. A long one keeps more of its end, which matters most."""
    if len(text) > BLOCK_LENGTH:
        head, tail = text[: BLOCK_LENGTH // 3], text[-BLOCK_LENGTH * 2 // 3 :]
        text = f"{head}\n[... {len(text) - len(head) - len(tail):,} characters left out ...]\n{tail}"
    return escape("\n".join(one_line(line, LINE_LENGTH) for line in text.strip("\n").split("\n")))


def command(text: str) -> Markup:
    return escape("\n".join(command_lines(text)))


def prose(text: str) -> Markup:
    """Escapes a sentence, and marks what stands between backticks as code."""
    parts = CODE_SPAN.split(one_line(text, 2 * LINE_LENGTH))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if index % 2 else part for index, part in enumerate(parts))


def moment(unix_time: float) -> str:
    try:
        return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%d %H:%M} UTC"
    except (OverflowError, ValueError, OSError):
        return "an unknown time"
