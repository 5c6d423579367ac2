"""Merges the attempts at one job into each test's final result, and lists the tests that have none."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from gpulane.model.attempts import Attempt, Collection, Failure, PieceEnd, Result
from gpulane.model.plan import Item, Job
from gpulane.model.report import SEVERITY, Case
from gpulane.report.final_cases import case_of, final_case
from gpulane.results.rounds import rounds_at
from gpulane.results.tries import Tries, Try

Piece = tuple[str, int]


def worse(a: Case, b: Case) -> Case:
    """Picks the worse case, so that no pass hides a failure, and no clean pass a flaky one."""
    return max(a, b, key=lambda case: (SEVERITY[case.outcome], len(case.earlier)))


class _FileRecords:
    """What one attempt recorded about whole files."""

    def __init__(self) -> None:
        self.collections: dict[str, list[Collection]] = defaultdict(list)
        self.file_cases: dict[str, Case] = {}
        self.ended: set[Piece] = set()


class MergedAttempts:
    def __init__(
        self,
        job: Job,
        attempts: Sequence[Attempt],
        may_be_infra: Callable[[Failure], bool],
        *,
        files_are_tests: bool = False,
    ) -> None:
        """Merges `attempts`, in the order given. `may_be_infra` tells if the machine may be at fault."""
        self._job, self._attempts = job, attempts
        self._items: dict[str, list[Item]] = defaultdict(list)
        for item in job.items:
            self._items[item.file].append(item)
        self._files = set() if files_are_tests else set(self._items)  # that can fail outside any test
        tries = Tries(attempts, may_be_infra)
        self._cases = {
            key: final_case(job, own, tries) for key, own in tries.by_test.items() if key not in self._files
        }
        self._seen = [self._add_attempt(attempt) for attempt in attempts]
        self.collections: dict[str, list[Collection]] = defaultdict(list)
        self.file_cases: dict[str, Case] = {}
        self.ended = {piece for seen in self._seen for piece in seen.ended}
        self.cleared: list[str] = []  # files whose failure a rerun did not repeat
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
            if isinstance(record, Result) and record.classname is None and record.test in self._files:
                case = case_of(self._job, Try(record, attempt.source, None, 0))
                seen.file_cases[case.test] = worse(seen.file_cases.get(case.test, case), case)
            elif isinstance(record, Collection):
                seen.collections[record.file].append(record)
            elif isinstance(record, PieceEnd):
                seen.ended.add((record.file, record.piece))
        return seen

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
        replaced = (self._seen[at].file_cases.get(file) for round_ in rounds[:first] for at in round_)
        still_fails = file in self.file_cases and self.file_cases[file].failed
        if any(case and case.failed for case in replaced) and not still_fails:
            self.cleared.append(file)
