"""Leaves the checks' findings in a results folder, where they explain the jobs that never started."""

import re
from pathlib import Path

from msgspec.structs import replace

from gpulane.doctor.checks import Check, Results
from gpulane.engines.detect import new_manifest
from gpulane.model.attempts import Fault
from gpulane.model.plan import Plan
from gpulane.results import folder as results_folder
from gpulane.results.attempts import AttemptWriter
from gpulane.results.plans import write_plan


def record(results: Results, plan: Plan, out: Path) -> None:
    """Writes each check as an attempt of its own, since each stops different jobs."""
    for check, outcome in results:
        manifest = new_manifest("doctor", plan.id, _file_name(check), plan.commit)
        writer = AttemptWriter(out, replace(manifest, serves=check.serves))
        for finding in outcome.findings:
            writer.append(Fault(step="doctor", finding=finding))
        writer.end()


def worth_recording(results: Results, out: Path) -> Results:
    """The checks that found something, and those that passed but supersede an earlier record."""
    return [
        (check, outcome)
        for check, outcome in results
        if outcome.findings or any(out.glob(f"attempts/{_file_name(check)}-*"))
    ]


def _file_name(check: Check) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", check.name)[:200]


def start_folder(out: Path, plan: Plan) -> None:
    """Prepares the results folder. Results of another plan move to `previous/`, as they do for a run."""
    others = [
        path for path, manifest in results_folder.attempt_files(out) if manifest and manifest.plan != plan.id
    ]
    results_folder.set_aside(out, others)
    results_folder.remove_reports(out)
    write_plan(out / results_folder.PLAN, plan)
