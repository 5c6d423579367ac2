"""Records when each of a job's processes ran, and on what, for the report's timeline."""

import itertools
import logging
import time

from msgspec.structs import replace

from gpulane.model.attempts import Span, SpanKind, SpanStatus
from gpulane.run.aborts import Listener
from gpulane.run.exit_status import NO_TESTS
from gpulane.run.protocol import Ended, Event, Started
from gpulane.run.recording import Recorder

log = logging.getLogger(__name__)


class Spans:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._open: dict[int, tuple[Span, float]] = {}  # by worker, with the start on the monotonic clock

    def timing(self, listener: Listener, kind: SpanKind, subject: str, gpus: tuple[str, ...]) -> Listener:
        """Begins a span now, and returns a listener that closes it when the process ends."""
        worker = next(number for number in itertools.count(1) if number not in self._open)
        span = Span(kind=kind, subject=subject, started=round(time.time(), 3), worker=worker, gpus=gpus)
        self._open[worker] = (span, time.monotonic())
        log.debug("worker %d starts %s (%s) on GPUs %s", worker, subject, kind, list(gpus))

        def listen(event: Event) -> None:
            if isinstance(event, Started):
                self._note_first_test(worker)
            elif isinstance(event, Ended):
                log.debug("%s ended: status %s, limit %s", subject, event.status, event.limit)
                fine = event.status == 0 or event.status == event.pytest_status == NO_TESTS
                self._close(worker, "passed" if fine and not event.limit else "failed")
            listener(event)

        return listen

    def stop_all(self) -> None:
        """Closes the spans of processes that a cancellation, a time limit or a lost container cut off."""
        for worker in list(self._open):
            self._close(worker, "stopped")

    def _note_first_test(self, worker: int) -> None:
        if worker in self._open and not self._open[worker][0].startup:
            span, began = self._open[worker]
            self._open[worker] = (replace(span, startup=round(time.monotonic() - began, 3)), began)

    def _close(self, worker: int, status: SpanStatus) -> None:
        if worker not in self._open:
            return
        span, began = self._open.pop(worker)
        self._recorder.append(replace(span, seconds=round(time.monotonic() - began, 3), ending=status))
