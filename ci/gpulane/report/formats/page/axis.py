"""A time axis that leaves out long pauses, such as the night before a job was run again."""

import bisect
import math
from collections.abc import Iterable

Interval = tuple[float, float]

SHORTEST_PAUSE = 60.0
PAUSE_WIDTH = 0.03  # of the time that is shown
MOST_TICKS = 8
_TICK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200, 86400)


def union(intervals: Iterable[Interval], bridging: float = 0.0) -> list[Interval]:
    """Merges overlapping intervals, in order. Gaps no longer than `bridging` are closed."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start - merged[-1][1] <= bridging:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def covered(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end in union(intervals))


class Axis:
    """Maps Unix time to a position from 0 to 1."""

    def __init__(self, active: list[Interval]) -> None:
        """Leaves out each pause that lasts longer than all the activity together."""
        self._stretches = union(active, bridging=max(SHORTEST_PAUSE, covered(active)))
        self.start, self.end = self._stretches[0][0], self._stretches[-1][1]
        shown = max(covered(self._stretches), 0.001)
        self._offsets, offset = [], 0.0
        for start, end in self._stretches:
            self._offsets.append(offset)
            offset += end - start + shown * PAUSE_WIDTH
        self._length = shown + shown * PAUSE_WIDTH * (len(self._stretches) - 1)

    def position(self, moment: float) -> float:
        index = max(0, bisect.bisect_right(self._stretches, (moment, math.inf)) - 1)
        start, end = self._stretches[index]
        return min(1.0, (self._offsets[index] + min(max(moment, start), end) - start) / self._length)

    def pauses(self) -> list[Interval]:
        """Lists the pauses that were left out, in Unix time."""
        return [(self._stretches[i - 1][1], self._stretches[i][0]) for i in range(1, len(self._stretches))]

    def ticks(self) -> list[tuple[float, str]]:
        """Lists the ticks' positions, each with the time since the start."""
        least = self._length / MOST_TICKS
        step = next((step for step in _TICK_STEPS if step >= least), math.ceil(least / 86400) * 86400)
        ticks = []
        for start, end in self._stretches:
            first, last = math.ceil((start - self.start) / step), math.floor((end - self.start) / step)
            ticks += [
                (self.position(self.start + n * step), _label(n * step)) for n in range(first, last + 1)
            ]
        room = 0.5 / MOST_TICKS
        spaced = ticks[:1]
        for position, label in ticks[1:]:
            if spaced[-1][0] + room <= position <= 1 - room:
                spaced.append((position, label))
        return spaced


def _label(seconds: int) -> str:
    parts = ((seconds // 3600, "h"), (seconds // 60 % 60, "m"), (seconds % 60, "s"))
    return " ".join(f"{count}{unit}" for count, unit in parts if count) or "0"
