"""Reconciles results with the plan, and writes the reports. Only `inputs` and `outputs` touch files."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.attempts import Attempt
from gpulane.model.phrases import listing
from gpulane.model.plan import Plan
from gpulane.model.report import Report
from gpulane.model.rules import Rule
from gpulane.report import inputs
from gpulane.report.builder import ReportBuilder, ReportHook
from gpulane.report.kept_files import KeptFiles
from gpulane.report.marked_tests import MarkedTests
from gpulane.report.outputs import refuse_to_overwrite, write_reports
from gpulane.report.pytest_flags import PytestFlags
from gpulane.results.folder import attempt_files, read_selection
from gpulane.results.index import find_results, index_attempts, junit_to_read
from gpulane.results.locks import FolderLock, idle_folder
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
    return write_reports(read_run(plan, jobs, out, rules, hooks, unstored), out)


def report_in_folder(
    plan: Plan,
    jobs: Collection[str],
    out: Path,
    lock: FolderLock,
    rules: Sequence[Rule],
    new_hooks: Callable[[], Sequence[ReportHook]] = tuple,
    unstored: Sequence[Attempt] = (),
    junit: Mapping[str, str] | None = None,
) -> Report:
    """Writes the reports for all the jobs that have ended in the folder, and returns one for just these."""
    with lock.changing():
        stored = read_selection(out, plan.id)
        others = [job for job in (stored.jobs if stored else ()) if job not in jobs]
        running = lock.running(others)
        ended = [job for job in others if job not in running]
        flags = PytestFlags(junit)
        report = read_run(plan, [*jobs, *ended], out, rules, new_hooks(), unstored, running, flags)
        written = write_reports(flags.write_junit(report), out)
        lock.release()
        if not ended or written is not report:
            return written
        report = read_run(plan, jobs, out, rules, new_hooks(), unstored, running)
    note = f"The report's files also hold other jobs that ran in this folder: {listing(ended, 6)}."
    return replace(report, notes=(*report.notes, note))


def read_run(
    plan: Plan,
    jobs: Collection[str],
    out: Path,
    rules: Sequence[Rule],
    hooks: Sequence[ReportHook],
    unstored: Sequence[Attempt] = (),
    running: Sequence[str] = (),
    flags: PytestFlags | None = None,
) -> Report:
    """Builds the report on these jobs without writing it."""
    builder = ReportBuilder(Explainer(rules), [MarkedTests(), *hooks, flags or PytestFlags(), KeptFiles(out)])
    index = index_attempts([path for path, _ in attempt_files(out, live=bool(running))], unstored)
    if running:
        builder.notes.append(f"Still running in this folder, and not in this report: {listing(running, 6)}.")
    builder.add_unreadable(index.problems)
    builder.notes += index.notes
    own = [stored for stored in index.attempts if stored.manifest.plan == plan.id]
    inputs.add_plan(builder, plan, [job for job in plan.jobs if job.id in jobs], own)
    return replace(builder.close(), attempt_files=index.files())


def report_paths(
    paths: Sequence[Path],
    out: Path,
    rules: Sequence[Rule] = (),
    hooks: Sequence[ReportHook] = (),
    *,
    allow_all_skipped: bool = False,
) -> Report:
    """Reports on every job of every plan under `paths`, and on other tools' JUnit there."""
    with idle_folder(out):
        return write_reports(read_paths(paths, out, rules, hooks, allow_all_skipped=allow_all_skipped), out)


def read_paths(
    paths: Sequence[Path],
    out: Path | None,
    rules: Sequence[Rule],
    hooks: Sequence[ReportHook],
    *,
    allow_all_skipped: bool = False,
) -> Report:
    """Builds the report without writing it. `out` is where it will be written, if anywhere."""
    found = find_results(paths)
    builder = ReportBuilder(Explainer(rules), [MarkedTests(), *hooks, PytestFlags(), KeptFiles(out)])
    builder.allow_all_skipped = allow_all_skipped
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
    return replace(builder.close(), attempt_files=index.files())
