"""Records when each of a job's processes ran, and on what, for the report's timeline."""

import itertools
import time

from msgspec.structs import replace

from gpulane.model.attempts import Span, SpanEnding, SpanKind
from gpulane.run.exit_status import NO_TESTS
from gpulane.run.pool import Listener
from gpulane.run.protocol import Ended, Event
from gpulane.run.recording import Recorder


class Spans:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._open: dict[int, tuple[Span, float]] = {}  # by worker, with the start on the monotonic clock

    def timing(self, listener: Listener, kind: SpanKind, subject: str, gpus: tuple[str, ...]) -> Listener:
        """The span begins now, and lasts until the listener hears the end."""
        worker = next(number for number in itertools.count(1) if number not in self._open)
        span = Span(kind=kind, subject=subject, started=round(time.time(), 3), worker=worker, gpus=gpus)
        self._open[worker] = (span, time.monotonic())

        def listen(event: Event) -> None:
            if isinstance(event, Ended):
                fine = not event.limit and (
                    event.status == 0 or event.status == event.pytest_status == NO_TESTS
                )
                self._close(worker, "passed" if fine else "failed")
            listener(event)

        return listen

    def stop_all(self) -> None:
        """For the processes that a cancellation, a time limit or a lost container cut off."""
        for worker in list(self._open):
            self._close(worker, "stopped")

    def _close(self, worker: int, ending: SpanEnding) -> None:
        if worker not in self._open:
            return
        span, began = self._open.pop(worker)
        self._recorder.append(replace(span, seconds=round(time.monotonic() - began, 3), ending=ending))
