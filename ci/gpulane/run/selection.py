"""Decides which plan a run follows, and which of its jobs run here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpulane.clients.slurm import is_installed
from gpulane.config.project import find_project
from gpulane.gpus.survey import usable_gpus
from gpulane.model.findings import FindingError
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Suite, Target, matching_targets
from gpulane.model.runs import BaselineOptions, RunRequest, Settings
from gpulane.plan.command import plan_paths, plan_project
from gpulane.plan.items import override_envs
from gpulane.results import folder
from gpulane.results.plan_secrets import (
    args_with_secrets,
    args_without_secrets,
    check_secrets_given,
    with_secrets,
    without_secrets,
)
from gpulane.results.plans import read_plan
from gpulane.run.first_node import NodeCommand
from gpulane.util import git
from gpulane.util.errors import InputError


@dataclass
class RunSelection:
    plan: Plan
    root: Path
    jobs: list[Job]
    settings: Settings
    notes: list[str] = field(default_factory=list)
    just_planned: bool = False  # so sources may have changed since an image or a build was recorded
    baseline: BaselineOptions = field(default_factory=BaselineOptions)
    node_command: NodeCommand | None = None  # only in a Slurm job that gpulane submitted


def select_jobs(request: RunRequest) -> RunSelection:
    if request.resume:
        return _resumed(request)
    if request.plan_file:
        return _from_plan_file(request, request.plan_file)
    shards = request.shard[1] if request.shard else None
    if request.paths:
        root, workers = Path.cwd(), request.settings.workers
        args, timings = request.pytest_args, request.planning.timings
        # Workers may differ from host to host, so they must not shape a plan that several hosts make.
        plan = plan_paths(
            request.paths,
            root=root,
            shards=shards or 1,
            args=args,
            timings=timings,
            workers=None if shards else workers or None,
            history=request.planning.history,
            base=request.planning.base,
        )
        return RunSelection(plan, root, _filter_jobs(plan, list(plan.jobs), request), request.settings)
    planning = replace(request.planning, shards=shards)
    plan, root = plan_project(planning)
    runnable, notes = _runnable_targets(plan, request)
    if notes:
        plan, root = plan_project(replace(planning, targets=runnable))
    jobs = _filter_jobs(plan, list(plan.jobs), request)
    return RunSelection(plan, root, jobs, request.settings, notes, just_planned=True)


def _from_plan_file(request: RunRequest, file: Path) -> RunSelection:
    plan = read_plan(file)
    runnable, notes = _runnable_targets(plan, request)
    jobs = [job for job in plan.jobs if job.target in runnable]
    jobs = _filter_jobs(plan, of_targets_and_suites(plan, jobs, request), request)
    plan, jobs = restore_secrets(plan, jobs, request)
    check_secrets_given(plan, jobs)
    return RunSelection(plan, checked_root(plan, jobs, request), jobs, request.settings, notes)


def _resumed(request: RunRequest) -> RunSelection:
    plan = _stored_plan(request)
    earlier = folder.read_selection(request.out, plan.id)
    _check_same_tests(plan, request, earlier.settings if earlier else request.settings)
    jobs = [job for job in plan.jobs if earlier is None or request.jobs or job.id in earlier.jobs]
    jobs = _filter_jobs(plan, of_targets_and_suites(plan, jobs, request), request)
    settings = (
        replace(earlier.settings, **msgspec.to_builtins(request.settings)) if earlier else request.settings
    )
    notes = []
    if earlier is None and (request.out / folder.SELECTION).exists():
        notes.append(
            f"{folder.SELECTION} cannot be used, so only this call's flags choose and set up the jobs."
        )
    plan, jobs = restore_secrets(plan, jobs, request)
    check_secrets_given(plan, jobs)
    if settings.args:
        settings = replace(settings, args=args_with_secrets(settings.args))
    baseline = earlier.against if earlier else BaselineOptions()
    return RunSelection(plan, checked_root(plan, jobs, request), jobs, settings, notes, baseline=baseline)


def restore_secrets(plan: Plan, jobs: list[Job], request: RunRequest) -> tuple[Plan, list[Job]]:
    """Returns a stored plan, and some of its jobs, with the secrets that this host has."""
    plan = with_secrets(plan, partial(find_project, request.planning.config), request.pytest_args)
    chosen = {job.id for job in jobs}
    return plan, [job for job in plan.jobs if job.id in chosen]


def _stored_plan(request: RunRequest) -> Plan:
    """Reads the results folder's plan. If that is lost, --plan may give a copy."""
    stored = request.out / folder.PLAN
    if not stored.is_file() and not (request.out / "attempts").is_dir():
        raise InputError(
            f"{request.out}: nothing to resume, as it holds no {folder.PLAN}; name an earlier run's --out"
        )
    try:
        return read_plan(stored)
    except InputError as error:
        if request.plan_file is None:
            raise InputError(f"{error}. To resume, give a copy of this run's plan with --plan") from None
    plan = read_plan(request.plan_file)
    if any(manifest and manifest.plan != plan.id for _, manifest in folder.attempt_files(request.out)):
        raise InputError(f"{request.out} holds a run of another plan; give that one, or leave out --resume")
    return plan


def _check_same_tests(plan: Plan, request: RunRequest, earlier: Settings) -> None:
    """Refuses to resume a run of other tests. The same command with --resume added is accepted."""
    if request.paths:
        asked = plan_paths(request.paths, root=Path.cwd(), args=request.pytest_args)
        asked, plan = without_secrets(asked), without_secrets(plan)
        same = any(_tests_of(asked, by_paths) == _tests_of(plan, by_paths) for by_paths in (True, False))
    else:
        same = request.plan_file is None or read_plan(request.plan_file).id == plan.id
    args = request.settings.args
    if not same or (args and args_without_secrets(args) != args_without_secrets(earlier.args or ())):
        raise InputError(
            f"{request.out} holds a run of other tests, or with other pytest arguments; "
            "give --resume alone to finish that run, or leave it out to start a new one"
        )


def _tests_of(plan: Plan, by_paths: bool) -> set[tuple[str, tuple[str, ...], tuple[str, ...]]]:
    if by_paths:  # the run may have generated files since
        return {(path, (), suite.args) for suite in plan.suites.values() for path in suite.paths}
    return {(item.file, item.select, plan.suites[job.suite].args) for job in plan.jobs for item in job.items}


def _runnable_targets(plan: Plan, request: RunRequest) -> tuple[list[str], list[str]]:
    """Returns the targets that this host can run, and a note on the rest. A named one is never left out."""
    names = list(plan.targets)
    if request.planning.targets or request.jobs:
        return names, []
    runnable = [name for name in names if _can_run(plan.targets[name])]
    if not runnable or runnable == names:
        return names, []
    left_out = ", ".join(name for name in names if name not in runnable)
    or_slurm = " or Slurm" if any(plan.targets[name].slurm for name in names if name not in runnable) else ""
    return runnable, [f"Left out, as this host has no GPU{or_slurm} for them: {left_out}."]


def _can_run(target: Target) -> bool:
    return is_installed() if target.slurm else can_serve(target)


def can_serve(target: Target) -> bool:
    try:
        return target.arch is None or target.arch.vendor == "cpu" or bool(usable_gpus(target.arch))
    except FindingError:
        return True  # a broken driver is a finding, not a reason to run less


def of_targets_and_suites(plan: Plan, jobs: list[Job], request: RunRequest) -> list[Job]:
    targets: set[str] = set()
    for wanted in request.planning.targets:
        if not (matches := matching_targets(wanted, plan.targets.values())):
            raise InputError(f"the plan has no target {wanted!r}; it has {', '.join(plan.targets)}")
        targets.update(target.name for target in matches)
    suites = set(request.planning.suites)
    if unknown := suites - plan.suites.keys():
        raise InputError(f"the plan has no suite {min(unknown)!r}; it has {', '.join(plan.suites)}")
    return [
        job
        for job in jobs
        if job.target in (targets or plan.targets) and job.suite in (suites or plan.suites)
    ]


def _filter_jobs(plan: Plan, jobs: list[Job], request: RunRequest) -> list[Job]:
    if unknown := set(request.jobs) - {job.id for job in plan.jobs}:
        known = ", ".join(job.id for job in plan.jobs[:20])
        raise InputError(f"the plan has no job {min(unknown)!r}; `gpulane plan` lists them: {known}")
    jobs = [job for job in jobs if not request.jobs or job.id in request.jobs]
    if request.shard:
        shard, shards = request.shard
        shardable = (job for job in jobs if plan.suites[job.suite].traits.can_shard)
        if other := next((job for job in shardable if job.shards != shards), None):
            raise InputError(
                f"--shard {shard}/{shards}: the plan has {other.shards} for {other.suite} on {other.target}"
            )
        jobs = [job for job in jobs if job.shard == shard]
    if plan.jobs and not jobs:
        raise InputError(
            "no job matches all of --target, --suite, --shard and --job; `gpulane plan` lists them"
        )
    return jobs


def checked_root(plan: Plan, jobs: list[Job], request: RunRequest) -> Path:
    """Returns the project's root, after checking that it has the plan's commit and files."""
    config = request.planning.config
    root = config.parent.resolve() if config else Path.cwd()
    commit = git.head_commit(root)
    if plan.commit and commit and commit != plan.commit:
        raise InputError(
            f"the plan is for commit {plan.commit[:12]}, but {root} is at {commit[:12]}; "
            "check that commit out, or start a new run"
        )
    files = [item.file for job in jobs for item in job.items]
    if files and not any((root / file).exists() for file in files):
        raise InputError(
            f"the plan's files, such as {files[0]}, are not in {root}; run this in the project's root"
        )
    return root


def with_settings(plan: Plan, settings: Settings) -> Plan:
    """Applies the command line's settings. The plan keeps its id: they change how tests run, not which."""
    given = msgspec.to_builtins(settings)
    for_targets = {"python": given.pop("python")} if "python" in given else {}
    args = tuple(given.pop("args", ()))
    for_items = {name: given[name] for name in ("timeout", "isolation") if name in given}
    return replace(
        plan,
        targets={name: replace(target, **for_targets) for name, target in plan.targets.items()},
        suites={
            name: replace(suite, **given, args=suite.args + (args if suite.traits.needs_pytest else ()))
            for name, suite in plan.suites.items()
        },
        jobs=tuple(_with_item_settings(job, plan.suites[job.suite], for_items) for job in plan.jobs),
    )


def _with_item_settings(job: Job, suite: Suite, settings: Mapping[str, object]) -> Job:
    own_env = override_envs(suite, [item.file for item in job.items])
    items = (replace(item, **settings) for item in job.items)
    return replace(
        job, items=tuple(replace(it, isolation="fresh") if own_env[it.file] else it for it in items)
    )
