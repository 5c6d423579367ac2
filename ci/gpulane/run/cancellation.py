"""Handles SIGINT, SIGTERM and SIGHUP. The first cancels the run, and later ones cannot stop its reports."""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType


class Cancellation:
    def __init__(self) -> None:
        self.signal: int | None = None
        self._deferred = False
        self.expects_time_limit = self.time_is_up = False

    def listen_for_time_limit(self) -> None:
        """Takes SIGUSR1 as Slurm's warning that the job is about to be killed."""
        self.expects_time_limit = True
        signal.signal(signal.SIGUSR1, self._on_time_limit)

    def _on_time_limit(self, number: int, frame: FrameType | None) -> None:
        self.time_is_up = True

    def listen(self) -> None:
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.signal is None:
            self.signal = number
            if not self._deferred:
                raise KeyboardInterrupt

    def deferred(self) -> AbstractContextManager[None]:
        """Holds a signal back until the code calls `check`, so that a result is never half recorded."""
        return self._deferring(True)

    @contextmanager
    def immediate(self) -> Iterator[None]:
        """Lets a signal raise KeyboardInterrupt at once, in code that may wait long and can clean up."""
        with self._deferring(False):
            self.check()
            yield

    @contextmanager
    def _deferring(self, deferred: bool) -> Iterator[None]:
        outer, self._deferred = self._deferred, deferred
        try:
            yield
        finally:
            self._deferred = outer

    def check(self) -> None:
        if self.signal is not None:
            raise KeyboardInterrupt
