"""Writes the files of `gpulane triage --out` and `--junit`."""

import json
from pathlib import Path

import msgspec

from gpulane.model.report import Report
from gpulane.report.formats.document import report_document
from gpulane.report.formats.markdown import render_markdown
from gpulane.results.folder import JSON_FILE, SUMMARY_FILE, make_results_folder
from gpulane.results.locks import idle_folder
from gpulane.util.errors import InputError
from gpulane.util.files import write_bytes


def write_triage_folder(report: Report, out: Path) -> None:
    """Writes report.json and summary.md, but no junit.xml: `out` may be the folder that was triaged."""
    document = {**report_document(report), "jobs": msgspec.to_builtins(report.jobs), "commit": report.commit}
    try:
        make_results_folder(out)
        with idle_folder(out):
            write_bytes(out / JSON_FILE, f"{json.dumps(document, indent=2)}\n".encode())
            write_bytes(out / SUMMARY_FILE, render_markdown(report).encode())
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}; --out takes a folder") from None


def write_triage_junit(report: Report, path: Path) -> None:
    from gpulane.results.junit.writer import write_junit  # late: junitparser is slow to import

    try:
        write_junit(path, report)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
