"""Merges the events of all ranks into those of one pytest process. It starts nothing and reads no clock."""

from collections.abc import Iterator, Mapping
from typing import Literal

from ..frames import Event
from .progress import RankFailure, RankProgress

_FROM_FIRST_RANK = ("listed", "options", "junit-wanted")
_OF_A_RANK = (
    *("collected", "ready", "started", "result", "recorded"),
    *("shared-teardown", "teardown-failed", "exiting", "ended"),
)


class Merger:
    def __init__(self, ranks: int, file: str) -> None:
        self.ranks = [RankProgress(number) for number in range(ranks)]
        self.agreed = False  # on the tests to run
        self.stopping = False
        self._file = file
        self._reported = 0  # how many of the tests
        self._running: str | None = None
        self._file_reported = self._file_failed = False

    def add(self, rank: int, event: Event, at: float = 0.0, stopped: bool = False) -> Iterator[Event]:
        """Takes one rank's event, and yields those that follow from it for the process as a whole."""
        kind = event["event"]
        if kind == "output" or (kind in _FROM_FIRST_RANK and rank == 0):
            yield event
        elif kind in _OF_A_RANK:
            self.ranks[rank].add(event, at, stopped=stopped, after_stop=self.stopping)
            if kind == "ready" and all(one.tests is not None for one in self.ranks):
                yield from self._compare_collections()
            if self.agreed:
                yield from self._advance()

    def need_to_stop(self) -> Literal["now", "soon"] | None:
        """Says whether to stop the ranks. "soon": slower ones may be waiting for the rank that failed."""
        failures, lagging = self._failures(), self._next_test
        if not self.agreed:
            if failures or self._file_reported:
                return "now"
            return "soon" if any(one.get("failure") for r in self.ranks for one in r.file_results) else None
        if not failures:
            return None
        if lagging is None:
            return "soon"  # all are exiting
        if any(failure.test == lagging for failure in failures):
            return "now"
        # A rank that has passed a test has done its part in it, so the slower ones can finish.
        return None if all(one.test is None or one.rank.has_passed(lagging) for one in failures) else "soon"

    def finish(self) -> Iterator[Event]:
        """Yields the failures, once no rank runs any more. The last event is the "ended"."""
        first = self.ranks[0].ended or {}
        if not self._file_reported:
            yield from self._file_results()
        failures = sorted(self._failures(), key=RankFailure.blame)
        causes = [one for one in failures if not (one.lost_a_peer or one.after_stop)] or failures[:1]
        by_test = {one.test: one for one in reversed(causes)}
        for test in self._tests:
            if (cause := by_test.get(test)) and not cause.is_death:
                yield from self._begin_failed(cause, test)
                yield self._failed_result(cause, failures)
        death = next((one for one in causes if one.is_death and by_test[one.test] is one), None)
        if death and not (self._file_failed and not self.agreed):
            if death.test and self.agreed:
                yield from self._begin_failed(death, death.test)
            yield {**death.event, "rank": death.rank.number}
        elif failures or self._file_failed:
            yield {"event": "ended", "status": 1, "pytest_status": 1, "checks_session": True}
        else:
            yield {"event": "ended", "status": None, **first}

    def finish_hung(self, stacks: Mapping[int, str]) -> Iterator[Event]:
        """Yields what `finish` would, for ranks that a time limit has stopped."""
        if not self._file_reported:
            yield from self._file_results()
        hung = self._running
        failures = [one for one in self._failures() if not one.after_stop and one.test != hung]
        for cause in {one.test: one for one in failures}.values():
            if cause.test and not cause.is_death:
                yield from self._begin_failed(cause, cause.test)
                yield self._failed_result(cause, failures)
                yield from [{"event": "started", "test": hung}] if hung else []
        late = [one for one in self.ranks if hung and hung not in one.results] or self.ranks
        ended = late[0].ended or {}
        yield {
            "event": "ended",
            "output": "\n".join(
                f"--- rank {one.number} ---\n{text}"
                for one in late
                if (text := (one.ended or {}).get("output"))
            ),
            "stack": "\n".join(self._stack(one, stacks.get(one.number, "")) for one in self.ranks),
            "measured": ended.get("measured"),
            "pytest_status": 0 if all(one.exiting for one in self.ranks) else None,
        }

    @property
    def _tests(self) -> list[str]:
        return self.ranks[0].tests or [] if self.agreed else []

    @property
    def _next_test(self) -> str | None:
        return self._tests[self._reported] if self._reported < len(self._tests) else None

    def _failures(self) -> list[RankFailure]:
        return [one.failure for one in self.ranks if one.failure]

    def _compare_collections(self) -> Iterator[Event]:
        first = self.ranks[0]
        other = next((one for one in self.ranks if _collection(one) != _collection(first)), None)
        self.agreed = other is None
        if other is None or any(one.get("failure") for rank in self.ranks for one in rank.file_results):
            yield from self._file_results()
        else:
            self._file_reported = self._file_failed = True
            failure = {"kind": "collection", "message": _difference(first, other)}
            yield {"event": "result", "test": self._file, "outcome": "error", "failure": failure}
        if first.collected and self.agreed:
            yield {**first.collected, "isolation": "fresh"}

    def _file_results(self) -> Iterator[Event]:
        """Yields what collection gave: the errors of one rank, or else the first rank's skip."""
        self._file_reported = True
        errors = [
            RankFailure(rank, None, result, 0.0, after_stop=False)
            for rank in self.ranks
            for result in rank.file_results
            if result.get("failure")
        ]
        if not errors:
            yield from self.ranks[0].file_results
            return
        cause = min(errors, key=RankFailure.blame)
        if cause.lost_a_peer and any(one.is_death and not one.after_stop for one in self._failures()):
            return
        self._file_failed = True
        yield from (self._failed_result(error, []) for error in errors if error.rank is cause.rank)

    def _advance(self) -> Iterator[Event]:
        while test := self._next_test:
            if self._running != test and not self.stopping and any(test in r.started for r in self.ranks):
                self._running = test
                yield {"event": "started", "test": test}
            if self._running != test or not all(test in one.results for one in self.ranks):
                return
            # A test that some ranks skip has run. One that any rank failed as expected has not passed.
            shown = min(self.ranks, key=lambda one: _precedence(one.results[test]))
            seconds = min(
                one.results[test].get("seconds", 0.0)
                for one in self.ranks
                if one.has_passed(test) or one is shown
            )
            self._reported, self._running = self._reported + 1, None
            yield from (extra for extra in shown.extras.get(test, ()) if extra["event"] == "recorded")
            yield {**shown.results[test], "seconds": seconds}

    def _begin_failed(self, cause: RankFailure, test: str) -> Iterator[Event]:
        yield {"event": "started", "test": test}
        yield from cause.rank.extras.get(test, ())
        unreported = self._tests[self._reported : self._tests.index(test)] if test in self._tests else []
        if any(map(cause.rank.has_passed, unreported)):
            # Its rank had run tests that now have no result, so a replay would not repeat the same work.
            yield {"event": "shared-teardown", "active": True}

    def _failed_result(self, cause: RankFailure, failures: list[RankFailure]) -> Event:
        rank, failure = cause.rank, dict(cause.event["failure"])
        line, newline, rest = failure["message"].partition("\n")
        failure.update(message=f"{line} (rank {rank.number}){newline}{rest}", rank=rank.number)
        gone = [one for one in self.ranks if cause.test in one.results]
        if cause.lost_a_peer and gone:  # no network's fault, whatever its words
            message = (
                f"Rank {gone[0].number} left while rank {rank.number} still needed it{self._uneven_skip()}"
            )
            failure.update(kind="crash", type="", message=message, details="")
        poisoned = any(one.event.get("poisoned") for one in (cause, *failures) if one.test == cause.test)
        result = {**cause.event, "failure": failure, "poisoned": poisoned}
        broken = next((one for one in self.ranks if one.teardown_error), None)
        if broken and not result.get("shared_fixture"):  # so that quarantine does not excuse it
            also = f"The tear-down of a shared fixture failed too, on rank {broken.number}"
            failure["details"] = f"{failure.get('details', '')}\n\n{also}:\n{broken.teardown_error}"
            result["shared_fixture"] = True
        return result

    def _uneven_skip(self) -> str:
        """Names the last test that only some ranks skipped, after which their collectives may not match."""
        for test in reversed(self._tests[: self._reported + 1]):
            skipped = [one for one in self.ranks if test in one.results and not one.has_passed(test)]
            if 0 < len(skipped) < len(self.ranks):
                return f"; rank {skipped[0].number} had skipped {test}, and others had not"
        return ""

    def _stack(self, rank: RankProgress, stack: str) -> str:
        place = f", in {rank.running}" if rank.running and rank.running != self._running else ""
        skipped = self._running in rank.results and not rank.has_passed(self._running or "")
        note = " (it skipped this test)" if skipped else ""
        return f"Rank {rank.number}{note}{place}:\n{stack.strip() or 'It printed no stack, or had ended.'}"


def _precedence(result: Event) -> int:
    return 0 if result.get("reason", "").startswith("xfail") else 1 if result["outcome"] == "passed" else 2


def _collection(rank: RankProgress) -> tuple[object, ...]:
    return (rank.tests, (rank.collected or {}).get("digest"))


def _difference(first: RankProgress, other: RankProgress) -> str:
    start = "The ranks collect different tests, so their collectives would not match"
    for has, lacks in ((first, other), (other, first)):
        if only := sorted(set(has.tests or ()).difference(lacks.tests or ())):
            return f"{start}: rank {has.number} has {only[0]}, and rank {lacks.number} does not"
    what = "put them in another order" if first.tests != other.tests else "found others"
    return f"{start}: rank {other.number} {what} than rank {first.number}"
