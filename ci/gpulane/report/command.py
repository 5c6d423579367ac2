"""Reconciles results with the plan, and writes the reports. Only `inputs` and `outputs` touch files."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from gpulane.model.attempts import Attempt
from gpulane.model.plan import Plan
from gpulane.model.report import Report
from gpulane.model.rules import Rule
from gpulane.report import inputs
from gpulane.report.builder import ReportBuilder, ReportHook
from gpulane.report.outputs import refuse_to_overwrite, write_reports
from gpulane.results.attempts import SUFFIX
from gpulane.results.index import find_results, index_attempts, junit_to_read
from gpulane.triage.explain import Explainer


def report_run(
    plan: Plan,
    jobs: Collection[str],
    out: Path,
    rules: Sequence[Rule] = (),
    hooks: Sequence[ReportHook] = (),
    unstored: Sequence[Attempt] = (),
) -> Report:
    """Reports on just these jobs of the plan, from the attempts in the folder `out` and in `unstored`."""
    builder = ReportBuilder(Explainer(rules), hooks)
    index = index_attempts(sorted((out / "attempts").glob(f"*{SUFFIX}")), unstored)
    builder.add_unreadable(index.problems)
    builder.notes += index.notes
    own = [stored for stored in index.attempts if stored.manifest.plan == plan.id]
    inputs.add_plan(builder, plan, [job for job in plan.jobs if job.id in jobs], own)
    return write_reports(builder.close(), out)


def report_paths(
    paths: Sequence[Path], out: Path, rules: Sequence[Rule] = (), hooks: Sequence[ReportHook] = ()
) -> Report:
    """Reports on every job of every plan under `paths`, and on other tools' JUnit there."""
    return write_reports(read_paths(paths, out, rules, hooks), out)


def read_paths(
    paths: Sequence[Path], out: Path | None, rules: Sequence[Rule], hooks: Sequence[ReportHook]
) -> Report:
    """Builds the report without writing it. `out` is where it will be written, if anywhere."""
    found = find_results(paths)
    builder = ReportBuilder(Explainer(rules), hooks)
    index = index_attempts(found.attempts)
    builder.add_unreadable([*found.problems, *index.problems])
    plans = inputs.read_plans(builder, found)
    plan_ids = {*plans, *(stored.manifest.plan for stored in index.attempts)}
    junit, notes = junit_to_read(found, plan_ids, out or Path(os.devnull))
    if out:
        refuse_to_overwrite(junit, out)
    builder.notes += [*index.notes, *notes]
    for plan in plans.values():
        inputs.add_plan(builder, plan, plan.jobs, index.attempts)
    inputs.add_unplanned(builder, [stored for stored in index.attempts if stored.manifest.plan not in plans])
    inputs.add_junit(builder, junit, found.named)
    builder.searched = [str(path) for path in paths]
    return builder.close()
