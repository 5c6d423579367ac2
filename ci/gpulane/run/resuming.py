"""Works out what earlier attempts at a job have left to do."""

from collections import Counter, defaultdict
from collections.abc import Collection as Some
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gpulane.model.attempts import Attempt, Collection, Fault, PieceEnd, Result
from gpulane.model.plan import Item, Job
from gpulane.model.project import Suite
from gpulane.results.rounds import rounds_at
from gpulane.run.scheduler import FilePart
from gpulane.triage.explain import Explainer

_FileRecord = Collection | Result | PieceEnd


@dataclass
class RemainingWork:
    needed: bool  # even with no piece left, a job needs an attempt that reaches its end
    pieces: list[FilePart] = field(default_factory=list)
    anew: list[str] = field(default_factory=list)  # files that must be run from their start


def what_is_left(
    job: Job, suite: Suite, attempts: Sequence[Attempt], explainer: Explainer, moved: Some[str] = ()
) -> RemainingWork:
    """`attempts` must be in order. `moved`: tests that failed on a GPU that then proved faulty."""
    left = RemainingWork(needed=not _ended_cleanly(attempts))
    if suite.kind != "pytest":  # which can only be run whole
        left.needed = left.needed or not _has_answers(attempts, explainer)
        return left
    items: dict[str, list[Item]] = defaultdict(list)
    for item in job.items:
        items[item.file].append(item)
    records = [_by_file(attempt, items) for attempt in attempts]
    damaged = max((position for position, attempt in enumerate(attempts) if attempt.damage), default=-1)
    files = []
    for name, own in items.items():
        file = _File(name, own, explainer)
        round_ = rounds_at(name, attempts)[-1] if attempts else []
        for position in round_:
            file.add(records[position].get(name, ()))
        # A file is begun anew to see whether a failure recurs, which half of it cannot show.
        cut_off_again = round_ and name in attempts[round_[0]].manifest.anew and file.is_half_done
        if round_ and (round_[0] <= damaged or file.needs_a_new_start or cut_off_again):
            left.anew.append(name)
            file = _File(name, own, explainer)
        files.append(file)
    has_budget = sum(file.tries.total() - len(file.tries) for file in files) < suite.retry_budget
    for file in files:
        left.pieces += file.pieces_left(moved, suite.retries if has_budget else 0)
    left.needed |= bool(left.pieces)
    return left


class _File:
    """One round at one file."""

    def __init__(self, name: str, items: Iterable[Item], explainer: Explainer) -> None:
        self._name, self._explainer = name, explainer
        self._pieces = {item.piece: FilePart(item) for item in items}
        self._answers: dict[str, Result] = {}
        self.tries: Counter[str] = Counter()  # of each test, other than spoilt ones
        self.needs_a_new_start = False

    def add(self, records: Iterable[_FileRecord]) -> None:
        """Those of one attempt."""
        spoilt = set()
        for record in records:
            if isinstance(record, Collection | PieceEnd):
                self._add_progress(record)
            elif record.failure and self._explainer.may_be_spoilt(record.failure):
                spoilt.add(record.test)
                self._answers.pop(record.test, None)
                # Only the tests that came before can show whether this happens again.
                self.needs_a_new_start |= record.test == self._name or not record.repeatable
            elif record.test != self._name and not (record.outcome == "skipped" and record.test in spoilt):
                self._answers[record.test] = record
                self.tries[record.test] += 1

    def _add_progress(self, record: Collection | PieceEnd) -> None:
        if piece := self._pieces.get(record.piece):
            if isinstance(record, Collection):
                piece.collection = record
            else:
                piece.finished = True

    @property
    def is_half_done(self) -> bool:
        return any(
            piece.collection
            and not piece.finished
            and not self._answers.keys().isdisjoint(piece.collection.tests)
            for piece in self._pieces.values()
        )

    def pieces_left(self, moved: Some[str], retries: int) -> list[FilePart]:
        for piece in self._pieces.values():
            tests = piece.collection.tests if piece.collection else ()
            piece.done = {test for test in tests if test in self._answers and test not in moved}
            piece.finished &= not piece.remaining
            for test in tests:
                result = self._answers[test] if test in piece.done else None
                if result and result.failure and result.repeatable and self.tries[test] <= retries:
                    piece.owed_retries[test] = self.tries[test] - 1
        return [piece for piece in self._pieces.values() if piece.owed_retries or not piece.finished]


def _by_file(attempt: Attempt, files: Some[str]) -> dict[str, list[_FileRecord]]:
    records: dict[str, list[_FileRecord]] = defaultdict(list)
    for record in attempt.records:
        if isinstance(record, Collection | PieceEnd):
            records[record.file].append(record)
        elif isinstance(record, Result):
            records[record.test if record.test in files else record.test.partition("::")[0]].append(record)
    return records


def _ended_cleanly(attempts: Sequence[Attempt]) -> bool:
    if not attempts or (last := attempts[-1]).damage or last.end is None or last.end.status != "finished":
        return False
    faults = [record for record in last.records if isinstance(record, Fault)]
    return not any(fault.finding is None or fault.finding.blocking for fault in faults)


def _has_answers(attempts: Sequence[Attempt], explainer: Explainer) -> bool:
    last = {
        (r.classname, r.test): r for attempt in attempts for r in attempt.records if isinstance(r, Result)
    }
    return bool(last) and not any(r.failure and explainer.may_be_spoilt(r.failure) for r in last.values())
