"""Prints a report. Cheap to import, since `triage` must answer at once."""

import os
import sys
from typing import Literal

from gpulane.model.report import Report
from gpulane.util.console import print_text


def print_report(report: Report, form: Literal["text", "json", "markdown"]) -> None:
    print_text(_render(report, form))


def _render(report: Report, form: str) -> str:
    if form == "json":
        from gpulane.report.formats.document import render_json

        return render_json(report)
    if form == "markdown":
        from gpulane.report.formats.markdown import render_markdown

        return render_markdown(report)
    from gpulane.report.formats.text import render_text

    return render_text(report, colour=_wants_colour())


def _wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")
