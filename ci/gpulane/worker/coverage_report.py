"""Combines the coverage of all the processes in a results folder, and writes pytest-cov's reports."""

import contextlib
import fcntl
import io
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from coverage import Coverage, CoverageData, CoverageException
from coverage.exceptions import NoDataError


def main(arguments: list[str]) -> None:
    """Takes the options as JSON, the folder of all attempts' logs, and the file for the answer."""
    options, logs, answer = json.loads(arguments[0]), Path(arguments[1]), Path(arguments[2])
    with contextlib.suppress(OSError):  # jobs that share the folder take turns, where it has locks
        fcntl.flock(os.open(logs, os.O_RDONLY), fcntl.LOCK_EX)
    parts = [path for path in logs.glob("*/**/*.coverage*") if not path.name.endswith("-journal")]
    own = [path for path in parts if f".{options['key']}.coverage" in path.name]
    whole = _open(options)
    precision = whole.config.precision if options["precision"] is None else options["precision"]
    fail_under = whole.config.fail_under if options["fail_under"] is None else options["fail_under"]
    if not options["append"]:
        whole.erase()
    _combine(whole, parts)
    text, files = io.StringIO(), {}
    try:
        for kind, target in options["reports"].items():
            _report(whole, kind, target, precision, text)
        if fail_under:
            files = _gaps(options, [Path(whole.config.data_file)] if options["append"] else own)
    except NoDataError as error:
        print(f"No coverage: {error}", file=text)
    result = {"key": options["key"], "fail_under": fail_under, "precision": precision, "files": files}
    answer.write_text(json.dumps({"text": text.getvalue(), "measured": result}))


def _open(options: dict[str, Any], **more: Any) -> Coverage:
    return Coverage(source=options["source"], branch=options["branch"], config_file=options["config"], **more)


def _combine(coverage: Coverage, parts: Iterable[Path]) -> None:
    coverage.load()
    if usable := [str(path) for path in parts if _has_branches(path) == bool(coverage.config.branch)]:
        coverage.combine(usable, keep=True)
    coverage.save()


def _has_branches(path: Path) -> bool | None:
    """None for a file that a kill left damaged."""
    with contextlib.suppress(CoverageException):
        data = CoverageData(str(path))
        data.read()
        return data.has_arcs()
    return None


def _report(coverage: Coverage, kind: str, target: str | None, precision: int, text: io.StringIO) -> None:
    if kind.startswith("term"):
        missing, skip = kind == "term-missing" or None, target == "skip-covered" or None
        coverage.report(
            ignore_errors=True, file=text, precision=precision, show_missing=missing, skip_covered=skip
        )
        return
    if kind.startswith("markdown"):
        with open(target or "coverage.md", "a" if kind == "markdown-append" else "w") as file:
            coverage.report(ignore_errors=True, file=file, output_format="markdown")
    elif kind in ("html", "annotate"):
        (coverage.html_report if kind == "html" else coverage.annotate)(ignore_errors=True, directory=target)
    elif kind:
        getattr(coverage, f"{kind}_report")(ignore_errors=True, outfile=target)
    if kind:
        print(f"Coverage {kind} report written" + (f" to {target}" if target else ""), file=text)


def _gaps(options: dict[str, Any], parts: Iterable[Path]) -> dict[str, object]:
    """Lists what each file lacks, from which the total of several machines can be worked out."""
    with tempfile.TemporaryDirectory() as folder:
        coverage, report = _open(options, data_file=os.path.join(folder, "data")), Path(folder, "report")
        _combine(coverage, parts)
        coverage.json_report(ignore_errors=True, outfile=str(report))
        files = json.loads(report.read_bytes())["files"]
    return {
        name: {
            "size": file["summary"]["num_statements"] + file["summary"].get("num_branches", 0),
            "lines": file["missing_lines"],
            "branches": file.get("missing_branches", []),
        }
        for name, file in files.items()
    }
