"""Renders the page of `gpulane history --html`. It has no script, and still reads well with no styles."""

from collections.abc import Sequence
from itertools import groupby

from gpulane.history.analysis.baseline import RECENT_DAYS, lately
from gpulane.history.analysis.flakes import RECENT_RUNS
from gpulane.history.analysis.grid import causes_of, commit_rows
from gpulane.history.analysis.trends import key_of, suite_times, trends
from gpulane.model.history import Overview, PastRun, ResultRow
from gpulane.report.formats.history import percent
from gpulane.report.formats.page.environment import asset, asset_source, environment

_PACKAGE = "gpulane.history.page"
_MOST_CAUSES = 200
_WIDTH, _HEIGHT = 160, 24  # of a trend


def render_history_page(overview: Overview, runs: Sequence[PastRun], on_branch: Sequence[PastRun]) -> str:
    """Renders the page. GPU time covers all of `runs`. Both lists come newest first."""
    recent, on_branch = lately(runs), lately(on_branch)
    rows = commit_rows(on_branch)
    columns = sorted({group for row in rows for group in row.cells})
    causes = causes_of(on_branch)
    times = trends(on_branch, map(key_of, (*overview.slowest, *overview.slowed)))
    style = asset("style.css") + asset("style.css", _PACKAGE)
    return (
        environment(_PACKAGE)
        .get_template("history.html.jinja")
        .render(
            overview=overview,
            days=RECENT_DAYS,
            until=recent[0].summary.time if recent else None,
            rows=rows,
            columns=columns,
            targets=[(target, len(list(own))) for target, own in groupby(columns, key=lambda one: one[0])],
            causes=causes[:_MOST_CAUSES],
            more_causes=len(causes[_MOST_CAUSES:]),
            numbers={cause.fingerprint: number for number, cause in enumerate(causes[:_MOST_CAUSES], 1)},
            suites=suite_times(recent),
            flakes=trends(on_branch[:RECENT_RUNS], map(key_of, overview.flaky)),
            lines={key: _line(results) for key, results in times.items()},
            key_of=key_of,
            rate=percent,
            hours=_hours,
            width=_WIDTH,
            height=_HEIGHT,
            style=style,
            policy=f"default-src 'none'; base-uri 'none'; style-src {asset_source(style)}",
        )
    )


def _hours(hours: float) -> str:
    if hours >= 1 or hours == 0:
        return f"{hours:,.1f}"
    return f"{hours:.2f}" if hours >= 0.01 else "<0.01"


def _line(results: Sequence[ResultRow]) -> list[tuple[float, float]]:
    """Places the times of a test's passes. The scale starts at zero, so that noise looks flat."""
    passes = [(at, row.seconds) for at, row in enumerate(results) if row.status == "passed"]
    longest = max((seconds for _, seconds in passes), default=0.0) or 1.0
    step = (_WIDTH - 6) / max(len(results) - 1, 1)
    return [
        (round(_WIDTH - 3 - (len(results) - 1 - at) * step, 1), round(3 + (_HEIGHT - 6) * (1 - seconds / longest), 1))
        for at, seconds in passes
    ]
