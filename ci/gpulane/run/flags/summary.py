"""Renders the sections that pytest prints for --tb, --durations and -r, for a whole run."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpulane.model.pytest_options import Given
from gpulane.model.report import Case
from gpulane.util.escape import inert_line

MOST_TRACEBACKS = 50
_SHORTEST_SHOWN = 0.005  # seconds; pytest's default
_GROUPS = {"a": "sxXEf", "A": "psxXEf", "N": ""}
_WORDS = {"f": "FAILED", "E": "ERROR", "s": "SKIPPED", "x": "XFAIL", "X": "XPASS", "p": "PASSED"}


def render_summary(given: Given, cases: Sequence[Case], coverage: str) -> str:
    sections = {
        "failures": _tracebacks(given.tbstyle, cases),
        "tests coverage": iter(coverage.splitlines()),
        f"slowest {given.durations or ''} durations".replace("  ", " "): _durations(given, cases),
        "short test summary info": _outcomes(given.reportchars, cases),
    }
    lines = []
    for title, section in sections.items():
        if body := list(section):
            lines += [f" {title} ".center(80, "="), *body, ""]
    return "".join(f"{inert_line(line, 2000)}\n" for line in lines)


def _tracebacks(style: str, cases: Sequence[Case]) -> Iterator[str]:
    failed = [case for case in cases if letter_of(case) in ("f", "E")] if style not in ("auto", "no") else []
    for case in failed[:MOST_TRACEBACKS]:
        if style == "line":
            yield f"{case.test}: {_reason(case)}"
        elif case.failure:
            yield f" {case.test} ".center(80, "_")
            yield from (case.failure.details or case.failure.message).splitlines()
    if len(failed) > MOST_TRACEBACKS:
        yield f"... and {len(failed) - MOST_TRACEBACKS} more, which junit.xml holds"


def _durations(given: Given, cases: Sequence[Case]) -> Iterator[str]:
    if given.durations is None:
        return
    least = given.durations_min
    if least is None:
        least = 0 if given.verbose >= 2 else _SHORTEST_SHOWN
    slowest = sorted(cases, key=lambda case: -case.seconds)[: given.durations or None]
    shown = [case for case in slowest if case.seconds >= least]
    yield from (f"{case.seconds:.2f}s {case.test}" for case in shown)
    if hidden := len(slowest) - len(shown):
        yield f"({hidden} durations < {least:g}s hidden. Use -vv to show these durations.)"


def _outcomes(asked: str, cases: Sequence[Case]) -> Iterator[str]:
    if asked == Given().reportchars:  # the verdict names the failures
        return
    letters = ""
    for letter in asked:
        letters = _GROUPS.get(letter, letters + {"F": "f", "S": "s", "P": "p"}.get(letter, letter))
    for letter in filter(_WORDS.get, dict.fromkeys(letters)):
        own = [case for case in cases if letter_of(case) == letter]
        if letter == "s":
            groups = Counter((case.test.partition("::")[0], _reason(case)) for case in own)
            yield from (f"SKIPPED [{count}] {file}: {reason}" for (file, reason), count in groups.items())
        else:
            yield from (f"{_WORDS[letter]} {case.test} - {_reason(case)}".removesuffix(" - ") for case in own)


def letter_of(case: Case) -> str:
    """Returns the letter by which -r asks for a case. One that did not run has none."""
    if case.failed:
        return (
            ""
            if case.failure and case.failure.kind == "not-run"
            else "f"
            if case.outcome == "failed"
            else "E"
        )
    if case.outcome == "skipped":
        return "x" if case.reason.startswith("xfail") else "s"
    return "X" if case.reason.startswith("xpass") else "p"


def _reason(case: Case) -> str:
    if case.failure:
        return case.failure.message.strip().partition("\n")[0]
    is_expected = letter_of(case) in ("x", "X")
    return case.reason.partition(": ")[2] if is_expected else case.reason
