"""Finds the suite and target of the test that a search repeats, and plans and runs it alone."""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from gpulane.config.project import has_config, load_project
from gpulane.executors.python import find_python
from gpulane.investigate.options import TestSelector
from gpulane.model.config import Project
from gpulane.model.plan import Plan
from gpulane.model.planning import FoundFile
from gpulane.model.project import LOCAL_TARGET, Architecture, Suite, Target, matching_targets
from gpulane.model.report import Report
from gpulane.model.runs import Settings
from gpulane.plan.command import UNNAMED_SUITE
from gpulane.plan.discovery import Finder
from gpulane.plan.images import plan_images
from gpulane.plan.plans import make_plan, with_id
from gpulane.plan.selection import SuiteSelection, choose_targets
from gpulane.plan.suite_files import files_of, start_of
from gpulane.report.command import read_paths
from gpulane.results.folder import open_lock, readying
from gpulane.run.cancellation import Cancellation
from gpulane.run.command import run_jobs
from gpulane.run.folder import prepare_folder
from gpulane.run.selection import RunSelection, can_serve
from gpulane.run.suites.runners import RUNNERS, Runners
from gpulane.util import git
from gpulane.util.data import Data
from gpulane.util.errors import InputError
from gpulane.util.secrets import mask_id
from gpulane.util.spelling import suggestion

CPU = Architecture(name="cpu", vendor="cpu")


class Subject(Data, frozen=True, kw_only=True):
    test: str  # relative to the root
    root: Path
    project: Project
    target: Target
    suite: Suite
    without_gpu: bool
    timeout: float | None

    @property
    def file(self) -> str:
        return self.test.partition("::")[0]


def find_subject(selector: TestSelector) -> Subject:
    with contextlib.chdir(selector.folder):
        config = Path(selector.config) if selector.config else None
        empty = Project(targets={}, suites={})
        project, root = load_project(config) if has_config(config) else (empty, Path.cwd())
    test = mask_id(_locate(selector.test, Path(selector.folder), root))
    suite = _suite(project, root, test.partition("::")[0], selector.suite)
    target = _target(project, suite, selector.target)
    target = replace(target, python=selector.python or target.python)
    if target.image is None:
        with contextlib.chdir(root):  # the test may run in another folder, which has no .venv
            target = replace(target, python=find_python(target.python))
    return Subject(
        test=test,
        root=root,
        project=project,
        target=target,
        suite=suite,
        without_gpu=selector.target == CPU.name or (target.arch is not None and target.arch.vendor == "cpu"),
        timeout=selector.timeout,
    )


def _locate(test: str, folder: Path, root: Path) -> str:
    """Finds a test named from the current folder, as people do, or from the root, as reports do."""
    name, separator, rest = test.partition("::")
    path = folder / name if (folder / name).exists() else root / name
    if path.is_dir():
        raise InputError(f"{name}: is a folder; name one test, as FILE::NAME, or one file")
    if not path.exists():
        Finder(root, []).find(name)  # raises, with a guess at what was meant
    return f"{os.path.relpath(path.parent.resolve() / path.name, root)}{separator}{rest}"


def _suite(project: Project, root: Path, file: str, wanted: str | None) -> Suite:
    if wanted is None:
        holders = (suite for suite in project.suites.values() if file in files_of(suite, root)[0])
        return next(holders, Suite(name=UNNAMED_SUITE))
    if wanted not in project.suites:
        raise InputError(f'--suite: there is no suite "{wanted}"; {suggestion(wanted, project.suites)}')
    suite = project.suites[wanted]
    if suite.traits.is_one_test and file not in files_of(suite, root)[0]:
        raise InputError(
            f"suite {wanted} runs only {suite.script or ', '.join(suite.paths)}; name that as the test"
        )
    if suite.traits.lists_in_job:
        raise InputError(f"suite {wanted} runs compiled tests; name a pytest test or a script")
    # A command cannot be told to run one test, but its set-up and variables serve pytest too.
    return replace(suite, kind="pytest", command=None, junit=(), metrics=None) if suite.command else suite


def _target(project: Project, suite: Suite, wanted: str | None) -> Target:
    own = [target for target in project.targets.values() if target.name in (suite.targets or project.targets)]
    if wanted == CPU.name and not matching_targets(wanted, project.targets.values()):
        return own[0] if own else LOCAL_TARGET  # with its GPUs hidden
    if wanted:
        targets = choose_targets(project, [wanted])
        if len(targets) > 1:
            raise InputError(f"--target {wanted}: choose one of {', '.join(t.name for t in targets)}")
        return targets[0]
    served = [target for target in own if can_serve(target)] or own or [LOCAL_TARGET]
    return min(served, key=lambda target: target.arch is None or target.arch.vendor == "cpu")


def plan_subject(subject: Subject) -> Plan:
    """Plans one job, with no retries: a search repeats what it needs to."""
    suite = replace(subject.suite, exclude=(), shards=1, shard_duration=None, retries=0, advisory=False)
    name = subject.test.partition("::")[2]
    file = FoundFile(path=subject.file, size=0, named=True, select=(name,) if name else ())
    target = replace(subject.target, gpus=None)
    running = replace(target, arch=CPU) if subject.without_gpu else target
    found = {suite.name: [file]} if suite.traits.lists_tests else {}
    plan = make_plan(SuiteSelection([(running, suite)], {}, []), found, [])
    # pytest gets the suite's paths, for their root and conftests, and the job takes no other file from them.
    paths = tuple(
        path
        for path in suite.paths
        if (subject.root / start_of(path, subject.root).partition("::")[0]).exists()
    )
    plan = replace(plan, suites={suite.name: replace(suite, paths=paths, exclude=("*",))})
    images, builds = plan_images([target], subject.project.images, subject.project.builds)
    commit = git.head_commit(subject.root)
    return with_id(replace(plan, images=images, builds=builds, commit=commit, warnings=()))


def run_subject(
    subject: Subject,
    out: Path,
    cancellation: Cancellation,
    runners: Runners = RUNNERS,
    *,
    again: bool = False,
) -> Report:
    """Runs the test. With `again`, it reuses the images and builds in `out`. Raises KeyboardInterrupt."""
    plan, rules = plan_subject(subject), subject.project.rules
    settings = Settings(timeout=subject.timeout, allow_all_skipped=True)  # a skip is an answer here
    selection = RunSelection(plan, subject.root, list(plan.jobs), settings, just_planned=not again)
    with open_lock(out) as lock, cancellation.deferred():
        with lock.changing():
            lock.check_idle()
            lock.claim(plan.id, [job.id for job in plan.jobs])
            earlier = prepare_folder(out, selection, resume=False)
        run_jobs(selection, out, earlier, rules, cancellation, runners)
    cancellation.check()
    return read_paths([out], None, rules, ())


def make_folder(out: Path) -> Path:
    """Makes a results folder that git does not list, so that the checkout looks as it did."""
    out = Path(os.path.abspath(out))
    with readying(out):
        return out
