"""Shares out a job's workers and GPUs among its processes."""

import math
from collections.abc import Sequence

from gpulane.model.plan import Item
from gpulane.util.data import Data


class Resources(Data, frozen=True, kw_only=True):
    """All that a job can use at this moment. GPUs are positions among those that the job has leased."""

    workers: int
    gpus: Sequence[int] | None = None  # the healthy ones; None where gpulane does not hand them out


class Allocation(Data, frozen=True):
    """The share of the resources that one process holds."""

    gpus: tuple[int, ...]
    exclusive: bool


def allocate(item: Item, held: Sequence[Allocation], resources: Resources) -> Allocation | None:
    """Finds room for a file beside the allocations that are `held`, or returns None.

    One-GPU files share a GPU only when there are more workers than GPUs. Wider files never share:
    collectives of two programs on one GPU can deadlock.
    """
    workers, gpus = resources.workers, resources.gpus
    if len(held) >= workers or (held and item.exclusive) or any(other.exclusive for other in held):
        return None
    if gpus is None or not item.gpus:
        return Allocation((), item.exclusive)
    if len(gpus) < item.gpus:
        return None
    sharers = math.ceil(workers / len(gpus))
    load = dict.fromkeys(gpus, 0)
    for other in held:
        for gpu in load.keys() & other.gpus:
            load[gpu] += 1 if len(other.gpus) == 1 else sharers
    free = [gpu for gpu in gpus if load[gpu] < (sharers if item.gpus == 1 else 1)]
    if len(free) < item.gpus:
        return None
    return Allocation(tuple(sorted(free, key=load.__getitem__)[: item.gpus]), item.exclusive)
