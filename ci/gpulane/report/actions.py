"""What a step shows on GitHub Actions without a token: its summary, and annotations."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from gpulane.engines.detect import detect_engine
from gpulane.model.findings import Finding
from gpulane.model.report import Report
from gpulane.util.console import say

_MAX_FINDINGS = 100


def show_in_step(report: Report) -> None:
    """Shows the report with the step, if the engine offers that. It never changes the verdict."""
    build = detect_engine().context()
    if not build.summary_file:
        return
    from gpulane.report.formats.annotations import annotate, workflow_commands

    try:
        _append_summary(Path(build.summary_file), report)
    except OSError as error:
        say(f"the step summary could not be written: {error.strerror}")
    findings = report.findings[:_MAX_FINDINGS]
    workspace = Path(build.workspace)
    # The runner obeys standard error too, which leaves standard output to --json.
    for command in workflow_commands(annotate(findings, _files_named(findings, workspace))):
        print(command, file=sys.stderr)


def _append_summary(path: Path, report: Report) -> None:
    from gpulane.report.formats.markdown import SIZE_LIMIT, render_markdown

    with path.open("ab") as file:
        # One step may report twice, and GitHub drops a summary that is too large whole.
        room = SIZE_LIMIT - file.tell()
        if room > 0:
            file.write(b"\n" + render_markdown(report, limit=room).encode())


def _files_named(findings: Sequence[Finding], workspace: Path) -> list[str]:
    """The workspace's files whose paths end one that the evidence names."""
    from gpulane.report.formats.annotations import places

    files = set()
    for path in {path for finding in findings for path, _ in places(finding)}:
        parts = [part for part in path.split("/") if part not in ("", "..")]
        for tail in ("/".join(parts[start:]) for start in range(len(parts))):
            with contextlib.suppress(OSError, ValueError):
                if (workspace / tail).is_file():
                    files.add(tail)
    return sorted(files)
