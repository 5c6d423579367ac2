"""Merges the attempts at one job into each test's final result, and lists the tests that have none."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from gpulane.model.attempts import Attempt, Collection, Failure, PieceEnd, Result
from gpulane.model.plan import Item, Job
from gpulane.model.report import SEVERITY, Case
from gpulane.results.rounds import rounds_at

Piece = tuple[str, int]
_Key = str | tuple[str, str]


def worse(a: Case, b: Case) -> Case:
    """Picks the worse case, so that no pass hides a failure, and no clean pass a flaky one."""
    return max(a, b, key=lambda case: (SEVERITY[case.outcome], len(case.earlier)))


class _FileRecords:
    """What one attempt recorded about whole files."""

    def __init__(self) -> None:
        self.collections: dict[str, list[Collection]] = defaultdict(list)
        self.file_cases: dict[str, Case] = {}
        self.ended: set[Piece] = set()
        self.tests: set[str] = set()  # those with a result


class MergedAttempts:
    def __init__(
        self, job: Job, attempts: Sequence[Attempt], may_be_infra: Callable[[Failure], bool]
    ) -> None:
        """Merges `attempts`, in the order given. `may_be_infra` tells if the machine may be at fault."""
        self._job, self._attempts, self._may_be_infra = job, attempts, may_be_infra
        self._items: dict[str, list[Item]] = defaultdict(list)
        for item in job.items:
            self._items[item.file].append(item)
        self._cases: dict[_Key, Case] = {}
        self._seen = [self._add_attempt(attempt) for attempt in attempts]
        self.collections: dict[str, list[Collection]] = defaultdict(list)
        self.file_cases: dict[str, Case] = {}
        self.ended = {piece for seen in self._seen for piece in seen.ended}
        self.cleared: list[str] = []  # files whose failure a rerun did not repeat
        self.interrupted: list[str] = []  # files that one attempt began and another ended
        self.superseded = len(attempts) - 1  # so many of the first attempts have been done over in full
        for file in dict.fromkeys([*self._items, *(f for seen in self._seen for f in seen.collections)]):
            self._merge_file(file)

    def cases(self) -> list[Case]:
        return [*self.file_cases.values(), *self._cases.values()]

    def not_run(self) -> Iterator[str]:
        """Yields the tests with no result, and a name for each piece whose tests are not even known."""
        missing_from: set[Piece] = set()
        collected: set[Piece] = set()
        seen: set[str] = set()
        for collection in (one for several in self.collections.values() for one in several):
            collected.add((collection.file, collection.piece))
            for test in collection.tests:
                if test not in self._cases and test not in self.file_cases:
                    missing_from.add((collection.file, collection.piece))
                    if test not in seen:
                        seen.add(test)
                        yield test
        for item in self._job.items:
            piece = (item.file, item.piece)
            has_file_case = item.file in self.file_cases
            done = piece in self.ended and (piece in collected or has_file_case)
            if not done and piece not in missing_from:
                whole = item.pieces == 1 and not has_file_case and piece not in collected
                yield item.file if whole else f"{item.file}::(piece {item.piece} of {item.pieces})"

    def _add_attempt(self, attempt: Attempt) -> _FileRecords:
        seen = _FileRecords()
        for record in attempt.records:
            if isinstance(record, Result):
                self._add_result(record, attempt.source, seen)
            elif isinstance(record, Collection):
                seen.collections[record.file].append(record)
            elif isinstance(record, PieceEnd):
                seen.ended.add((record.file, record.piece))
        return seen

    def _add_result(self, result: Result, source: str, seen: _FileRecords) -> None:
        failed = result.outcome in ("failed", "error")
        case = Case(
            test=result.test,
            classname=result.classname,
            target=self._job.target,
            suite=self._job.suite,
            job=self._job.id,
            source=source,
            outcome=result.outcome,
            seconds=result.seconds,
            failure=(result.failure or Failure()) if failed else None,
            reason=result.reason,
            repro=result.repro,
            compiles=result.compiles,
            properties=result.properties,
            suite_properties=result.suite_properties,
        )
        if result.classname is None and result.test in self._items:
            seen.file_cases[case.test] = worse(seen.file_cases.get(case.test, case), case)
            return
        seen.tests.add(result.test)
        key = result.test if result.classname is None else (result.classname, result.test)
        previous = self._cases.get(key)
        self._cases[key] = self._retried(previous, case) if previous else case

    def _retried(self, previous: Case, case: Case) -> Case:
        if case.failure and case.failure.kind == "not-run" and not _is_not_run(previous):
            return previous
        if previous.failure is None or _is_not_run(previous):
            if case.outcome == "skipped" and previous.earlier:
                return previous
            return replace(case, earlier=previous.earlier, repro=case.repro or previous.repro)
        earlier = (*previous.earlier, previous.failure)
        # A skip may be for the very GPU that was just lost. A later attempt has checked the machine again.
        is_later = case.source != previous.source
        if case.outcome == "skipped" and not (is_later and all(map(self._may_be_infra, earlier))):
            return previous
        return replace(case, earlier=earlier, repro=case.repro or previous.repro)

    def _merge_file(self, file: str) -> None:
        """Merges a file's rounds. A complete one replaces what earlier ones saw, except tests' results."""
        pieces = [(file, item.piece) for item in self._items.get(file, ())]
        rounds = rounds_at(file, self._attempts)
        whole = [
            index
            for index, round_ in enumerate(rounds)
            if pieces and all(any(piece in self._seen[at].ended for at in round_) for piece in pieces)
        ]
        self.superseded = min(self.superseded, max((rounds[index][0] for index in whole), default=0))
        first = whole[-1] if whole else 0
        for seen in (self._seen[at] for round_ in rounds[first:] for at in round_):
            self.collections[file] += seen.collections.get(file, ())
            if case := seen.file_cases.get(file):
                self.file_cases[file] = worse(case, self.file_cases.get(file, case))
        if whole and any(self._was_cut_off(file, self._seen[at]) for at in rounds[first]):
            self.interrupted.append(file)
        replaced = (self._seen[at].file_cases.get(file) for round_ in rounds[:first] for at in round_)
        still_fails = file in self.file_cases and self.file_cases[file].failed
        if any(case and case.failed for case in replaced) and not still_fails:
            self.cleared.append(file)

    def _was_cut_off(self, file: str, seen: _FileRecords) -> bool:
        return any(
            (file, collection.piece) not in seen.ended and not seen.tests.isdisjoint(collection.tests)
            for collection in seen.collections.get(file, ())
        )


def _is_not_run(case: Case) -> bool:
    return case.failure is not None and case.failure.kind == "not-run"
