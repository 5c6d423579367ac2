"""Tells errors from warnings and noise by their wording."""

from collections.abc import Sequence

from gpulane.triage.rules.patterns import contains, says
from gpulane.triage.scan.lines import Line
from gpulane.triage.scan.rulebook import Rulebook

_WARNING_LABEL = (
    r"(?i:^\W{0,3}warn(?:ing)?\b)|^W: |\bWARN(?:ING)?\b|level=(?:warn|debug)|: warning:|: [IW] \S+:\d+\] "
)
_CONTINUES_ANYWAY = (
    r"\w+Warning: |(?i:\b(?:non-fatal|continuing|ignoring|ignored|skipping|proceeding|fall(?:s|ing)? ?back"
    r"|using (?:the )?(?:cached?|cpu|local))\b)"
    r"|(?i:\b(?:trying|switching to|using) .{0,40}\b(?:instead|only|next mirror)\b)"
)
_WARNS = (
    rf"{_WARNING_LABEL}|{_CONTINUES_ANYWAY}|^Ign:\d|(?i:\b(?:retrying|will retry|trying again"
    r"|waiting \d+ ?s\w*)\b)"
    r"|failed call to (?:cu|hip)Init|-smi: (?:command )?not found|Driver was not detected"
    r"|thrown while requesting "
)
_ERROR_WORDS = (
    r"error(?:s?\b|[^_])|fatal|fail|exception|critical|panic|abort|\berr\b|^e: |unable to|can(?:no|')t"
    r"|could ?n[o']t|denied|invalid|illegal|unsupported|not (?:found|supported|implemented)|no such|timed out"
    r"|[✗✕✘\x{d7}❌]"
)
_NO_ERROR = (
    r"\b(?:0|no|without) (?:\w+ )?(?:errors?|fail)|(?:errors?|fail\w*)\W+0\b|-werror\S* -|^at \S+\("
    r"|^\W*(?:successfully|checking for)\b|^[✅✓✔]|check the logs?\b.* for |already terminated"
)
# These pass a failure on, and say nothing of their own.
EXIT_NOTICE = (
    r"exit(?:ed|ing)?\W+(?:with\W+)?(?:\w+ )?(?:code|status|value)|non-?zero|return ?code|\*\*\* .*error \d"
    r"|^finished: |^\W*(?:error\W+)?(?:the )?(?:\w+ )?(?:build|job|step|stage|command|process"
    r"|task|script)\W+(?:has )?fail|marked build as|skipped due to|^\[pipeline\]|^##\[(?:end)?group"
    r"|^info visit |custom container implementation failed|a complete log of this run|^traceback"
    r"|^failed in branch|^\W*(?:error|failed)\W*$"
)


def is_warning(line: Line) -> bool:
    fatal = "Check failed: " in line.body
    return line.warning or (not fatal and contains(_WARNS, line.body.encode(errors="replace")))


def is_harmless_warning(line: Line, cause: str | None) -> bool:
    """Whether a warning is about something that the program can do without, as most can without a GPU."""
    body = line.body.encode(errors="replace")
    labelled = line.warning or contains(_WARNING_LABEL, body)
    return contains(_CONTINUES_ANYWAY, body) or (labelled and cause == "gpu-unavailable")


def is_noise(line: Line, book: Rulebook) -> bool:
    rules = book.look_up(line.body)[1]
    return (
        not line.body
        or says(r"^[✅✓✔]|\bchecking for \w*error", line.body)
        or (bool(rules) and rules[0].verdict == "ignore")
    )


def is_error(line: Line) -> bool:
    text = line.text.removeprefix("##[error]")
    erroneous = line.raised or text != line.text or says(_ERROR_WORDS, text)
    return erroneous and not says(_NO_ERROR, line.body) and not is_warning(line)


def errors_near(number: int, tail: Sequence[Line], last: int = 0) -> list[Line]:
    """The other error lines around line `number`, nearest first, and none after line `last`."""
    near = [line for line in tail if 0 < abs(line.number - number) <= 6]
    if last:
        near = [line for line in near if line.number <= last]
    errors = [line for line in near if is_error(line) and not says(EXIT_NOTICE, line.body)]
    return sorted(errors, key=lambda line: abs(line.number - number))
