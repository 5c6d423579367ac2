"""Prints a report. Cheap to import, since `triage` must answer at once."""

import os
import sys
from pathlib import Path
from typing import Literal

from gpulane.model.report import Report
from gpulane.report.formats.paths import LocalPaths, from_here
from gpulane.util.console import print_text
from gpulane.util.escape import one_line


def print_report(
    report: Report,
    form: Literal["text", "json", "markdown"],
    *,
    results: Path | None = None,
    root: Path | None = None,
) -> None:
    """Prints a report. Its logs lie in the folder `results`, and its tests in `root`."""
    print_text(_render(report, form, LocalPaths(results, root)))


def name_page(results: Path, *, as_json: bool) -> None:
    """Prints where report.html is, if it could be written."""
    from gpulane.results.folder import PAGE_FILE

    if os.path.isfile(page := results / PAGE_FILE):
        line = f"Report: {one_line(from_here(page), 4096)}\n"
        print_text(line if as_json else f"\n{line}", sys.stderr if as_json else None)


def _render(report: Report, form: str, paths: LocalPaths) -> str:
    if form == "json":
        from gpulane.report.formats.document import render_json

        return render_json(report)
    if form == "markdown":
        from gpulane.report.formats.markdown import render_markdown

        return render_markdown(report)
    from gpulane.report.formats.text import render_text

    return render_text(report, colour=_wants_colour(), paths=paths)


def _wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")
