"""Makes a plan from a config, or from bare paths."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.config.project import DEFAULT_CONFIG, load_project
from gpulane.model.config import Project
from gpulane.model.plan import Plan
from gpulane.model.planning import FoundFile, PlanRequest
from gpulane.model.project import LOCAL_TARGET, Suite
from gpulane.model.timings import TimedRun
from gpulane.plan.change import find_change
from gpulane.plan.discovery import Finder
from gpulane.plan.images import plan_images
from gpulane.plan.orphans.files import orphan_warnings
from gpulane.plan.plans import make_plan, with_id
from gpulane.plan.selection import SuiteSelection, select
from gpulane.plan.sharding import check_shard_count
from gpulane.plan.suite_files import find_suite
from gpulane.plan.tables import plan_table, warning_lines
from gpulane.results.folder import PLAN, readying
from gpulane.results.locks import idle_folder
from gpulane.results.plan_secrets import without_secrets
from gpulane.results.plans import write_plan
from gpulane.results.timings import read_timings
from gpulane.util import git
from gpulane.util.documents import json_text
from gpulane.util.errors import InputError

UNNAMED_SUITE = "tests"


def plan_project(request: PlanRequest) -> tuple[Plan, Path]:
    """Returns the plan for a gpulane.toml, and the project's root."""
    project, root = load_project(request.config)
    config = request.config or DEFAULT_CONFIG
    if request.shards is not None:
        check_shard_count(request.shards)
        suites = {name: replace(suite, shards=request.shards) for name, suite in project.suites.items()}
        project = replace(project, suites=suites)
    change = find_change(request, () if request.suites else project.suites.values(), root)
    selection = select(project, request.targets, request.suites, change, request.also)
    found = _find_all(selection, root, config)
    runs = [*map(read_timings, request.timings), *_configured_timings(project, root, selection.warnings)]
    selection.warnings.extend(orphan_warnings(project, root))
    # Hosts that each plan for their own shard may see different histories, and must still agree.
    if request.history is None or request.shards is not None:
        plan = make_plan(selection, found, runs)
    else:
        from gpulane.plan.history import PlanHistory

        planner = PlanHistory(request.history, request.base, root, project)
        plan = planner.make_plan(selection, found, runs, with_timings=not request.timings)
    try:
        images, builds = plan_images(plan.targets.values(), project.images, project.builds)
    except InputError as error:
        raise InputError(f"{config}: {error}") from None
    return with_id(replace(plan, images=images, builds=builds, commit=git.head_commit(root))), root


def plan_paths(
    paths: Sequence[str],
    *,
    root: Path,
    shards: int = 1,
    args: Sequence[str] = (),
    timings: Sequence[Path] = (),
    workers: int | None = None,
    history: str | None = None,
    base: str | None = None,
) -> Plan:
    """Plans `pytest ARGS PATHS` in `root`. The plan rests only on the checkout and these arguments."""
    check_shard_count(shards)
    paths = paths or ["."]
    finder = Finder(root, paths, args)
    files = finder.merged(file for path in paths for file in finder.find(path))
    roots = tuple(dict.fromkeys(map(finder.spelt_alike, paths)))
    suite = Suite(name=UNNAMED_SUITE, paths=roots, args=tuple(args), shards=shards, workers=workers)
    selection = SuiteSelection([(LOCAL_TARGET, suite)], {}, [])
    found, runs = {suite.name: files}, [read_timings(path) for path in timings]
    if history is None or shards > 1:
        plan = make_plan(selection, found, runs)
    else:
        from gpulane.plan.history import PlanHistory

        planner = PlanHistory(history, base, root, Project(targets={}, suites={}))
        plan = planner.make_plan(selection, found, runs, with_timings=not timings)
    return with_id(replace(plan, commit=git.head_commit(root)))


def plan_file_in(out: Path) -> Path:
    if out.suffix.lower() == ".json":
        raise InputError(f"--out {out}: name a folder, such as --out {out.parent}; the plan is its {PLAN}")
    return out / PLAN


def run_plan(
    request: PlanRequest, *, out: Path | None, as_json: bool, warnings: Sequence[str] = ()
) -> tuple[str, str]:
    """Runs `gpulane plan`, and returns its output and its warnings."""
    plan, _ = plan_project(request)
    plan = replace(plan, warnings=(*warnings, *plan.warnings))
    if out:
        with readying(out.parent), idle_folder(out.parent):
            write_plan(out, plan)
    plan = without_secrets(plan)
    return json_text(plan) if as_json else plan_table(plan), warning_lines(plan.warnings)


def _find_all(selection: SuiteSelection, root: Path, config: Path) -> dict[str, list[FoundFile]]:
    found, errors = {}, []
    for suite in {suite.name: suite for _, suite in selection.pairs}.values():
        if suite.traits.lists_tests:
            found[suite.name], faults = find_suite(suite, root)
            key = "script" if suite.traits.is_one_test else "paths"
            errors += [f"{config}: suite.{suite.name}.{key}: {fault}" for fault in faults]
        elif suite.script and not os.path.isfile(root / suite.script):
            # A build or a set-up command may yet make it.
            selection.warnings.append(f"suite.{suite.name}.script: {suite.script} does not exist yet")
    if errors:
        raise InputError("\n  ".join(errors))
    return found


def _configured_timings(project: Project, root: Path, warnings: list[str]) -> list[TimedRun]:
    """Reads the config's timings. They are often fetched from an earlier run, so a loss only warns."""
    runs = []
    for name in project.timings:
        try:
            runs.append(read_timings(Path(os.path.relpath(root / name))))
        except InputError as error:
            warnings.append(f"timings left out: {error}")
    return runs
