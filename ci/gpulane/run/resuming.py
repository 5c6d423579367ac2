"""Works out what remains of a job after its earlier attempts."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpulane.model.attempts import Attempt, Collection, Failure, Fault, PieceEnd, Result
from gpulane.model.plan import Item, Job
from gpulane.model.project import Suite
from gpulane.results.rounds import rounds_at
from gpulane.results.tries import Process, Tries, Try
from gpulane.run.last_replays import FirstTries
from gpulane.run.replays import ProcessRun
from gpulane.run.retries import RetryPolicy
from gpulane.run.scheduler import FailedProcess, FilePart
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
    retries: RetryPolicy = field(default_factory=lambda: RetryPolicy(per_test=0, budget=0))
    owed: list[FailedProcess] = field(default_factory=list)  # whose retries or replay a stop cut off
    unchecked: list[FirstTries] = field(default_factory=list)  # whose session a hook may yet have to check


def remaining_whole(earlier: EarlierAttempts) -> RemainingWork:
    """Says whether a suite that can only be run whole must run again."""
    attempts = earlier.attempts
    return RemainingWork(needed=not (ended_cleanly(attempts) and _has_results(attempts, earlier.explainer)))


def remaining_parts(earlier: EarlierAttempts) -> RemainingWork:
    """Finds the parts, retries and replays that a suite of listed files still has to run.

    A part always runs from its start, since its later tests may fail only after its earlier ones. So do
    the parts that share a session, all together.
    """
    attempts, suite = earlier.attempts, earlier.suite
    tries = Tries(attempts, earlier.explainer.may_be_spoilt)
    known_flaky = frozenset(earlier.job.flaky_tests or ())
    retries = RetryPolicy(
        per_test=suite.retries, budget=suite.retry_budget, known_flaky=known_flaky, replays=tries.replays
    )
    work = RemainingWork(needed=not ended_cleanly(attempts), retries=retries)
    finished = []
    parts = list(_parts(earlier, work.anew))
    for part in parts:
        tests = part.collection.tests if part.collection else ()
        part.finished &= not any(_must_run_again(test, tries, earlier) for test in tests)
    session = [part for part in parts if part.item.isolation == "none"]
    is_session_finished = all(part.finished for part in session)
    for part in parts:
        if part.finished and (is_session_finished or part.item.isolation != "none"):
            finished.append(part)
        else:
            work.parts.append(FilePart(part.item))
    for test in (test for part in finished if part.collection for test in part.collection.tests):
        if count := _retries_had(_since_first_try(tries.by_test[test]), tries):
            retries.spent[test] = count
    groups = [[part] for part in finished if part.item.isolation != "none"]
    groups += [session] if is_session_finished else []
    if work.needed:
        work.unchecked = [process for group in groups for process in _with_failures(group, tries)]
    if retries.has_budget:
        work.owed = [origin for group in groups for origin in _owed(group, tries, retries)]
    work.needed |= bool(work.parts or work.owed)
    return work


def _parts(earlier: EarlierAttempts, anew: list[str]) -> Iterable[FilePart]:
    """Yields each part as the attempts left it. Adds to `anew` the files whose own records are in doubt."""
    attempts = earlier.attempts
    items: dict[str, list[Item]] = defaultdict(list)
    for item in earlier.job.items:
        items[item.file].append(item)
    by_attempt = [_by_file(attempt, items) for attempt in attempts]
    damaged = max((position for position, attempt in enumerate(attempts) if attempt.damage), default=-1)
    for name, own in items.items():
        round_ = rounds_at(name, attempts)[-1] if attempts else []
        records = [record for position in round_ for record in by_attempt[position].get(name, ())]
        in_doubt = (
            earlier.explainer.may_be_spoilt(record.failure)
            or _met_a_full_results_disk(record.failure, attempts[position].source, earlier)
            for position in round_
            for record in by_attempt[position].get(name, ())
            if isinstance(record, Result) and record.failure
        )
        if round_ and (round_[0] <= damaged or any(in_doubt)):
            anew.append(name)
            records = []
        parts = {item.piece: FilePart(item) for item in own}
        for record in records:
            if not isinstance(record, Result) and (part := parts.get(record.piece)):
                part.finished = isinstance(record, PieceEnd)
                part.collection = record if isinstance(record, Collection) else part.collection
        yield from parts.values()


def _must_run_again(test: str, tries: Tries, earlier: EarlierAttempts) -> bool:
    """Whether a test has no result, or only failures in its file's order that the machine may have caused."""
    if test not in tries.by_test or test in earlier.on_faulty_gpu:
        return True
    failures = tries.uncleared(tries.by_test[test])
    if failures and _met_a_full_results_disk(failures[-1].failure, failures[-1].source, earlier):
        return True
    if any(failed.repeat and not tries.is_spoilt(failed) for failed in failures):
        return False
    return any(failed.repeat != "retry" and tries.is_spoilt(failed) for failed in failures)


def _met_a_full_results_disk(failure: Failure | None, source: str, earlier: EarlierAttempts) -> bool:
    """A disk that fills during a test counts against it, though another program may have taken the room."""
    if not failure or earlier.explainer.cause_by_words(failure) != "disk-full":
        return False
    records = (record for one in earlier.attempts if one.source == source for record in one.records)
    return any(isinstance(r, Fault) and r.finding and r.finding.cause == "disk-full" for r in records)


def _since_first_try(own: Sequence[Try]) -> Sequence[Try]:
    """Returns a test's latest first try, and the retries and replays after it."""
    return own[max((at for at, one in enumerate(own) if not one.repeat), default=0) :]


def _retries_had(own: Sequence[Try], tries: Tries) -> int:
    """Counts the processes that retried a test, except those that the machine may have failed."""
    return len({one.process for one in own if one.repeat == "retry" and not tries.is_spoilt(one)})


def _owed(parts: Sequence[FilePart], tries: Tries, retries: RetryPolicy) -> Iterable[FailedProcess]:
    """Finds the processes of finished parts whose failures still wait for a retry or for their replay."""
    origins: dict[Process | None, FailedProcess] = {}
    part_of = {test: part for part in parts if part.collection for test in part.collection.tests}
    for test, part in part_of.items():
        own = tries.by_test[test]
        first, *later = _since_first_try(own)
        if not (first.failure and first.result.repeatable and tries.uncleared(own)):
            continue
        alone = [one for one in later if one.repeat == "retry" and not tries.is_spoilt(one)]
        if alone and not alone[-1].failure:
            is_replayed = any(
                one.repeat == "replay" and (one.failure or (one.process and one.process.replay_ended))
                for one in later
            )
            if alone[-1].result.outcome != "passed" or is_replayed:
                continue
        elif not retries.has_tries(test):
            continue
        if first.process not in origins:
            others = (other for other in parts if other is not part and _is_importable(other))
            origins[first.process] = FailedProcess([part, *others], _process_run(first, part_of, tries))
        if alone and not alone[-1].failure:
            origins[first.process].suspects.append(test)
        else:
            origins[first.process].to_retry[test] = part
    return origins.values()


def _with_failures(parts: Sequence[FilePart], tries: Tries) -> Iterable[FirstTries]:
    """Finds the processes of finished parts in which a test failed that no later try has cleared."""
    found: dict[Process | None, FirstTries] = {}
    part_of = {test: part for part in parts if part.collection for test in part.collection.tests}
    importable = list(filter(_is_importable, parts))
    for test in part_of:
        first = _since_first_try(tries.by_test[test])[0]
        if first.failure and tries.uncleared(tries.by_test[test]):
            if first.process not in found:
                found[first.process] = FirstTries(importable, _process_run(first, part_of, tries), [])
            found[first.process].failed.append(test)
    return found.values()


def _is_importable(part: FilePart) -> bool:
    return bool(part.collection and (part.collection.total or part.collection.empty))


def _process_run(failed: Try, part_of: Mapping[str, FilePart], tries: Tries) -> ProcessRun:
    """Rebuilds what a process ran. Records do not say if a hook checks the session, so all is replayed."""
    process = failed.process
    if process is None:
        return ProcessRun(tests=list(part_of), checks_session=True)
    ran, last = set(process.tests), process.tests[-1]
    ordered = dict.fromkeys(
        [*(test for test, part in part_of.items() if part is part_of.get(last)), *part_of]
    )
    # The tests that a later process was the first to reach.
    unreached = [
        test
        for test in ordered
        if test not in ran and _since_first_try(tries.by_test[test])[0].result.process > failed.result.process
    ]
    has_failed = any(one.failure for one in tries.by_test[last] if one.process is process)
    return ProcessRun(
        tests=process.tests,
        not_passed=process.not_passed,
        unreached=unreached if has_failed else (),
        ended_by_test=has_failed and bool(unreached),
        checks_session=True,
    )


def _by_file(attempt: Attempt, files: Container[str]) -> dict[str, list[_FileRecord]]:
    """Groups the records that are about files as a whole."""
    records: dict[str, list[_FileRecord]] = defaultdict(list)
    for record in attempt.records:
        if isinstance(record, Collection | PieceEnd):
            records[record.file].append(record)
        elif isinstance(record, Result) and record.test in files:
            records[record.test].append(record)
    return records


def ended_cleanly(attempts: Sequence[Attempt]) -> bool:
    if not attempts or (last := attempts[-1]).damage or last.end is None or last.end.status != "finished":
        return False
    faults = [record for record in last.records if isinstance(record, Fault)]
    return not any(fault.finding is None or fault.finding.blocking for fault in faults)


def _has_results(attempts: Sequence[Attempt], explainer: Explainer) -> bool:
    last = {
        (r.classname, r.test): r for attempt in attempts for r in attempt.records if isinstance(r, Result)
    }
    return bool(last) and not any(r.failure and explainer.may_be_spoilt(r.failure) for r in last.values())
