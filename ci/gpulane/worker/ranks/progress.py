"""Keeps what one rank of pytest has reported so far."""

from dataclasses import dataclass, field

from ..frames import Event
from .launcher import PEER_SYMPTOM

CLEAN_STATUSES = (0, 5)  # pytest's: all passed, and no tests
_LAST_WORDS = 4000


@dataclass
class RankFailure:
    """The first thing that went wrong on a rank: a failed test, or the end of its process."""

    rank: "RankProgress"
    test: str | None  # None: outside any test
    event: Event  # a "result" or an "ended"
    at: float
    after_stop: bool  # so it may be only an effect of the stop

    @property
    def is_death(self) -> bool:
        return bool(self.event["event"] == "ended")

    @property
    def lost_a_peer(self) -> bool:
        text = (
            self.event.get("output", "")[-_LAST_WORDS:] if self.is_death else self.event["failure"]["message"]
        )
        return PEER_SYMPTOM.search(text) is not None

    def blame(self) -> tuple[bool, bool, bool, float]:
        """Sorts the cause first. A death is reported later than the errors that it causes in its peers."""
        return (self.lost_a_peer, self.after_stop, not self.is_death, self.at)


@dataclass
class RankProgress:
    number: int
    collected: Event | None = None
    tests: list[str] | None = None  # those that it will run, in order
    file_results: list[Event] = field(default_factory=list)
    started: dict[str, float] = field(default_factory=dict)
    results: dict[str, Event] = field(default_factory=dict)  # of the tests that did not fail
    extras: dict[str, list[Event]] = field(default_factory=dict)  # events that belong to a test's result
    running: str | None = None
    failure: RankFailure | None = None
    teardown_error: str = ""  # a shared fixture's, which may follow the failure
    exiting: bool = False
    ended: Event | None = None

    def add(self, event: Event, at: float, *, stopped: bool, after_stop: bool) -> None:
        """Takes an event. `stopped` says that the rank was killed on the coordinator's order."""
        kind = event["event"]
        if kind == "ended":
            self.ended = event
            if not (self.failure or stopped or self._ended_well(event, after_stop)):
                self.failure = RankFailure(self, self.next_test, event, at, after_stop)
        elif kind == "teardown-failed":
            self.teardown_error = "" if PEER_SYMPTOM.search(event["details"]) else event["details"]
        elif self.failure:
            return
        elif kind == "collected":
            self.collected = event
        elif kind == "ready":
            self.tests = event["tests"]
        elif kind == "exiting":
            self.exiting = True
        elif kind == "started":
            self.running, self.started[event["test"]] = event["test"], at
        elif kind == "result":
            self._add_result(event, at, after_stop)
        elif self.running:
            self.extras.setdefault(self.running, []).append(event)

    @property
    def next_test(self) -> str | None:
        return self.running or next((test for test in self.tests or () if test not in self.results), None)

    def has_passed(self, test: str) -> bool:
        return test in self.results and self.results[test]["outcome"] == "passed"

    def _add_result(self, event: Event, at: float, after_stop: bool) -> None:
        test = event["test"]
        if test not in self.started:
            self.file_results.append(event)
        elif event.get("failure"):
            seconds = round(at - self.started[test], 4)
            result = {**event, "seconds": seconds, "rerun": False}
            self.failure = RankFailure(self, test, result, at, after_stop)
        else:
            self.results[test], self.running = event, None

    def _ended_well(self, ended: Event, after_stop: bool) -> bool:
        status = ended["status"]
        if status is None or status != ended.get("pytest_status"):
            return False
        if after_stop:
            return True
        return self.next_test is None and (status in CLEAN_STATUSES or bool(self.file_results))
