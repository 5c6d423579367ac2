"""Formats the tables of `gpulane history`."""

from collections.abc import Iterator, Sequence

from gpulane.model.history import FlakyTest, Overview, TimedTest
from gpulane.model.phrases import duration, plural
from gpulane.report.formats.history import percent
from gpulane.util.escape import one_line
from gpulane.util.text import aligned

_Rows = Sequence[Sequence[str]]


def overview_tables(overview: Overview) -> str:
    about = f"; tests are those of {one_line(overview.branch)}" if overview.branch else ""
    lines = [f"{plural(overview.runs, 'run')} and {overview.gpu_hours:,.1f} GPU-hours lately{about}."]
    for title, header, rows in _sections(overview):
        cells = [[one_line(cell) or "-" for cell in row] for row in rows]
        lines += ["", title, *aligned([header, *cells])] if rows else ["", f"{title}: none"]
    return "\n".join(lines) + "\n"


def _sections(overview: Overview) -> Iterator[tuple[str, Sequence[str], _Rows]]:
    where = ("TARGET", "SUITE", "TEST")
    flaky = [(percent(test.rate), f"{test.failures} of {test.runs}", *_name(test)) for test in overview.flaky]
    yield "Flaky tests", ("RATE", "RUNS", *where), flaky
    yield "Slowest tests", ("TIME", *where), [(duration(t.seconds), *_name(t)) for t in overview.slowest]
    slowed = [(duration(t.seconds), duration(t.before or 0.0), *_name(t)) for t in overview.slowed]
    yield "Slowed tests", ("TIME", "WAS", *where), slowed
    suspects = [(str(s.failures), f"{s.expected:g}", s.node, s.gpu or "") for s in overview.suspects]
    yield "Suspect machines", ("FAILURES", "EXPECTED", "NODE", "GPU"), suspects
    lost = [(f"{one.gpu_hours:,.2f}", str(one.runs), one.cause) for one in overview.lost_time]
    yield "GPU-hours lost", ("HOURS", "RUNS", "CAUSE"), lost


def _name(test: FlakyTest | TimedTest) -> tuple[str, str, str]:
    return (test.target, test.suite, test.test)
