"""Decides what may start next on a job's workers and GPUs."""

import math
import sys
from collections.abc import Sequence

from gpulane.model.plan import Item
from gpulane.util.data import Data


class Seat(Data, frozen=True):
    """What one running file holds. GPUs are positions among those that the job has leased."""

    gpus: tuple[int, ...]
    exclusive: bool


def priority(item: Item) -> tuple[bool, int, float]:
    """The likeliest to fail go first, then the hardest to place, then the longest. Short files fill gaps."""
    width = sys.maxsize if item.exclusive else item.gpus
    return (not item.urgent, -width, -item.seconds)


def find_seat(item: Item, taken: Sequence[Seat], *, workers: int, gpus: Sequence[int] | None) -> Seat | None:
    """`gpus` is None where gpulane does not hand them out.

    One-GPU files share a GPU only when there are more workers than GPUs. Wider files never share:
    collectives of two programs on one GPU can deadlock.
    """
    if len(taken) >= workers or (taken and item.exclusive) or any(seat.exclusive for seat in taken):
        return None
    if gpus is None or not item.gpus:
        return Seat((), item.exclusive)
    if len(gpus) < item.gpus:
        return None
    sharers = math.ceil(workers / len(gpus))
    load = dict.fromkeys(gpus, 0)
    for seat in taken:
        for gpu in load.keys() & seat.gpus:
            load[gpu] += 1 if len(seat.gpus) == 1 else sharers
    free = [gpu for gpu in gpus if load[gpu] < (sharers if item.gpus == 1 else 1)]
    if len(free) < item.gpus:
        return None
    return Seat(tuple(sorted(free, key=load.__getitem__)[: item.gpus]), item.exclusive)
