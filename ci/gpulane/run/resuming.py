"""Works out what remains of a job after its earlier attempts."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from gpulane.model.attempts import Attempt, Collection, Fault, PieceEnd, Result
from gpulane.model.plan import Item, Job
from gpulane.model.project import Suite
from gpulane.results.rounds import rounds_at
from gpulane.run.scheduler import FilePart
from gpulane.triage.explain import Explainer

_FileRecord = Collection | Result | PieceEnd


@dataclass(frozen=True)
class EarlierAttempts:
    job: Job
    suite: Suite
    attempts: Sequence[Attempt]  # oldest first
    explainer: Explainer
    on_faulty_gpu: Container[str] = ()  # tests that failed on a GPU that then proved faulty


@dataclass
class RemainingWork:
    needed: bool  # even when no part remains, a job needs an attempt that reaches its end
    parts: list[FilePart] = field(default_factory=list)
    anew: list[str] = field(default_factory=list)  # files that must be run from their start


def remaining_whole(earlier: EarlierAttempts) -> RemainingWork:
    """Says whether a suite that can only be run whole must run again."""
    attempts = earlier.attempts
    return RemainingWork(needed=not (_ended_cleanly(attempts) and _has_results(attempts, earlier.explainer)))


def remaining_parts(earlier: EarlierAttempts) -> RemainingWork:
    """Finds the tests and retries that a suite of listed files still has to run."""
    attempts, suite, explainer = earlier.attempts, earlier.suite, earlier.explainer
    work = RemainingWork(needed=not _ended_cleanly(attempts))
    items: dict[str, list[Item]] = defaultdict(list)
    for item in earlier.job.items:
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
            work.anew.append(name)
            file = _File(name, own, explainer)
        files.append(file)
    has_budget = sum(file.tries.total() - len(file.tries) for file in files) < suite.retry_budget
    for file in files:
        work.parts += file.remaining_parts(earlier.on_faulty_gpu, suite.retries if has_budget else 0)
    work.needed |= bool(work.parts)
    return work


class _File:
    """The progress of one file, since the last attempt that ran it from its start."""

    def __init__(self, name: str, items: Iterable[Item], explainer: Explainer) -> None:
        self._name, self._explainer = name, explainer
        self._parts = {item.piece: FilePart(item) for item in items}
        self._results: dict[str, Result] = {}
        self.tries: Counter[str] = Counter()  # of each test, except those that the machine may have caused
        self.needs_a_new_start = False

    def add(self, records: Iterable[_FileRecord]) -> None:
        """Adds what one attempt recorded about this file."""
        infra_failures = set()
        for record in records:
            if isinstance(record, Collection | PieceEnd):
                self._add_progress(record)
            elif record.failure and self._explainer.may_be_spoilt(record.failure):
                infra_failures.add(record.test)
                self._results.pop(record.test, None)
                # Only the tests that came before can show whether this happens again.
                self.needs_a_new_start |= record.test == self._name or not record.repeatable
            elif record.test != self._name and not (
                record.outcome == "skipped" and record.test in infra_failures
            ):
                self._results[record.test] = record
                self.tries[record.test] += 1

    def _add_progress(self, record: Collection | PieceEnd) -> None:
        if part := self._parts.get(record.piece):
            if isinstance(record, Collection):
                part.collection = record
            else:
                part.finished = True

    @property
    def is_half_done(self) -> bool:
        return any(
            part.collection
            and not part.finished
            and not self._results.keys().isdisjoint(part.collection.tests)
            for part in self._parts.values()
        )

    def remaining_parts(self, on_faulty_gpu: Container[str], retries: int) -> list[FilePart]:
        for part in self._parts.values():
            tests = part.collection.tests if part.collection else ()
            part.done = {test for test in tests if test in self._results and test not in on_faulty_gpu}
            part.finished &= not part.remaining
            for test in tests:
                result = self._results[test] if test in part.done else None
                if result and result.failure and result.repeatable and self.tries[test] <= retries:
                    part.owed_retries[test] = self.tries[test] - 1
        return [part for part in self._parts.values() if part.owed_retries or not part.finished]


def _by_file(attempt: Attempt, files: Container[str]) -> dict[str, list[_FileRecord]]:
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


def _has_results(attempts: Sequence[Attempt], explainer: Explainer) -> bool:
    last = {
        (r.classname, r.test): r for attempt in attempts for r in attempt.records if isinstance(r, Result)
    }
    return bool(last) and not any(r.failure and explainer.may_be_spoilt(r.failure) for r in last.values())
