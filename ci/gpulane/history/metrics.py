"""Keeps benchmarks and counts of graph breaks in history, and holds a run's against the base branch's."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from msgspec.structs import replace

from gpulane.history.analysis.baseline import Base
from gpulane.measures.compile_changes import Increase, identity
from gpulane.measures.slowdowns import FEWEST_RUNS, MOST_RUNS, slowdown, slowdown_finding
from gpulane.model.findings import Finding
from gpulane.model.history import NEW, ON_BASE, Metric
from gpulane.model.measures import BENCHMARK, CompileEvent, Measurement
from gpulane.model.phrases import listing, plural
from gpulane.model.report import Case
from gpulane.report.builder import JobResults
from gpulane.report.regressions import VARIANT, findings_of

# The names in history. Each has a value for every test, or place that breaks or recompiles.
PLACE = "compile_place"
COUNTS = {"graph-break": "graph_breaks", "recompile": "recompiles"}
# Random shapes can vary the number of recompiles from run to run, so the most of several runs is the limit.
_RUNS_COMPARED = {"graph-break": 1, "recompile": 5}


def history_metrics(account: JobResults) -> Iterator[Metric]:
    metric = partial(Metric, target=account.job.target, suite=account.job.suite)
    for measured in account.metrics:
        # The first try, since the best of several would hide the noise that later runs are judged by.
        yield metric(name=BENCHMARK, test=measured.series, value=(*measured.tries, measured.value)[0])
    places: dict[str, int] = {}
    for case in _recorded(account):
        for kind, name in COUNTS.items():
            yield metric(name=name, test=case.id, value=_count(case, kind))
        for event in case.compiles or ():
            places[identity(event)] = max(event.count, places.get(identity(event), 0))
    yield from (metric(name=PLACE, test=place, value=count) for place, count in places.items())


class MetricsReview:
    """Compares the metrics of one suite on one target with the base branch's."""

    def __init__(self, base: Base, target: str, suite: str, *, on_base_blocks: bool) -> None:
        self._past = cache(lambda name: base.recent_metrics(target, suite, name, runs=MOST_RUNS))
        self._latest = partial(base.recent_metrics, target, suite, BENCHMARK, runs=1)
        self._than, self._on_base_blocks = f"on {base.branch}", on_base_blocks
        self._where = f"suite {suite} on {target}"

    def review(self, job_results: Sequence[JobResults]) -> list[str]:
        """Adds findings to the job_results, and returns notes."""
        for account in job_results:
            found = [*self._slowdowns(account), *self._increases(account)]
            worse = {test for finding in found for test in finding.tests}
            account.findings[:] = [
                *(replace(finding, labels=(NEW,)) for finding in found),
                *(
                    self._excused(finding) if VARIANT in finding.labels else finding
                    for finding in account.findings
                    if VARIANT not in finding.labels or worse.isdisjoint(finding.tests)
                ),
            ]
        return list(self._notes([metric for account in job_results for metric in account.metrics]))

    def _slowdowns(self, account: JobResults) -> Iterator[Finding]:
        percent = account.suite.regression_percent
        for metric in account.metrics:
            if found := slowdown(metric, self._past(BENCHMARK), percent):
                yield slowdown_finding(found, than=self._than, percent=percent, source=account.job.id)

    def _increases(self, account: JobResults) -> Iterator[Finding]:
        for case in _recorded(account):
            for kind, name in COUNTS.items():
                earlier = self._past(name).get(case.id, [])[: _RUNS_COMPARED[kind]]
                if earlier and _count(case, kind) > max(earlier):
                    events = [event for event in case.compiles or () if event.kind == kind]
                    yield from findings_of(self._culprits(events, int(max(earlier))), case, self._than)

    def _culprits(self, events: list[CompileEvent], before: int) -> list[Increase]:
        """Picks the events that no test had on the base branch; failing that, all that this test has."""
        known = {event: int(max(self._past(PLACE).get(identity(event), [0])[:1])) for event in events}
        new = [Increase(event, count) for event, count in known.items() if event.count > count]
        return new or [Increase(event, min(before, event.count - 1)) for event in events]

    def _excused(self, finding: Finding) -> Finding:
        """Excuses a difference between two variants that the base branch already has."""
        if not all(test in self._past(COUNTS["graph-break"]) for test in finding.tests):
            return finding
        return replace(finding, blocking=self._on_base_blocks, labels=(*finding.labels, ON_BASE))

    def _notes(self, metrics: Sequence[Measurement]) -> Iterator[str]:
        past = self._past(BENCHMARK) if metrics else {}
        if young := [metric.name for metric in metrics if len(past.get(metric.series, [])) < FEWEST_RUNS]:
            yield (
                f"{plural(len(young), 'metric')} of {self._where} cannot be judged before {FEWEST_RUNS} runs "
                f"{self._than} show their noise: {listing(young, 5)}"
            )
        if metrics and (gone := sorted(self._latest().keys() - {metric.series for metric in metrics})):
            count = plural(len(gone), "metric")
            yield f"This run of {self._where} lacks {count} measured {self._than}: {listing(gone, 5)}"


def _recorded(account: JobResults) -> list[Case]:
    return [case for case in account.cases if case.compiles is not None and case.outcome == "passed"]


def _count(case: Case, kind: str) -> int:
    return sum(event.count for event in case.compiles or () if event.kind == kind)
