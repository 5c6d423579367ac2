"""Finds the nodes and GPUs on which failures gather that do not happen elsewhere."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from msgspec.structs import replace

from gpulane.history.analysis.baseline import lately
from gpulane.model.history import PASSING, Group, MachineTime, PastRun, Suspect, TestFailure

RECENT_RUNS = 200
LEAST_RUNS = 3
# The most that the chance may be of naming any node, or any GPU, when all are alike.
FALSE_ALARM = 0.1
# How many times as often as its peers a suspect fails, at least.
LEAST_RATIO = 3
_CHECKED_PER_SHEET = 8

_MACHINE_FAULTS = ("infra/disk-full", "infra/container-runtime", "infra/agent-lost", "infra/workspace")
_GPU_FAULTS = ("infra/gpu-unavailable", "infra/gpu-hardware")
_FAULTS = _MACHINE_FAULTS + _GPU_FAULTS


@dataclass
class _Visit:
    """One run of one suite on one node. Its failures count once, since they seldom happen apart."""

    run: str
    group: Group
    node: str
    gpus: set[str] = field(default_factory=set)
    machine_failures: list[TestFailure] = field(default_factory=list)


@dataclass(frozen=True)
class _Trial:
    machine: str
    run: str
    group: Group
    failed: bool


def suspect_at(suspects: Iterable[Suspect], node: str, gpus: Sequence[str]) -> Suspect | None:
    return next((one for one in suspects if one.node == node and (one.gpu is None or one.gpu in gpus)), None)


def find_suspects(runs: Sequence[PastRun]) -> list[Suspect]:
    """Finds suspect machines in `runs`, newest first. A node is not blamed for what one GPU explains."""
    recent = [run for run in lately(runs, RECENT_RUNS) if not run.summary.origin.modified]
    by_node = defaultdict(list)
    for visit in _visits(recent):
        by_node[visit.node].append(visit)
    fleet = len({(node, gpu) for node, visits in by_node.items() for visit in visits for gpu in visit.gpus})
    gpus = [suspect for node, visits in by_node.items() for suspect in _suspect_gpus(node, visits, fleet)]
    trials = [
        _Trial(
            node,
            visit.run,
            visit.group,
            any(not suspect_at(gpus, node, t.gpus) for t in visit.machine_failures),
        )
        for node, visits in by_node.items()
        for visit in visits
    ]
    return sorted(
        [*gpus, *_outliers(trials, len(by_node))], key=lambda suspect: (-suspect.failures, suspect.node)
    )


def _suspect_gpus(node: str, visits: Sequence[_Visit], fleet: int) -> Iterator[Suspect]:
    trials = [
        _Trial(gpu, visit.run, visit.group, any(gpu in failure.gpus for failure in visit.machine_failures))
        for visit in visits
        for gpu in sorted(visit.gpus)
    ]
    for outlier in _outliers(trials, fleet):
        gpu = outlier.node
        own = [
            (visit, failure) for visit in visits for failure in visit.machine_failures if gpu in failure.gpus
        ]
        # Among a job's GPUs a file tends to get the same one each time, so one flaky file proves nothing.
        files = {failure.test.partition("::")[0] for _, failure in own}
        if len(files) > 1 or all(len(visit.gpus) == 1 for visit, _ in own):
            yield replace(outlier, node=node, gpu=gpu)


def _outliers(trials: Sequence[_Trial], candidates: int) -> Iterator[Suspect]:
    """Compares each machine with the others that ran the same suites on the same targets."""
    by_machine = defaultdict(list)
    for trial in trials:
        by_machine[trial.machine].append(trial)
    totals = Counter(trial.group for trial in trials)
    failures = Counter(trial.group for trial in trials if trial.failed)
    for machine, all_own in by_machine.items():
        own_totals = Counter(trial.group for trial in all_own)
        shared = {group for group, count in own_totals.items() if count < totals[group]}
        own = [trial for trial in all_own if trial.group in shared]
        failed = [trial for trial in own if trial.failed]
        runs = len({trial.run for trial in failed})
        if runs < LEAST_RUNS:
            continue
        total, total_failed = sum(totals[g] for g in shared), sum(failures[g] for g in shared)
        stands_out = len(failed) / len(own) >= LEAST_RATIO * (total_failed - len(failed)) / (total - len(own))
        chance = _chance_of_at_least(len(failed), len(own), total_failed, total)
        if stands_out and chance * candidates <= FALSE_ALARM:
            expected = math.fsum(failures[trial.group] / totals[trial.group] for trial in own)
            yield Suspect(node=machine, failures=len(failed), runs=runs, expected=round(expected, 1))


def _chance_of_at_least(failed: int, drawn: int, total_failed: int, total: int) -> float:
    """Computes Fisher's exact test, one-sided."""
    ways = sum(
        math.comb(total_failed, count) * math.comb(total - total_failed, drawn - count)
        for count in range(failed, min(drawn, total_failed) + 1)
    )
    return ways / math.comb(total, drawn)


def _visits(runs: Sequence[PastRun]) -> Iterator[_Visit]:
    elsewhere = _Elsewhere(runs)
    for run in runs:
        for group, sheet in run.sheets.items():
            visits: dict[str, _Visit] = {}
            for booking in sheet.bookings:
                visit = visits.setdefault(booking.node, _Visit(run.summary.id, group, booking.node))
                visit.gpus.update(set(booking.gpus) - set(booking.idle))
                if booking.stopped_by in _FAULTS:
                    visit.machine_failures.append(_as_failure(booking))
            checked: Counter[str] = Counter()
            for failure in sheet.troubles:
                checked[failure.node] += 1
                worth_checking = failure.node in visits and checked[failure.node] <= _CHECKED_PER_SHEET
                if worth_checking and elsewhere.passes(run, group, failure):
                    visits[failure.node].machine_failures.append(failure)
            yield from visits.values()


def _as_failure(booking: MachineTime) -> TestFailure:
    gpus = booking.gpus if booking.stopped_by in _GPU_FAULTS else ()
    return TestFailure(
        test=booking.attempt, fingerprint="", kind=booking.stopped_by, node=booking.node, gpus=gpus
    )


class _Elsewhere:
    """Tells from other runs whether a failure is the machine's and not the code's."""

    def __init__(self, runs: Sequence[PastRun]) -> None:
        self._commits: dict[str, list[PastRun]] = defaultdict(list)
        self._branches: dict[str, list[PastRun]] = defaultdict(list)
        sheets = {run.summary.id: run.sheets for run in runs}
        self._by_test = cache(lambda run, group: {one.test: one for one in sheets[run][group].troubles})
        for run in runs:
            self._commits[run.summary.origin.commit].append(run)
            if run.summary.origin.branch:
                self._branches[run.summary.origin.branch].append(run)

    def passes(self, run: PastRun, group: Group, failure: TestFailure) -> bool:
        if failure.kind.startswith("infra/"):
            return failure.kind in _FAULTS
        others = (other for other in self._commits[run.summary.origin.commit] if other is not run)
        if failure.passed or any(other.row(group, failure.test).status in PASSING for other in others):
            return True
        line = self._branches.get(run.summary.origin.branch)
        if not line:
            return False
        position = line.index(run)
        sides = (line[:position][::-1], line[position + 1 :])
        return all(self._passes_next(side, group, failure) for side in sides)

    def _passes_next(self, runs: Iterable[PastRun], group: Group, failure: TestFailure) -> bool:
        """Tells whether the next run passes, past repeats on this machine. A later pass there is a fix."""
        repeats = 0
        for run in (run for run in runs if group in run.sheets):
            other = self._by_test(run.summary.id, group).get(failure.test)
            if other and not other.passed:
                if other.node != failure.node or (failure.gpus and set(other.gpus).isdisjoint(failure.gpus)):
                    return False
                repeats += 1
                continue
            was_there = any(
                booking.node == failure.node and set(failure.gpus) <= set(booking.gpus)
                for booking in run.sheets[group].bookings
            )
            return not (repeats and was_there) and run.row(group, failure.test).status in PASSING
        return False
