"""Tells a test that died of SIGTERM from the first victim of an abort.

Jenkins ends a process tree from the leaves up, and waits for each process, so gpulane hears of an abort
last. A failure that looks like SIGTERM's work is therefore held back for a moment before it counts.
"""

import re
import signal
import time
from collections.abc import Callable

from gpulane.run.protocol import Ended, Event, Finished

HOLD_SECONDS = 3.0  # since the last process died
_STATUSES = (-signal.SIGTERM, 128 + signal.SIGTERM)
_WORDS = re.compile(
    r"SIGTERM|\bTerminated\b|signal:? 15\b|(?:status|code|assert)\W{1,3}(?:143|-15)\b|returncode=-15"
)
_TAIL = 2000

Listener = Callable[[Event], None]


def looks_terminated(event: Event) -> bool:
    if isinstance(event, Finished):
        return event.failure is not None and _WORDS.search(event.failure.message) is not None
    if not isinstance(event, Ended) or event.limit or event.status == 0 or event.pytest_status is not None:
        return False
    if event.status in _STATUSES:
        return True
    if event.ranks:  # torchrun itself sends SIGTERM to the ranks that outlive a failed one
        return any(
            not rank.stopped and (rank.status in _STATUSES or _WORDS.search(rank.output[-_TAIL:]))
            for rank in event.ranks
        )
    return _WORDS.search(event.output[-_TAIL:]) is not None


class HeldEvents:
    """Passes events on to their listeners, but holds one that looks terminated and those that follow it."""

    def __init__(self) -> None:
        self._held: list[tuple[Listener, Event]] = []
        self._until = 0.0

    def pass_on(self, listener: Listener, event: Event) -> None:
        if not self._held and looks_terminated(event):
            self._held.append((listener, event))
            self.extend()
        elif looks_terminated(event) or any(listener is held for held, _ in self._held):
            self._held.append((listener, event))
        else:
            listener(event)

    def extend(self) -> None:
        """Waits longer, since another process has died. What is still held when the run stops is dropped."""
        self._until = time.monotonic() + HOLD_SECONDS

    def release(self) -> None:
        while self._held and time.monotonic() >= self._until:
            listener, event = self._held.pop(0)
            listener(event)
