"""Escapes text from logs and tests for a terminal, a CI log and Markdown."""

import re

ANSI_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
ANSI_ESCAPE = re.compile(
    r"\x1b(?:\[8mha:[^\x1b\n]*"  # Jenkins' hidden notes
    r"|\[[0-?]*+[ -/]*+[@-~]"  # colours and cursor moves
    r"|[\]_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles, links, Buildkite's timestamps
    r"|\([A-Z])"
)
# Control characters, line separators, the marks that reorder text, and what cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LINE_BREAK = re.compile(r"[\r\n]\s*")
# GitHub Actions obeys "##[name]" anywhere in a line. Azure and TeamCity put a word before the bracket.
_LOG_COMMAND = re.compile(r"##(?=(?:vso|teamcity)?\[)")
_BACKTICKS = re.compile(r"`+")
CODE_SPAN = re.compile(r"`([^`]+)`")
_MARKUP = re.compile(r"[\\`*_\[\]|~$]|^[-+=#:]|(?<=^\d)[.)]|(?<=^\d\d)[.)]")
# Where GitHub would make a mention, an issue reference, an emoji or a link.
_LINKABLE = re.compile(r"@|#(?=\d)|:(?=//|\w+:)|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)
_COMMAND_LIMIT = 8000
_WORD_JOINER = "\u2060"


def one_line(text: str, limit: int = 300) -> str:
    """Makes one printable line of about `limit` characters. It may begin with "::"; see `inert_line`."""
    if len(text) > 8 * limit:
        text = text[: 4 * limit] + text[-4 * limit :]
    text = _LINE_BREAK.sub(" ", ANSI_ESCAPE.sub("", text)).replace("\t", "    ").rstrip()
    if len(text) > limit:
        text = f"{text[: limit * 3 // 4]} ... {text[-(limit // 4) :]}"
    return _LOG_COMMAND.sub("## ", _printable(text))


def printable_lines(text: str) -> str:
    """Makes text of any length printable, and keeps its lines. It is not safe for a CI's log."""
    lines = ANSI_ESCAPE.sub("", text).replace("\r\n", "\n").replace("\r", "\n").expandtabs(4).split("\n")
    return "\n".join(line if line.isprintable() else _printable(line) for line in lines)


def inert_line(text: str, limit: int) -> str:
    """Like `one_line`, but safe at the start of a line, where Actions obeys "::"."""
    return _inert(one_line(text, limit))


def _inert(line: str) -> str:
    return f"| {line}" if line.lstrip().startswith("::") else line


def command_lines(command: str) -> list[str]:
    """Breaks up log commands in a shell command with empty quotes, so that it still runs when pasted."""
    if len(command) > _COMMAND_LIMIT:
        return ["# The command is too long to show here. It is in the JSON report."]
    lines = _LOG_COMMAND.sub("##''", command.strip()).split("\n")
    lines = ["\t".join(map(_printable, line.split("\t"))) for line in lines]
    return [line.replace("::", "''::", 1) if line.lstrip().startswith("::") else line for line in lines]


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def code(text: str, limit: int = 300) -> str:
    """A Markdown code span. Not for table cells, where a pipe would end it."""
    text = one_line(text, limit).strip() or " "
    ticks = "`" * (_longest_run(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def code_block(lines: list[str], language: str = "text") -> str:
    """A fenced Markdown block. The lines must have been through `one_line` or `command_lines`."""
    body = "\n".join(map(_inert, lines))
    fence = "`" * max(3, _longest_run(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def words(text: str, limit: int = 300) -> str:
    """Markdown that shows exactly this text, in a paragraph or a table cell."""
    return _escape_markup(one_line(text, limit).strip())


def prose(text: str, limit: int = 1000) -> str:
    """Like `words`, but what stands between backticks stays code."""
    parts = CODE_SPAN.split(one_line(text, limit).strip())
    if any("`" in part for part in parts) or "" in parts[2:-1:2]:
        return words(text, limit)
    return "".join(f"`{part}`" if index % 2 else _escape_markup(part) for index, part in enumerate(parts))


def _escape_markup(text: str) -> str:
    text = _LINKABLE.sub(rf"\g<0>{_WORD_JOINER}", text)
    text = _MARKUP.sub(r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _longest_run(text: str) -> int:
    return max(map(len, _BACKTICKS.findall(text)), default=0)
