"""Adds to a plan what history knows: timings, recent failures, flaky tests and the base branch's metrics."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from gpulane.history.analysis.flakes import Flakes
from gpulane.history.analysis.suspects import find_suspects
from gpulane.history.context import Checkout, changed_paths, find_base, find_origin, wanted_branch
from gpulane.history.sources import load_history, warnings_of
from gpulane.measures.slowdowns import MOST_RUNS
from gpulane.model.config import Project
from gpulane.model.history import FlakyTest, Group, PastRun
from gpulane.model.measures import BENCHMARK
from gpulane.model.plan import Job, Plan
from gpulane.model.planning import FoundFile
from gpulane.model.timings import TimedRun
from gpulane.plan.case_times import with_test_times
from gpulane.plan.history_timings import RECENT_RUNS, failed_lately, recorded_timings, with_urgent
from gpulane.plan.plans import make_plan
from gpulane.plan.selection import SuiteSelection
from gpulane.report.formats.history import NO_RUN_YET


class PlanHistory:
    def __init__(self, location: str, base: str | None, root: Path, project: Project) -> None:
        self._location = location
        self._root = root
        self._targets = project.targets
        self._history = load_history(location, project.history, wanted_branch(project.history, base))
        self._origin = find_origin(root, None)
        self._base = find_base(Checkout(root, project.history), self._history.runs, self._origin, base)
        self._on_base = self._base.runs if self._base else []

    def make_plan(
        self,
        selection: SuiteSelection,
        found: Mapping[str, Sequence[FoundFile]],
        runs: Sequence[TimedRun],
        *,
        with_timings: bool,
    ) -> Plan:
        """Makes a plan in which changed files, and recent failures here or on the base, run first."""
        plan = make_plan(selection, found, runs, self._timings(selection) if with_timings else None)
        touched, lines = self._touched(), (self._runs_of_this_change(), self._on_base)
        files = {
            suite: touched.union(*(failed_lately(line, suite) for line in lines)) for suite in plan.suites
        }
        flaky = list(Flakes(self._on_base, find_suspects(self._history.runs)).all())
        jobs = (_with_flaky_tests(self._with_base_metrics(plan, job), flaky) for job in plan.jobs)
        plan = replace(
            plan, jobs=tuple(self._with_footprints(self._with_test_times(plan, job)) for job in jobs)
        )
        return replace(with_urgent(plan, files), warnings=(*plan.warnings, *self._warnings()))

    def _with_base_metrics(self, plan: Plan, job: Job) -> Job:
        if not (self._base and plan.suites[job.suite].metrics):
            return job
        past = self._base.recent_metrics(job.target, job.suite, BENCHMARK, runs=MOST_RUNS)
        return replace(job, base_metrics={series: tuple(values) for series, values in past.items()})

    def _with_footprints(self, job: Job) -> Job:
        group = (job.target, job.suite)
        runs = (run for run in self._on_base or self._history.runs if group in run.sheets)
        known = ChainMap(*(run.details(group).footprints for run in islice(runs, RECENT_RUNS)))
        own = {item.file: known[item.file] for item in job.items if item.file in known}
        return replace(job, footprints=own) if own else job

    def _with_test_times(self, plan: Plan, job: Job) -> Job:
        if not plan.suites[job.suite].traits.lists_in_job:
            return job
        timed = with_test_times(job, self._on_base)
        return with_test_times(job, self._history.runs) if timed is job else timed

    def _timings(self, selection: SuiteSelection) -> dict[Group, list[TimedRun]]:
        """Takes timings from the base branch, or else from any run: times never change what runs."""
        return {
            (target.name, suite.name): recorded_timings(target, suite, self._on_base, self._targets)
            or recorded_timings(target, suite, self._history.runs, self._targets)
            for target, suite in selection.pairs
            if suite.traits.lists_tests
        }

    def _warnings(self) -> list[str]:
        if not self._history.runs and not self._history.problems:
            return [NO_RUN_YET]
        return warnings_of(self._history, self._location)

    def _touched(self) -> set[str]:
        return set(changed_paths(self._root, self._base, self._origin)) if self._base else set()

    def _runs_of_this_change(self) -> Sequence[PastRun]:
        change = (self._origin.branch, self._origin.pull_request)
        origins = ((run, run.summary.origin) for run in self._history.runs)
        return [
            run for run, origin in origins if any(change) and (origin.branch, origin.pull_request) == change
        ]


def _with_flaky_tests(job: Job, flaky: Sequence[FlakyTest]) -> Job:
    files = {item.file for item in job.items}
    own = (one.test for one in flaky if (one.target, one.suite) == (job.target, job.suite))
    tests = sorted({test for test in own if test.partition("::")[0] in files or not files})
    return replace(job, flaky_tests=tuple(tests)) if tests else job
