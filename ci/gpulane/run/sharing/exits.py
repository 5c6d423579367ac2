"""Decides when a file may start in place of one that is only exiting, where the number of workers is fixed.

The exiting process is still watched, and still holds its memory and its GPUs. It reads no clock.
"""

import math
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from gpulane.model.plan import Item
from gpulane.run.resources import Allocation, Need, Resources, Room

WORTH_SECONDS = 2.0  # the next file needs a spare worker, which takes about as long to load its modules


class ExitOverlap:
    def __init__(self, needs_quiet: Callable[[str], bool]) -> None:
        self._needs_quiet = needs_quiet
        self._seconds: list[float] = []
        self.is_on = False

    def saw_exit(self, seconds: float, queued: int) -> None:
        """Turns the overlap on once exits have taken a while, and those to come would too."""
        self._seconds.append(seconds)
        spent = sum(self._seconds)
        self.is_on |= min(spent, queued * spent / len(self._seconds)) >= WORTH_SECONDS

    def widened(self, resources: Resources, exiting: Collection[Allocation], room: Room) -> Resources:
        """Returns the resources with one more worker for each exit, on that process's own GPUs."""

        def need(item: Item) -> Need:
            return Need(math.inf, math.inf) if self._needs_quiet(item.file) else room.need(item)

        gpus: Sequence[int] | None = resources.gpus
        if gpus:
            gpus = [gpu for gpu in gpus if any(gpu in allocation.gpus for allocation in exiting)]
        workers = resources.workers + min(len(exiting), resources.workers)
        return replace(resources, workers=workers, gpus=gpus, room=replace(room, need=need))
