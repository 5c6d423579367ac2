"""Keeps test jobs from starting once a run has `max_failures` real failures."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpulane.config.project import load_project
from gpulane.model.phrases import plural
from gpulane.model.root_causes import make_finding
from gpulane.pipeline.steps import record_not_started
from gpulane.publish.reading import read_report
from gpulane.results.folder import JSON_FILE, PLAN
from gpulane.results.plans import read_plan
from gpulane.util.errors import InputError


def count_failures(reports: Path) -> int:
    """Counts what blocks and is the code's fault, in the reports of other jobs. Each test counts."""
    count = 0
    for file in reports.rglob(JSON_FILE):
        with suppress(InputError):  # its own job fails the run
            findings = read_report(file, "").findings
            real = (one for one in findings if one.blocking and one.verdict in ("test", "build"))
            count += sum(len(finding.tests) or 1 for finding in real)
    return count


def stop_if_failing(folder: Path, jobs: Sequence[str], reports: Path, config: Path | None) -> bool:
    """Records that `jobs` are not run, if the limit is reached. Returns whether it is."""
    limit = load_project(config)[0].max_failures
    if not (limit and jobs) or count_failures(reports) < limit:
        return False
    summary = f"Not started, since the run already had {plural(limit, 'real failure')}"
    action = "Author: fix the other failures. A rerun of this job runs it; `max_failures` sets the limit."
    finding = make_finding("cancelled", None, summary, action=action)
    record_not_started(folder, read_plan(folder / PLAN), jobs, finding)
    return True
