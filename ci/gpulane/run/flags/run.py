"""What pytest's options need to know across the jobs of one run, and what they write at its end."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.model.findings import Finding
from gpulane.model.plan import Job
from gpulane.model.pytest_options import Given
from gpulane.model.report import Report
from gpulane.run.flags.cache import PytestCache
from gpulane.run.flags.summary import render_summary
from gpulane.util.console import say


def remove_earlier_junit(paths: Iterable[str]) -> None:
    """Deletes what --junitxml names, so that a killed run leaves no green one."""
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(OSError):  # writing it will report that
            os.unlink(path)


@dataclass(kw_only=True)
class RunFlags:
    jobs: Sequence[Job] = ()  # those that run here, in order
    typed: Sequence[str] = ()  # the arguments that the command line added to every suite's
    # Which of a job's failed tests block, by the report as it would be now.
    blocking: Callable[[Job, Collection[str]], Collection[str]] = lambda job, tests: tests
    listed: list[str] | None = None  # under --collect-only, the tests that were found

    given: dict[str, Given] = field(default_factory=dict)  # by job
    caches: dict[str, PytestCache] = field(default_factory=dict)  # by job
    last_failed: dict[PytestCache, list[str]] = field(default_factory=dict)  # as the run found them
    still_there: bool = False  # whether one of those has been found among the run's tests
    failures: dict[str, int] = field(default_factory=dict)  # those that block, by job
    stops: dict[str, Finding] = field(default_factory=dict)  # the jobs that --maxfail keeps from starting
    coverage: str = ""

    def update_caches(self, report: Report) -> None:
        cases = defaultdict(list)
        for case in report.cases:
            if case.job in self.caches:
                cases[self.caches[case.job]].append(case)
        for cache, own in cases.items():
            try:
                cache.update(own)
            except OSError as error:
                say(f"pytest's cache in {cache.folder} cannot be written: {error.strerror}")

    def summary(self, report: Report) -> str:
        """Renders pytest's sections, by the options of the first job that asks for any."""
        cases = [case for case in report.cases if case.job in self.given]
        if len({case.target for case in cases}) > 1:
            cases = [replace(case, test=f"{case.target}: {case.test}") for case in cases]
        asking = (given for given in self.given.values() if render_summary(given, cases, ""))
        return render_summary(next(asking, Given()), cases, self.coverage)
