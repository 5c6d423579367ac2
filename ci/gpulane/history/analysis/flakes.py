"""Finds flaky tests: those that passed and failed on one commit, in one environment, on sound machines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from gpulane.history.analysis.baseline import lately
from gpulane.history.analysis.suspects import suspect_at
from gpulane.model.history import PASSING, FlakyTest, Group, PastRun, Suspect, TestFailure

RECENT_RUNS = 100

_Key = tuple[str, str]  # test and fingerprint


class Flakes:
    def __init__(self, runs: Sequence[PastRun], suspects: Sequence[Suspect]) -> None:
        """Takes the runs of one trusted branch, newest first."""
        self._recent = recent = lately(runs)
        self._of = cache(lambda group: _OfGroup(group, recent, suspects))

    def find(self, group: Group, test: str, fingerprint: str) -> FlakyTest | None:
        return self._of(group).flake((test, fingerprint))

    def all(self) -> Iterator[FlakyTest]:
        for group in sorted({group for run in self._recent for group in run.sheets}):
            own = self._of(group)
            # In order, so that neighbours in a record are read together.
            yield from (flake for key in sorted(own.troubles) if (flake := own.flake(key)))


class _OfGroup:
    def __init__(self, group: Group, runs: Sequence[PastRun], suspects: Sequence[Suspect]) -> None:
        self._group = group
        self._runs = [run for run in runs if group in run.sheets][:RECENT_RUNS]
        self._alike: dict[object, list[PastRun]] = defaultdict(list)
        self.troubles: dict[_Key, dict[int, TestFailure]] = defaultdict(dict)  # by the run's position
        for position, run in enumerate(self._runs):
            self._alike[self._conditions(run)].append(run)
            for failure in run.sheets[group].troubles:
                if failure.kind.startswith("test/") and not suspect_at(suspects, failure.node, failure.gpus):
                    self.troubles[failure.test, failure.fingerprint][position] = failure

    def flake(self, key: _Key) -> FlakyTest | None:
        troubles = self.troubles.get(key, {})
        proven = [at for at, failure in troubles.items() if failure.passed or self._passed_too(at, key[0])]
        if not proven:
            return None
        # A failure with no second try counts towards the rate, unless it is part of a run of failures.
        by_chance = [at for at in troubles if at in proven or troubles.keys().isdisjoint((at - 1, at + 1))]
        passes = sum(run.row(self._group, key[0]).status in PASSING for run in self._runs)
        runs = max(len(by_chance), passes + sum(not troubles[at].passed for at in by_chance))
        return FlakyTest(
            target=self._group[0],
            suite=self._group[1],
            test=key[0],
            fingerprint=key[1],
            failures=len(by_chance),
            runs=runs,
            rate=round(len(by_chance) / runs, 4),
            commit=self._runs[proven[0]].summary.origin.commit,
        )

    def _conditions(self, run: PastRun) -> object:
        sheet = run.sheets[self._group]
        return (run.summary.origin.commit, sheet.environment, sheet.selection)

    def _passed_too(self, position: int, test: str) -> bool:
        run = self._runs[position]
        others = (other for other in self._alike[self._conditions(run)] if other is not run)
        return any(other.row(self._group, test).status in PASSING for other in others)
