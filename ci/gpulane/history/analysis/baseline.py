"""Chooses the runs that a change is compared with."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby, islice

from gpulane.model.history import ABSENT, DAY, Group, HistoryPolicy, PastRun, ResultRow

# A baseline further behind the merge-base than this says little about it.
MOST_COMMITS_BEHIND = 200
# What "lately" means for flaky tests and machines.
RECENT_DAYS = 30
_SIZES_COMPARED = 5


@dataclass(frozen=True)
class Lineage:
    """The tested commit and its ancestors, each with its distance, as far as git knows them."""

    distances: Mapping[str, int] = field(default_factory=dict)
    whole: bool = False  # so a commit that is not among them is no ancestor

    def distance(self, commit: str) -> int | None:
        if commit in self.distances or len(commit) >= 40:
            return self.distances.get(commit)
        return next((far for full, far in self.distances.items() if full.startswith(commit)), None)


@dataclass(frozen=True)
class BaselineRuns:
    """The complete runs of one suite on one target at one commit, newest first."""

    group: Group
    runs: Sequence[PastRun]

    @property
    def commit(self) -> str:
        return self.runs[0].summary.origin.commit

    def results(self, test: str) -> list[ResultRow]:
        """Returns a test's results from the environment of the newest run that has it."""
        rows = [(run.sheets[self.group].environment, run.row(self.group, test)) for run in self.runs]
        present = [(environment, row) for environment, row in rows if row != ABSENT]
        return [row for environment, row in present if environment == present[0][0]]

    def rows(self) -> dict[str, ResultRow]:
        return {test: row for run in reversed(self.runs) for test, row in run.rows(self.group)}


def trusted_runs(runs: Iterable[PastRun], policy: HistoryPolicy) -> dict[str, list[PastRun]]:
    """Groups the trusted runs by branch. No other run is a baseline, or evidence that a test is flaky."""
    branches = defaultdict(list)
    for run in runs:
        origin = run.summary.origin
        if policy.trusts(origin.branch) and not (origin.pull_request or origin.modified):
            branches[origin.branch].append(run)
    return dict(branches)


def lately(runs: Sequence[PastRun], most: int | None = None) -> list[PastRun]:
    """Picks the recent runs, at most `most`. `runs` come newest first."""
    return [run for run in runs[:most] if runs[0].summary.time - run.summary.time <= RECENT_DAYS * DAY]


def nearest_branch(branches: Mapping[str, Sequence[PastRun]], lineage: Lineage) -> str | None:
    """Picks the branch with a run on the nearest ancestor; failing that, the one with most runs."""

    def rank(branch: str) -> tuple[float, int]:
        distances = (lineage.distance(run.summary.origin.commit) for run in branches[branch])
        nearest = min((far for far in distances if far is not None), default=float("inf"))
        return (nearest, -len(branches[branch]))

    return min(sorted(branches), key=rank, default=None)


class Base:
    """One trusted branch, as seen from the commit under test."""

    def __init__(
        self,
        branch: str,
        runs: Sequence[PastRun],
        lineage: Lineage,
        *,
        merge_base: str | None = None,
        without: str | None = None,
    ) -> None:
        """Takes `runs` newest first. Runs of the commit `without` are no baseline."""
        self.branch = branch
        self.runs = runs
        self.merge_base = merge_base
        self._lineage = lineage
        self.reference = cache(self._reference)
        self._by_commit = by_commit = _by_commit(run for run in runs if run.summary.origin.commit != without)
        distances = {commit: far for commit in by_commit if (far := lineage.distance(commit)) is not None}
        # Whether git showed that the runs of `line` came before the change. If not, they are just the newest.
        self.placed = bool(distances) or lineage.whole
        commits = sorted(distances, key=distances.__getitem__) if self.placed else list(by_commit)
        self.line = [run for commit in commits for run in by_commit[commit]]

    def past(self, group: Group) -> Iterator[PastRun]:
        """Yields the group's runs from the merge-base backwards, partial runs included."""
        return (run for run in self.line if group in run.sheets)

    def _reference(self, group: Group) -> BaselineRuns | None:
        nearest = _nearest_whole(group, self.past(group))
        return nearest if nearest and self.behind(nearest.commit) <= MOST_COMMITS_BEHIND else None

    def last_green(self, group: Group) -> BaselineRuns | None:
        return _nearest_whole(group, (run for run in self.past(group) if run.sheets[group].green))

    def tip(self, group: Group) -> BaselineRuns | None:
        """Returns the branch's latest complete runs, which may lie after the merge-base."""
        runs = (run for runs in self._by_commit.values() for run in runs if group in run.sheets)
        return _nearest_whole(group, runs)

    def behind(self, commit: str) -> int:
        """Counts how many commits before the merge-base a commit lies."""
        start = self._lineage.distance(self.merge_base) if self.merge_base else None
        return max(0, (self._lineage.distance(commit) or 0) - (start or 0))

    def recent_metrics(self, target: str, suite: str, name: str, runs: int = 20) -> dict[str, list[float]]:
        """Returns each test's values of a metric, newest first."""
        values = defaultdict(list)
        complete = (run for run in self.past((target, suite)) if run.sheets[target, suite].complete)
        for run in islice(complete, runs):
            for metric in run.metrics():
                if (metric.target, metric.suite, metric.name) == (target, suite, name):
                    values[metric.test].append(metric.value)
        return dict(values)


def _by_commit(runs: Iterable[PastRun]) -> dict[str, list[PastRun]]:
    """Groups runs by commit, newest first by its first run, so a rerun cannot make an old one the latest."""
    commits = defaultdict(list)
    for run in runs:
        commits[run.summary.origin.commit].append(run)
    return dict(sorted(commits.items(), key=lambda item: -item[1][-1].summary.time))


def _nearest_whole(group: Group, runs: Iterable[PastRun]) -> BaselineRuns | None:
    """Finds the first commit with complete runs. With no config, one under half the usual size is partial."""
    complete = [run for run in runs if run.sheets[group].complete]
    sizes = [run.sheets[group].tests for run in complete[:_SIZES_COMPARED]]
    for _, same_commit in groupby(complete, key=lambda run: run.summary.origin.commit):
        candidates = list(same_commit)
        largest = max((run.sheets[group] for run in candidates), key=lambda sheet: sheet.tests)
        if largest.selection is not None and 2 * largest.tests < statistics.median_high(sizes):
            continue
        if sound := [run for run in candidates if run.is_sound()]:
            return BaselineRuns(group, sound)
    return None
