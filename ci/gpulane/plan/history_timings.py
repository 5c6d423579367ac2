"""Reads from earlier runs how long files take, and which failed lately."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from gpulane.model.history import Group, PastRun
from gpulane.model.plan import Plan
from gpulane.model.project import Suite, Target
from gpulane.model.timings import TimedRun, TimingTable
from gpulane.plan.estimates import MOST_SAMPLES
from gpulane.util.spelling import folded

# "Lately", for a failure.
RECENT_RUNS = 5


def recorded_timings(
    target: Target, suite: Suite, runs: Sequence[PastRun], targets: Mapping[str, Target]
) -> list[TimedRun]:
    """Returns timings, newest first, from the one recorded target that is most like `target`."""
    groups = dict.fromkeys(group for run in runs for group in run.sheets if group[1] in (suite.name, ""))
    for group in sorted(
        groups, key=lambda group: (not group[1], _target_distance(target, group[0], targets))
    ):
        timed = (run for run in runs if group in run.sheets and run.sheets[group].tests)
        tables = [(run, run.details(group).files) for run in islice(timed, MOST_SAMPLES)]
        if any(timing.trusted for _, files in tables for timing in files.values()):
            tests = _test_times(tables[0][0], group)
            newest = {file: replace(one, tests=tests.get(file, ())) for file, one in tables[0][1].items()}
            return [
                TimedRun(source="history", tables=(TimingTable(files=files),))
                for files in (newest, *(files for _, files in tables[1:]))
            ]
    return []


def failed_lately(runs: Iterable[PastRun], suite: str) -> set[str]:
    """Lists the files that failed lately, on any target. `runs` come newest first."""
    relevant = (run for run in runs if any(group[1] == suite for group in run.sheets))
    return {
        failure.test.partition("::")[0]
        for run in islice(relevant, RECENT_RUNS)
        for summary in run.summary.sheets
        for failure in summary.troubles
        if summary.suite == suite and failure.blocking and failure.kind.startswith("test/")
    }


def with_urgent(plan: Plan, files: Mapping[str, Collection[str]]) -> Plan:
    """Marks the items that run first. `files` holds them for each suite."""
    jobs = (
        replace(job, items=tuple(replace(item, urgent=item.file in files[job.suite]) for item in job.items))
        for job in plan.jobs
    )
    return replace(plan, jobs=tuple(jobs))


def _target_distance(target: Target, recorded: str, targets: Mapping[str, Target]) -> int:
    """Ranks a recorded target: the same target, then its architecture, then its vendor, then any."""
    other, arch = targets.get(recorded), target.arch
    if recorded == target.name:
        return 0
    if arch and (folded(recorded) in map(folded, arch.names) or (other and other.arch == arch)):
        return 1
    return 2 if arch and other and other.arch and other.arch.vendor == arch.vendor else 3


def _test_times(run: PastRun, group: Group) -> dict[str, tuple[float, ...]]:
    """Groups a run's test times by file, spelt as timings spell it."""
    times = defaultdict(list)
    for test, row in run.rows(group):
        times[test.partition("::")[0]].append(row.seconds)
    return {file.removesuffix(".py"): tuple(each) for file, each in times.items() if file.endswith(".py")}
