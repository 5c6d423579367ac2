"""Renders the page of `gpulane history --html`. It has no script, and still reads well with no styles."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gpulane import __version__
from gpulane.history.analysis.baseline import RECENT_DAYS, lately
from gpulane.history.analysis.flakes import RECENT_RUNS
from gpulane.history.analysis.grid import causes_of, commit_rows
from gpulane.history.analysis.trends import key_of, suite_times, trends
from gpulane.model import phrases
from gpulane.model.history import Overview, PastRun, ResultRow
from gpulane.report.formats.history import percent
from gpulane.report.formats.page import text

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
    sheets = (files(package) / "style.css" for package in ("gpulane.report.formats.page", _PACKAGE))
    style = "".join(sheet.read_text(encoding="utf-8") for sheet in sheets)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return (
        _environment()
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
            width=_WIDTH,
            height=_HEIGHT,
            style=Markup(style),
            policy=f"default-src 'none'; base-uri 'none'; style-src 'sha256-{digest}'",
        )
    )


def _environment() -> Environment:
    loader = PackageLoader(_PACKAGE)
    environment = Environment(loader=loader, autoescape=True, finalize=text.shown, undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.globals.update(
        phrases=phrases, version=__version__, key_of=key_of, rate=percent, hours=_hours
    )
    environment.filters.update(moment=text.moment, duration=phrases.duration, plural=phrases.plural)
    environment.filters.update(number="{:,}".format, percent="{:.1%}".format)
    return environment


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
        (
            round(_WIDTH - 3 - (len(results) - 1 - at) * step, 1),
            round(3 + (_HEIGHT - 6) * (1 - seconds / longest), 1),
        )
        for at, seconds in passes
    ]
