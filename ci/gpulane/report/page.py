"""Writes report.html. It is for people, so its failure changes no verdict."""

import contextlib
from pathlib import Path

from gpulane.model.report import Report
from gpulane.results.folder import PAGE_FILE
from gpulane.util.console import say
from gpulane.util.escape import one_line
from gpulane.util.files import replacing


def write_page(report: Report, out: Path) -> None:
    try:
        # Imported here, so that even a broken Jinja2 costs only the page.
        from gpulane.report.formats.page.render import render_page

        with replacing(out / PAGE_FILE) as file:
            for piece in render_page(report):
                file.write(piece.encode())
    except Exception as error:
        why = one_line(f"{type(error).__name__}: {error}")
        with contextlib.suppress(OSError):  # standard error may lie on the same full disk
            say(f"warning: {PAGE_FILE} was not written: {why}")
