"""Reads the inputs into a report, a job or a file at a time. A damaged file does not stop the rest."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpulane.model.attempts import Attempt
from gpulane.model.plan import Job, Plan
from gpulane.report.builder import ReportBuilder
from gpulane.report.reconcile import Reconciler, unplanned_job
from gpulane.results.index import ResultFiles, StoredAttempt
from gpulane.results.junit.reader import read_junit
from gpulane.results.junit.stream import NotJUnitError
from gpulane.results.plans import read_plan
from gpulane.util.errors import InputError
from gpulane.util.files import read_text


def read_plans(builder: ReportBuilder, found: ResultFiles) -> dict[str, Plan]:
    plans: dict[str, Plan] = {}
    for path in found.plans:
        try:
            plan = read_plan(path)
        except InputError as error:
            if path in found.named or not _is_other_json(path):
                builder.add_unreadable([str(error)])
            continue
        plans.setdefault(plan.id, plan)
    return plans


def add_plan(
    builder: ReportBuilder, plan: Plan, jobs: Sequence[Job], attempts: Sequence[StoredAttempt]
) -> None:
    own = [stored for stored in attempts if stored.manifest.plan == plan.id]
    runs = _runs_by_job(own)
    stages = _read(builder, (stored for stored in own if stored.manifest.stage != "run"))
    elsewhere = [stored.manifest for stored in attempts if stored.manifest.plan != plan.id]
    reconciler = Reconciler(builder, plan, stages, elsewhere)
    for job in jobs:
        reconciler.add_job(job, _read(builder, runs[job.id]))
    reconciler.finish()
    planned = {job.id for job in plan.jobs}
    add_unplanned(builder, [stored for job in runs.keys() - planned for stored in runs[job]])


def add_unplanned(builder: ReportBuilder, attempts: Sequence[StoredAttempt]) -> None:
    """Adds attempts that have no plan, with a finding, since nothing shows that they are complete."""
    builder.add_unplanned([stored.copies[0].as_posix() for stored in attempts])
    for plan_id in sorted({stored.manifest.plan for stored in attempts}):
        own = [stored for stored in attempts if stored.manifest.plan == plan_id]
        stages = _read(builder, (stored for stored in own if stored.manifest.stage != "run"))
        reconciler = Reconciler(builder, Plan(id=plan_id, targets={}, suites={}, jobs=()), stages, ())
        for job_id, runs in _runs_by_job(own).items():
            read = _read(builder, runs)
            reconciler.add_job(unplanned_job(job_id, read), read)
        reconciler.finish()


def add_junit(builder: ReportBuilder, paths: Iterable[Path], named: set[Path]) -> None:
    for path in paths:
        try:
            builder.add_junit(str(path), read_junit(path))
        except InputError as error:
            if path in named or not isinstance(error, NotJUnitError):
                builder.add_unreadable([str(error)])


def _runs_by_job(attempts: Iterable[StoredAttempt]) -> dict[str, list[StoredAttempt]]:
    runs = defaultdict(list)
    for stored in attempts:
        if stored.manifest.stage == "run":
            runs[stored.manifest.job].append(stored)
    return runs


def _read(builder: ReportBuilder, attempts: Iterable[StoredAttempt]) -> list[Attempt]:
    read = []
    for stored in attempts:
        try:
            read.append(stored.read())
        except InputError as error:
            builder.add_unreadable([str(error)])
    return read


def _is_other_json(path: Path) -> bool:
    """Whether this plan.json is another tool's, such as Terraform's."""
    try:
        document = json.loads(read_text(path))
    except (InputError, ValueError, RecursionError):
        return False
    return (
        isinstance(document, dict)
        and bool(document)
        and document.keys().isdisjoint(("schema_version", "jobs"))
    )
