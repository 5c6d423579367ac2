"""Prepares the results folder for a run."""

from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.attempts import Attempt, Manifest
from gpulane.model.runs import BaselineOptions
from gpulane.results import folder as results_folder
from gpulane.results.index import index_attempts
from gpulane.results.plans import write_plan
from gpulane.results.rounds import in_order
from gpulane.run.selection import RunSelection

_Manifests = dict[Path, Manifest | None]


def prepare_folder(
    out: Path, selection: RunSelection, *, resume: bool, shared: bool = False
) -> dict[str, list[Attempt]]:
    """Prepares the folder, and returns each job's earlier attempts, oldest first, if the run is resumed.

    `shared` says that other jobs of the plan are running there.
    """
    with results_folder.readying(out):
        if not shared:  # or else the others will replace them
            results_folder.remove_reports(out)
        attempts = dict(results_folder.attempt_files(out, live=shared))
        earlier = _read_earlier(out, attempts, selection) if resume else _clear(out, attempts, selection)
        selected = results_folder.read_selection(out, selection.plan.id)
        jobs = dict.fromkeys([*(selected.jobs if selected else ()), *(job.id for job in selection.jobs)])
        baseline = _storable(selection.baseline)
        stored = results_folder.StoredSelection(
            plan=selection.plan.id, jobs=tuple(jobs), settings=selection.settings, against=baseline
        )
        results_folder.write_selection(out, stored)
        # Last, since a folder that has it can be resumed.
        write_plan(out / results_folder.PLAN, selection.plan)
    return earlier


def _storable(baseline: BaselineOptions) -> BaselineOptions:
    if baseline.history is None:
        return baseline
    from gpulane.history.sources import shown

    return replace(baseline, history=shown(baseline.history))


def _read_earlier(out: Path, attempts: _Manifests, selection: RunSelection) -> dict[str, list[Attempt]]:
    own = []
    for path, manifest in attempts.items():
        if manifest is None:
            results_folder.set_unreadable_aside(out, path)
        elif manifest.plan == selection.plan.id and manifest.stage == "run":
            own.append(path)
    earlier = defaultdict(list)
    for stored in index_attempts(own).attempts:
        earlier[stored.manifest.job].append(stored.read())
    return {job: in_order(attempts) for job, attempts in earlier.items()}


def _clear(out: Path, attempts: _Manifests, selection: RunSelection) -> dict[str, list[Attempt]]:
    """Sets outdated attempts aside. Other shards of this plan stay, and so do its images and builds."""
    jobs = {job.id for job in selection.jobs}
    outdated = [
        path
        for path, manifest in attempts.items()
        if manifest is None
        or manifest.plan != selection.plan.id
        or (manifest.stage == "run" and manifest.job in jobs)
    ]
    results_folder.set_aside(out, outdated)
    return {}
