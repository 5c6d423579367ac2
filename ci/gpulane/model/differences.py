"""Says in one line what differed, from the messages of torch.testing, NumPy, pytest, unittest and GoogleTest.

"Expected" and "got" appear only where the message tells them apart. A plain `a == b` does not.
"""

import re
from collections.abc import Callable, Iterator

from gpulane.model.attempts import Failure
from gpulane.model.findings import Finding
from gpulane.util.escape import ANSI_ESCAPE

_MOST_CHARACTERS = 8000
_LONGEST_LINE = 1000  # a longer one is left out whole, since a cut could keep part of a secret from its mask
_MARGIN = re.compile(r"^(?:\[rank\d+\]: ?)?(?:E(?= |$))?\s*(?:[\w.]*AssertionError:\s*)?")
_NEXT_FAILURE = re.compile(
    r"^(?:={5}|_{3,} |\[ +(?:FAILED|RUN) +\]|FAILED |Traceback |\S+: Failure$|[\w.]+Error\b)", re.MULTILINE
)
_DIRECT_CAUSE = "The above exception was the direct cause"
_RAISED = re.compile(r"^(?:E +(?:assert |AssertionError)|AssertionError)", re.MULTILINE)
_LONG_NUMBER = re.compile(r"\d+\.\d{7,}(?:e[-+]\d+)?")
_ORDER = r" (?:<=?|>=?) "


def difference_of(failure: Failure, finding: Finding) -> str:
    """Says what differed in the failure that the finding explains, or "" if it compared nothing."""
    if finding.verdict != "test" or finding.cause not in ("assertion", "exception"):
        return ""
    if failure.kind != "exit" and (found := what_differed(failure.message)):
        return found
    decisive = finding.evidence[0].text.strip() if finding.evidence else ""
    # An output may hold many failures, so only what follows the finding's own line counts.
    for text in (failure.details, failure.output):
        start = text.rfind(decisive) if decisive else -1
        if start >= 0 and (found := difference_at(text[start : start + _MOST_CHARACTERS + 1])):
            return found
    # PyTorch's operator tests wrap the comparison in an error that only names the sample.
    cause = failure.details.rpartition(_DIRECT_CAUSE)[0] if failure.kind == "raised" else ""
    raised = list(_RAISED.finditer(cause))
    return what_differed(cause[raised[-1].start() :]) if raised else ""


def difference_at(output: str) -> str:
    """Reads the failure with which this part of an output starts, and stops before the next."""
    first, _, rest = output.partition("\n")
    return what_differed(f"{first}\n{_NEXT_FAILURE.split(rest, maxsplit=1)[0]}")


def shown_difference(finding: Finding) -> str:
    """Returns what differed, unless the summary already says it."""
    said = finding.summary.replace(" == ", " != ")
    return "" if finding.difference in said else finding.difference


def what_differed(message: str) -> str:
    """Reads a failed comparison's message. Returns "" if it is of no known form."""
    lines = ANSI_ESCAPE.sub("", message[:_MOST_CHARACTERS]).split("\n")
    if len(message) > _MOST_CHARACTERS:
        lines.pop()
    text = "\n".join(_MARGIN.sub("", line).rstrip() for line in lines if len(line) <= _LONGEST_LINE)
    return next(filter(None, ("; ".join(read(text)) for read in _READERS)), "")


def _line(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(f"^{pattern}$", text, re.MULTILINE)


def _rounded(number: str) -> str:
    return f"{float(number):.6g}" if _LONG_NUMBER.fullmatch(number) else number


def _at(index: str | None) -> str:
    inner = (index or "").strip("()[], ")
    return f" at [{inner}]" if inner else ""


def _mismatched(text: str) -> Iterator[str]:
    if found := re.search(r"Mismatched elements: (\d+) / (\d+)", text):
        yield f"{found[1]} of {found[2]} elements {'differs' if found[1] == '1' else 'differ'}"


def _torch(text: str) -> Iterator[str]:
    if found := _line(r"The values for attribute '(\w+)' do not match: (.+) != (.+)\.", text):
        yield f"expected {found[1]} {found[3]}, got {found[2]}"
        return
    gaps = [
        _line(rf"{name} difference: (\S+)(?: at index (\(.*?\)|\d+))?(?: \(up to (\S+) allowed\))?", text)
        for name in ("(?:Greatest a|A)bsolute", "(?:Greatest r|R)elative")
    ]
    if not (absolute := gaps[0]):
        return
    scalars = _line(r"Expected (.+) but got (.+)\.", text)
    if scalars:
        yield f"expected {scalars[1]}, got {scalars[2]}"
    name = "difference" if scalars else "largest difference"
    yield f"{name} {_rounded(absolute[1])}{_at(absolute[2])}{_allowed(absolute[3])}"
    if (relative := gaps[1]) and relative[3]:
        yield f"relative {_rounded(relative[1])}{_allowed(relative[3])}"
    yield from _mismatched(text)
    if item := _line(r"The failure occurred for item (.+)", text):
        yield f"in item {item[1]}"


def _allowed(tolerance: str | None) -> str:
    return f" ({tolerance} allowed)" if tolerance else ""


def _numpy(text: str) -> Iterator[str]:
    limit = _line(
        r"(?:Not equal to tolerance (.+)|(?:Arrays|Items) are not (?:almost )?equal(?: to (.+?))?:?)", text
    )
    if not limit:
        return
    if shapes := _line(r"\(shapes (\(.*?\)), (\(.*?\)) mismatch\)", text):
        yield f"expected shape {shapes[2]}, got {shapes[1]}"
        return
    # Before NumPy 2.0, the arrays are called x and y.
    got, expected = _line(r"(?:ACTUAL|x): (.+)", text), _line(r"(?:DESIRED|y): (.+)", text)
    if element := _line(r"(\[[\d, ]*\]): (.+) \(ACTUAL\), (.+) \(DESIRED\)", text):
        yield f"expected {element[3]}, got {element[2]}{_at(element[1])}"
    elif got and expected and not (got[1].endswith(",") or expected[1].endswith(",")):  # or they go on
        yield f"expected {expected[1]}, got {got[1]}"
    if misplaced := _line(r"(?:x and y )?(\S+) location mismatch:", text):
        yield f"{misplaced[1]} in different places"
    tolerance = limit[1] or limit[2]
    if largest := _line(r"Max absolute difference(?: among violations)?: (\S+?)\.?", text):
        yield f"largest difference {_rounded(largest[1])}{f' (tolerance {tolerance})' if tolerance else ''}"
    elif tolerance and got:
        yield f"tolerance {tolerance}"
    if limit[1] and (relative := _line(r"Max relative difference(?: among violations)?: (\S+?)\.?", text)):
        yield f"relative {_rounded(relative[1])}"
    yield from _mismatched(text)


def _approx(text: str) -> Iterator[str]:
    if "comparison failed" not in text:
        return
    if pair := _line(r"Obtained: (.+)\nExpected: (.+)", text):
        yield f"expected {pair[2]}, got {pair[1]}"
        return
    if row := _line(r"Index +\| Obtained +\| Expected\n([^|\n]+)\| ([^|\n]+)\| (.+)", text):
        yield f"expected {row[3]}, got {row[2].strip()}{_at(row[1])}"
    if largest := _line(r"Max absolute difference: (\S+)", text):
        yield f"largest difference {_rounded(largest[1])}"
    yield from _mismatched(text)


def _googletest(text: str) -> Iterator[str]:
    value = r"(.+)(?:\nWhich is: (.+))?"
    near = r"The difference between .+ is (\S+), which exceeds .+, where" + r"\n.+ evaluates to (\S+?)"
    if found := _line(f"Expected equality of these values:\n{value}\n{value}", text):
        yield f"{_named(found[1], found[2])} != {_named(found[3], found[4])}"
    elif found := _line(rf"{near},\n.+ evaluates to (\S+), and\n.+ evaluates to (\S+)\.", text):
        yield f"{found[2]} != {found[3]}; difference {_rounded(found[1])}{_allowed(_rounded(found[4]))}"
    elif found := _line(r"Value of: (.+)\nActual: (.+)\nExpected: (.+)", text):
        yield f"{found[1]}: expected {found[3]}, got {found[2]}"
    elif found := _line(r"Value of: (.+)\nExpected: (.+)\nActual: (.+)", text):  # EXPECT_THAT
        yield f"{found[1]}: expected {found[2]}, got {found[3]}"
    elif found := _line(r"Expected: (\(.+\)), actual: (.+ vs .+)", text):
        yield f"expected {found[1]}, got {found[2]}"


def _named(expression: str, value: str | None) -> str:
    return f"{value} ({expression})" if value else expression


def _unittest(text: str) -> Iterator[str]:
    first = text.partition("\n")[0].partition(" : ")[0]
    if found := _line(r"(\S+ != \S+) within (\S+) (places|delta) \((\S+) difference\)", first):
        limit = _allowed(found[2]) if found[3] == "delta" else f" (tolerance {found[2]} places)"
        yield f"{found[1]}; difference {_rounded(found[4])}{limit}"
    elif found := _line(r"First differing element (\d+):\n(.+)\n(.+)", text):
        yield f"{found[2]} != {found[3]}{_at(found[1])}"
    elif first.startswith("Items in the "):
        for side, items in re.findall(r"Items in the (\w+) set but not .+:((?:\n(?!Items in ).+)+)", text):
            names = items.strip().split("\n")
            yield f"only in the {side} set: {', '.join(names[:5])}{', ...' if names[5:] else ''}"
    elif " != " in first and not re.match(r"assert |[\w.]+(?:Error|Exception): ", first):
        yield first


def _pytest(text: str) -> Iterator[str]:
    if not (statement := _line(r"assert (.+)", text)):
        return
    if found := _line(r"At index (\d+) diff: (.+)", text):
        yield f"{found[2]}{_at(found[1])}"
    elif found := _line(r"Differing items:\n(.+)", text):
        yield found[1]
    elif found := _line(r"((?:Left|Right) contains .+)", text.replace(":\n", ": ")):
        yield found[1][0].lower() + found[1][1:]
    elif re.search(_ORDER, statement[1]):
        yield f"assert {statement[1]}"
    elif statement[1].count(" == ") == 1 and not statement[1].startswith("not "):
        yield statement[1].replace(" == ", " != ")


_READERS: tuple[Callable[[str], Iterator[str]], ...] = (
    _torch,
    _numpy,
    _approx,
    _googletest,
    _pytest,
    _unittest,
)
