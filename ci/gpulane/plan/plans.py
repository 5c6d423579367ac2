"""Puts a plan together."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from gpulane.model.plan import Job, Plan
from gpulane.model.planning import FoundFile
from gpulane.model.timings import TimedRun
from gpulane.plan.items import SuiteFiles
from gpulane.plan.jobs import opaque_jobs, pytest_jobs
from gpulane.plan.selection import SuiteSelection
from gpulane.results.plan_secrets import without_secrets
from gpulane.util.errors import InputError


def make_plan(
    selection: SuiteSelection,
    found: Mapping[str, Sequence[FoundFile]],
    runs: Sequence[TimedRun],
    recorded: Mapping[tuple[str, str], Sequence[TimedRun]] | None = None,
) -> Plan:
    """Makes a plan from `found`, the files of each pytest suite. `with_id` gives it its id.

    `recorded` holds history's timings by target and suite, which stand in for `runs` where there are any.
    """
    suites = {suite.name: suite for _, suite in selection.pairs}
    files = {name: SuiteFiles(suites[name], found[name]) for name in found}
    warnings = [*selection.warnings, *(warning for each in files.values() for warning in each.warnings)]
    jobs: list[Job] = []
    for target, suite in selection.pairs:
        if suite.traits.lists_tests:
            own = (recorded or {}).get((target.name, suite.name))
            made = pytest_jobs(target, suite, files[suite.name], own or runs)
        else:
            made = opaque_jobs(target, suite, runs)
        jobs += made.jobs
        warnings += made.warnings
        if suite.gpus_marker and target.arch is None:
            warnings.append(
                f"suite.{suite.name}.gpus_marker does nothing with no target, which leases no GPU"
            )
    _check_ids(jobs)
    return Plan(
        id="",
        targets={target.name: target for target, _ in selection.pairs},
        suites=suites,
        jobs=tuple(jobs),
        untriggered=selection.untriggered,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def with_id(plan: Plan) -> Plan:
    """Sets the id. Warnings and secrets are no part of it, since they may differ from host to host."""
    content = msgspec.structs.replace(without_secrets(plan), id="", warnings=())
    digest = hashlib.sha256(msgspec.json.encode(content, order="deterministic")).hexdigest()
    return msgspec.structs.replace(plan, id=digest[:16])


def _check_ids(jobs: Sequence[Job]) -> None:
    counts = Counter(job.id.casefold() for job in jobs)
    if clashing := [job for job in jobs if counts[job.id.casefold()] > 1]:
        first = clashing[0]
        both = [
            f"{job.suite} on {job.target}" for job in clashing if job.id.casefold() == first.id.casefold()
        ]
        raise InputError(
            f'{" and ".join(both)} would share the job id "{first.id}"; rename a suite or target'
        )
