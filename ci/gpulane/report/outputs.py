"""Writes a report's files."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from gpulane.model.report import Report
from gpulane.report import problems
from gpulane.report.builder import with_finding
from gpulane.report.formats.document import render_json
from gpulane.report.formats.markdown import render_markdown
from gpulane.report.page import write_page
from gpulane.results.folder import JSON_FILE, JUNIT_FILE, PAGE_FILE, SUMMARY_FILE, remove_page_files
from gpulane.results.index import plans_behind, same_file
from gpulane.results.junit.writer import write_junit
from gpulane.util.errors import InputError
from gpulane.util.files import write_bytes


def refuse_to_overwrite(inputs: Iterable[Path], out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file; --out takes a folder")
    for path in inputs:
        if same_file(path, out / JUNIT_FILE) and plans_behind(path) is None:
            raise InputError(f"{path}: the report would overwrite this input; choose another --out")


def write_reports(report: Report, out: Path) -> Report:
    """Writes the report's files, and returns the report, which is no longer green if that failed."""
    with contextlib.suppress(OSError):
        (out / PAGE_FILE).unlink()  # an earlier page must not outlive its report
    remove_page_files(out)
    try:
        _write(report, out)
    except OSError as error:
        report = with_finding(report, problems.unwritten(str(out), error))
        # No file may be left to tell another story. Removing them may also make room.
        for name in (JUNIT_FILE, JSON_FILE, SUMMARY_FILE):
            with contextlib.suppress(OSError):
                (out / name).unlink()
        with contextlib.suppress(OSError):
            _write(report, out)
    write_page(report, out)  # last, so that it takes no time or disk space from what CI engines read
    return report


def _write(report: Report, out: Path) -> None:
    write_bytes(out / SUMMARY_FILE, render_markdown(report).encode())
    write_bytes(out / JSON_FILE, render_json(report).encode())
    write_junit(out / JUNIT_FILE, report)
