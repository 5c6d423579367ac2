"""Hands the jobs of Slurm targets to the cluster."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from gpulane.clients.slurm import Slurm
from gpulane.cluster.cancelling import cancel_leftovers
from gpulane.cluster.stage import run_on_cluster, this_checkout, unsettled_jobs
from gpulane.model.attempts import Attempt
from gpulane.model.plan import Job, Plan
from gpulane.model.rules import Rule
from gpulane.plan.items import whole_item
from gpulane.results.listings import listed_job, listings_in
from gpulane.run.cancellation import Cancellation
from gpulane.run.resuming import EarlierAttempts
from gpulane.run.selection import RunSelection, with_settings
from gpulane.run.suites.runners import RUNNERS
from gpulane.triage.explain import Explainer


def find_submitted(out: Path, selection: RunSelection, *, resume: bool) -> bool:
    """Says whether Slurm jobs may be writing to the folder. A new run first cancels those in its way."""
    if not resume:
        cancel_leftovers(Slurm(), out, selection.plan.id, [job.id for job in selection.jobs])
    return bool(unsettled_jobs(out, selection.plan.id))


def submit_jobs(
    selection: RunSelection,
    out: Path,
    config: Path | None,
    earlier: Mapping[str, Sequence[Attempt]],
    rules: Sequence[Rule],
    cancellation: Cancellation,
) -> RunSelection:
    """Runs the jobs of Slurm targets to their end, and returns the selection of the others."""
    chosen = {job.id for job in selection.jobs if selection.plan.targets[job.target].slurm}
    if not chosen:
        return selection
    plan, found = with_settings(selection.plan, selection.settings), unsettled_jobs(out, selection.plan.id)
    explainer = Explainer(rules)
    jobs = [
        job
        for job in plan.jobs
        if job.id in chosen and (job.id in found or _is_needed(plan, job, earlier.get(job.id, ()), explainer))
    ]
    checkout = this_checkout(selection.root, out, config)
    if jobs:
        recheck = selection.just_planned
        run_on_cluster(plan, jobs, checkout, selection.settings, cancellation.immediate, recheck=recheck)
    return dataclasses.replace(selection, jobs=[job for job in selection.jobs if job.id not in chosen])


def _is_needed(plan: Plan, job: Job, attempts: Sequence[Attempt], explainer: Explainer) -> bool:
    suite = plan.suites[job.suite]
    listed = listed_job(job, listings_in(attempts), partial(whole_item, suite))
    return RUNNERS[suite.kind].remaining(EarlierAttempts(listed, suite, attempts, explainer)).needed
