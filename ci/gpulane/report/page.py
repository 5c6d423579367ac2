"""Writes report.html and the pages of its logs. They are for people, so their failure changes no verdict."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from gpulane.model.report import Report
from gpulane.report.logs import carry_logs
from gpulane.results.folder import PAGE_FILE
from gpulane.util import limits
from gpulane.util.console import say
from gpulane.util.errors import InputError
from gpulane.util.escape import one_line
from gpulane.util.files import decode, read_bytes, replacing


def write_page(report: Report, out: Path) -> None:
    try:
        _write_pages(report, out, carry_logs(report, out))
    except Exception as error:
        why = one_line(f"{type(error).__name__}: {error}")
        with contextlib.suppress(OSError):  # standard error may lie on the same full disk
            say(f"warning: {PAGE_FILE} was not written: {why}")


def _write_pages(report: Report, out: Path, logs: dict[str, list[str]]) -> None:
    # Imported here, so that even a broken Jinja2 costs only the page.
    from gpulane.report.formats.page.failures import Failures
    from gpulane.report.formats.page.log_links import LogLinks, marks_by_log, page_of
    from gpulane.report.formats.page.log_view import log_parts
    from gpulane.report.formats.page.render import STYLE_FILE, asset, render_log, render_page

    failures, room, paged = Failures(report), limits.LOG_PAGES, set()
    for log, marks in marks_by_log(report.findings, failures, logs).items():
        if room <= 0:
            break
        with contextlib.suppress(OSError, InputError):  # the link then leads to the log itself
            text = "".join(decode([read_bytes(out / log, limits.CARRIED_LOGS)])[0])
            _write(out / page_of(log), render_log(log, log_parts(text, marks)))
            room -= (out / page_of(log)).stat().st_size
            paged.add(log)
    _write(out / PAGE_FILE, render_page(report, failures, LogLinks(logs, paged)))
    with contextlib.suppress(OSError):
        _write(out / STYLE_FILE, [asset("style.css")])


def _write(path: Path, pieces: Iterable[str]) -> None:
    with replacing(path) as file:
        file.writelines(piece.encode() for piece in pieces)
