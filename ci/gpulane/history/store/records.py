"""Adds and reads a store's records."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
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
        """Lists the problems. Call it last, since damage may show only when a part is read."""
        damaged = [
            f"{run.path.name} is damaged, and was skipped: {run.damage}" for run in self.runs if run.damage
        ]
        return [*self.problems, *damaged]


def add_record(store: HistoryStore, record: RunRecord) -> tuple[str, bool]:
    """Stores a record, replacing a damaged copy. Returns its file, and whether it was written."""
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
    """Finds a sound record of the same results, under whichever branch."""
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
    """Reads the newest records. It never raises, and never waits longer than `deadline` for the store."""
    ends = time.monotonic() + deadline
    names: list[RecordName] = []
    problems: list[str] = []
    fetched: dict[RecordName, StoredRun | str] = {}  # or why not

    def list_files() -> None:
        try:
            names.extend(newest(parse_names(store.files()), per_branch=RUNS_PER_BRANCH, most=MOST_RUNS))
        except HistoryStoreError as error:
            problems.append(str(error))

    def fetch_all() -> None:
        while time.monotonic() < ends and (name := next(waiting, None)):
            try:
                fetched[name] = StoredRun(store.fetch(name.file))
            except (HistoryStoreError, DamagedError) as error:
                store.forget(name.file)
                fetched[name] = f"{name.file} cannot be read, and was skipped: {error}"

    if not _run_until(ends, list_files, 1) or problems:
        return History(problems=problems or [f"no answer within {deadline:g} s"], unreachable=True)
    waiting = iter(names)
    _run_until(ends, fetch_all, _FETCHERS)
    answers = [fetched.get(name) for name in names]
    problems += [answer for answer in answers if isinstance(answer, str)]
    if late := answers.count(None):
        problems.append(f"{late} of {len(answers)} records did not arrive in time")
    return History(distinct([answer for answer in answers if isinstance(answer, StoredRun)]), problems)


def _run_until(ends: float, work: Callable[[], None], count: int) -> bool:
    """Runs `work` in daemon threads, which cannot hold up the exit. Returns whether all ended in time."""
    threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, ends - time.monotonic()))
    return not any(thread.is_alive() for thread in threads)


def distinct(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Sorts runs newest first. One recorded again after a rerun counts once, with all its attempts."""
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
