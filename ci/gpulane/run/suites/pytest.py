"""Runs a job's pieces on its workers, and then retries what failed."""

import bisect
import contextlib
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from gpulane.model.attempts import BodyRecord, Fault, Note, Result
from gpulane.model.findings import Finding, FindingError
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.packing import Seat, find_seat, priority
from gpulane.run.pieces import FilePart, Process
from gpulane.run.pool import Pool
from gpulane.run.protocol import (
    Alive,
    Described,
    Ended,
    Event,
    Output,
    Preloaded,
    Preloading,
    Task,
    WentFresh,
)
from gpulane.run.refusals import check_accepted


class StrandedError(FindingError):
    """Too few of the job's GPUs are left for what it still has to run."""

    def __init__(self, finding: Finding, retries: list[str]) -> None:
        super().__init__(finding)
        self.retries = retries


@dataclass(eq=False)
class _Work:
    piece: FilePart
    retry: str | None = None

    @property
    def rank(self) -> tuple[bool, tuple[bool, int, float]]:
        return (self.retry is not None, priority(self.piece.item))


@dataclass(eq=False)
class _Running:
    work: _Work
    seat: Seat
    process: Process
    preloading: bool = False


class PytestSuite:
    def __init__(self, context: JobContext, pieces: list[FilePart]) -> None:
        self._context, self._suite = context, context.suite
        self._workers = context.suite.workers or len(context.devices.healthy or ()) or 1
        unfinished = (_Work(piece) for piece in pieces if not piece.finished)
        self._waiting = sorted(unfinished, key=lambda work: work.rank)
        self._running: list[_Running] = []
        self._may_start = True
        self._preload = context.suite.preload
        self._retries: Counter[str] = Counter()
        self._moved: set[str] = set()
        self._not_retried = 0
        self._notes: set[str] = set()
        self._lost_gpus: list[Finding] = []
        self._cut_short = False
        for piece in pieces:
            self._retries.update(piece.owed_retries)
            for test in piece.owed_retries:
                self._retry(piece, test, free=False)

    def run(self) -> None:
        context = self._context
        with contextlib.closing(Pool(context.executor, context.pytest_env)) as pool:
            while self._running or (self._waiting and context.seconds_left() != 0):
                if self._may_start and context.seconds_left() != 0:
                    self._start_what_fits(pool)
                if not self._running and not self._may_start:
                    break
                context.poll(pool)
        self._conclude()

    def _conclude(self) -> None:
        if self._not_retried:
            budget = self._suite.retry_budget
            self._note(
                f"{self._not_retried} failed tests were not retried: the job's retry_budget is {budget}."
            )
        unfinished = self._cut_short or any(work.retry is None for work in self._waiting)
        if unfinished and self._context.seconds_left() == 0:
            raise JobTimeoutError
        if self._waiting and self._lost_gpus:
            raise StrandedError(self._lost_gpus[-1], [work.retry for work in self._waiting if work.retry])
        for finding in self._lost_gpus:
            self._context.record(Fault(step="gpu", finding=replace(finding, blocking=False)))

    def _start_what_fits(self, pool: Pool) -> None:
        self._may_start = False
        for work in list(self._waiting):
            if len(self._running) >= self._workers:
                break
            taken = [running.seat for running in self._running]
            if seat := find_seat(
                work.piece.item, taken, workers=self._workers, gpus=self._context.devices.healthy
            ):
                self._start(pool, work, seat)

    def _start(self, pool: Pool, work: _Work, seat: Seat) -> None:
        item = work.piece.item
        task = Task(
            kind="pytest",
            log=self._context.new_log(item.file),
            env=self._context.devices.env(seat.gpus),
            timeout=item.timeout,
            args=self._suite.args,
            file=item.file,
            piece=item.piece,
            pieces=item.pieces,
            named=item.named,
            select=item.select,
            done=() if work.retry else tuple(work.piece.done),
            only=work.retry,
            # A retry also rules out the fork itself as the cause.
            isolation="fresh" if work.retry else item.isolation,
            preload=self._preload,
            gpus=len(seat.gpus),
            graph_breaks=self._suite.graph_breaks,
        )
        running = _Running(work, seat, Process(work.piece, self._context.limited(task)))
        self._waiting.remove(work)
        self._running.append(running)
        self._context.progress.running(running, f"retrying {work.retry}" if work.retry else item.file)
        listener = self._context.spans.timing(
            lambda event: self._on_event(running, event),
            "retry" if work.retry else "tests",
            work.retry or item.file,
            self._context.devices.ids(seat.gpus),
        )
        pool.start(running.process.task, listener)

    def _on_event(self, running: _Running, event: Event) -> None:
        if isinstance(event, Alive | Output):
            return
        if isinstance(event, Described):
            self._context.describe(event)
        elif isinstance(event, Preloading | Preloaded):
            running.preloading = isinstance(event, Preloading)
            if isinstance(event, Preloaded) and event.problem:
                self._stop_preloading(event.problem)
        elif isinstance(event, WentFresh):
            item = running.work.piece.item
            running.work.piece.item = replace(item, isolation="fresh")
            self._context.progress.say(f"{item.file} {event.reason}, so it gets a fresh process")
        elif isinstance(event, Ended):
            self._on_end(running, event)
        else:
            for record in running.process.accept(event):
                self._record(running, record)
            if running.process.running:
                self._context.progress.running(running, running.process.running)

    def _on_end(self, running: _Running, ending: Ended) -> None:
        check_accepted(ending)
        work, process = running.work, running.process
        self._running.remove(running)
        self._context.progress.running(running, None)
        self._may_start = True
        if running.preloading:
            self._stop_preloading("the worker died while preloading")
            self._enqueue(work)
            return
        for record in process.accept(ending):
            self._record(running, record)
        if work.retry is None and not work.piece.finished:
            self._enqueue(work)
        self._cut_short |= ending.limit == "job" and work.retry is None
        lost = list(self._context.devices.retire_faulty(running.seat.gpus)) if process.failed else []
        self._lost_gpus += lost
        for test in process.failed:
            if lost or test not in process.unrepeatable:
                self._retry(work.piece, test, free=bool(lost))

    def _retry(self, piece: FilePart, test: str, *, free: bool) -> None:
        """What failed on a faulty GPU gets its try on a sound one whatever the budget."""
        if free and test not in self._moved:
            self._moved.add(test)  # once, or a test that wrecks GPUs would go through them all
        elif free:
            return
        else:
            if self._retries[test] >= self._suite.retries:
                return
            if self._retries.total() >= self._suite.retry_budget:
                self._not_retried += not self._retries[test]
                return
            self._retries[test] += 1
        self._enqueue(_Work(piece, retry=test))

    def _enqueue(self, work: _Work) -> None:
        bisect.insort_left(self._waiting, work, key=lambda waiting: waiting.rank)

    def _record(self, running: _Running, record: BodyRecord) -> None:
        if isinstance(record, Result) and record.failure:
            command = [
                *self._context.pytest_command,
                *running.process.reproducing(record.test),
                *self._suite.args,
            ]
            record = self._context.failed_result(record, running.process.task.log, command, running.seat.gpus)
        self._context.record(record)

    def _stop_preloading(self, problem: str) -> None:
        self._preload = ()
        self._note(f"Files run in fresh processes, which is slower: {problem}.")

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self._context.record(Note(text=text))
