"""Has the job's own Python combine the coverage that has been measured in the results folder."""

import json
from pathlib import Path

import msgspec

from gpulane.executors.base import WORKER_MOUNT
from gpulane.model.attempts import CoverageGaps, Fault
from gpulane.model.findings import Evidence
from gpulane.model.pytest_options import CoverageOptions
from gpulane.model.root_causes import make_finding
from gpulane.run.context import JobContext
from gpulane.util.data import Data

REPORT_SECONDS = 3600.0


class _Answer(Data, frozen=True):
    text: str
    measured: CoverageGaps


def report_coverage(context: JobContext, options: CoverageOptions) -> str:
    """Writes the coverage reports, records what the threshold needs, and returns the text to print."""
    executor, answer = context.executor, Path(context.new_log("coverage"))
    launch = [executor.interpreter, f"{executor.path_of(WORKER_MOUNT)}/launch.py", "coverage_report"]
    arguments = [json.dumps(options), str(context.recorder.logs.parent), str(answer)]
    with context.cancellation.immediate():
        done = executor.run([*launch, *arguments], context.env, timeout=REPORT_SECONDS)
    try:
        found = msgspec.json.decode(answer.read_bytes(), type=_Answer)
    except (OSError, msgspec.DecodeError):
        lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit status {done.status}"]
        finding = make_finding(
            "unknown",
            None,
            f"The coverage could not be reported: {lines[-1]}",
            action="Check the coverage settings, and that their reports can be written.",
            evidence=[Evidence("coverage", 0, line) for line in reversed(lines)],
        )
        context.record(Fault(step="coverage", finding=finding))
        return ""
    answer.unlink()
    if found.measured.fail_under:
        context.record(found.measured)
    return found.text
