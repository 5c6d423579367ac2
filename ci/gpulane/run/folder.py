"""Readies the results folder for a run."""

from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.attempts import Attempt
from gpulane.model.runs import BaselineOptions
from gpulane.results import folder as results_folder
from gpulane.results.index import index_attempts
from gpulane.results.plans import write_plan
from gpulane.results.rounds import in_order
from gpulane.run.selection import RunSelection


def prepare_folder(out: Path, choice: RunSelection, *, resume: bool) -> dict[str, list[Attempt]]:
    """Returns each job's earlier attempts, oldest first; there are none unless the run is resumed."""
    with results_folder.readying(out):
        results_folder.remove_reports(out)
        earlier = _read_earlier(out, choice) if resume else _clear(out, choice)
        selected = results_folder.read_selection(out, choice.plan.id)
        jobs = dict.fromkeys([*(selected.jobs if selected else ()), *(job.id for job in choice.jobs)])
        results_folder.write_selection(
            out,
            results_folder.StoredSelection(
                plan=choice.plan.id,
                jobs=tuple(jobs),
                settings=choice.settings,
                against=_storable(choice.against),
            ),
        )
        write_plan(out / results_folder.PLAN, choice.plan)  # last, since a folder that has it can be resumed
    return earlier


def _storable(against: BaselineOptions) -> BaselineOptions:
    if against.history is None:
        return against
    from gpulane.history.sources import shown

    return replace(against, history=shown(against.history))


def _read_earlier(out: Path, choice: RunSelection) -> dict[str, list[Attempt]]:
    own = []
    for path, manifest in results_folder.attempt_files(out):
        if manifest is None:
            results_folder.set_unreadable_aside(out, path)
        elif manifest.plan == choice.plan.id and manifest.stage == "run":
            own.append(path)
    earlier = defaultdict(list)
    for stored in index_attempts(own).attempts:
        earlier[stored.manifest.job].append(stored.read())
    return {job: in_order(attempts) for job, attempts in earlier.items()}


def _clear(out: Path, choice: RunSelection) -> dict[str, list[Attempt]]:
    """Other shards of this plan stay, and so do the images and builds that were made for it."""
    jobs = {job.id for job in choice.jobs}
    outdated = [
        path
        for path, manifest in results_folder.attempt_files(out)
        if manifest is None
        or manifest.plan != choice.plan.id
        or (manifest.stage == "run" and manifest.job in jobs)
    ]
    results_folder.set_aside(out, outdated)
    return {}
