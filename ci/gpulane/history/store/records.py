"""Adds and reads a shelf's records."""

import contextlib
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpulane.history.store.archive import DamagedError, StoredRun, encode_record
from gpulane.history.store.backends import HistorySource, HistoryStore, HistoryStoreError
from gpulane.history.store.names import RecordName, name_of, newest, parse_names
from gpulane.model.history import RunRecord, RunSummary

RUNS_PER_BRANCH = 300
MOST_RUNS = 1000
DEADLINE_SECONDS = 120.0
_FETCHERS = 8


@dataclass
class History:
    runs: list[StoredRun] = field(default_factory=list)  # newest first
    problems: list[str] = field(default_factory=list)
    unreachable: bool = False

    def warnings(self) -> list[str]:
        """Ask last: damage may show only when a part is read."""
        damaged = [
            f"{run.path.name} is damaged, and was skipped: {run.damage}" for run in self.runs if run.damage
        ]
        return [*self.problems, *damaged]


def add_record(store: HistoryStore, record: RunRecord) -> tuple[str, bool]:
    """The record's file, and whether it was written. A damaged copy of the same run is replaced."""
    earlier = [name.file for name in parse_names(store.files()) if name.id == record.summary.id]
    for file in earlier:
        store.forget(file)
        with contextlib.suppress(DamagedError, HistoryStoreError):
            if StoredRun(store.fetch(file)).is_sound():
                return file, False
    file = earlier[0] if earlier else name_of(record.summary)
    store.put(file, encode_record(record))
    return file, True


def find_run(store: HistoryStore, summary: RunSummary) -> StoredRun | None:
    """A sound record of the same results, under whichever branch."""
    for name in parse_names(store.files()):
        if f"-{summary.origin.commit[:12]}-" in name.file:
            with contextlib.suppress(DamagedError, HistoryStoreError):
                run = StoredRun(store.fetch(name.file))
                if _results(run.summary) == _results(summary) and run.is_sound():
                    return run
    return None


def _results(summary: RunSummary) -> object:
    return (summary.attempts, [(sheet.group, sheet.complete, sheet.tests) for sheet in summary.sheets])


def read_history(store: HistorySource, *, deadline: float = DEADLINE_SECONDS) -> History:
    """Never raises, and never waits longer than `deadline` for a shelf that has stopped answering."""
    reading = _Reading(store)
    ends = time.monotonic() + deadline
    lister = threading.Thread(target=reading.list_files, daemon=True)
    lister.start()
    lister.join(deadline)
    if lister.is_alive() or reading.failure:
        return History(problems=[reading.failure or f"no answer within {deadline:g} s"], unreachable=True)
    fetchers = [threading.Thread(target=reading.fetch_all, daemon=True) for _ in range(_FETCHERS)]
    for fetcher in fetchers:
        fetcher.start()
    for fetcher in fetchers:
        fetcher.join(max(0.0, ends - time.monotonic()))
    return reading.close()


class _Reading:
    def __init__(self, store: HistorySource) -> None:
        self.failure = ""
        self._store = store
        self._names: list[RecordName] = []
        self._waiting: queue.SimpleQueue[RecordName] = queue.SimpleQueue()
        self._fetched: dict[RecordName, StoredRun | str] = {}  # or why not
        self._closed = False

    def list_files(self) -> None:
        try:
            self._names = newest(parse_names(self._store.files()), per_branch=RUNS_PER_BRANCH, most=MOST_RUNS)
        except HistoryStoreError as error:
            self.failure = str(error)
        for name in self._names:
            self._waiting.put(name)

    def fetch_all(self) -> None:
        with contextlib.suppress(queue.Empty):
            while not self._closed:
                name = self._waiting.get_nowait()
                try:
                    self._fetched[name] = StoredRun(self._store.fetch(name.file))
                except (HistoryStoreError, DamagedError) as error:
                    self._store.forget(name.file)
                    self._fetched[name] = f"{name.file} cannot be read, and was skipped: {error}"

    def close(self) -> History:
        self._closed = True
        answers = [self._fetched.get(name) for name in self._names]
        problems = [answer for answer in answers if isinstance(answer, str)]
        if late := answers.count(None):
            problems.append(f"{late} of {len(answers)} records did not arrive in time")
        return History(distinct([answer for answer in answers if isinstance(answer, StoredRun)]), problems)


def distinct(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Newest first. A run that was recorded again after a rerun counts once, with all its attempts."""
    unique = list({run.summary.id: run for run in runs}.values())
    holders = defaultdict(list)
    for run in unique:
        for attempt in run.summary.attempts:
            holders[attempt].append(run.summary)

    def is_superseded(run: StoredRun) -> bool:
        own = set(run.summary.attempts)
        others = (other for other in (holders[min(own)] if own else []) if other.origin == run.summary.origin)
        return any(own <= set(other.attempts) and _extent(other) > _extent(run.summary) for other in others)

    kept = [run for run in unique if not is_superseded(run)]
    return sorted(kept, key=lambda run: (run.summary.time, run.summary.id), reverse=True)


def _extent(summary: RunSummary) -> tuple[int, int, float, str]:
    complete = sum(sheet.complete for sheet in summary.sheets)
    return (len(summary.attempts), complete, summary.time, summary.id)
