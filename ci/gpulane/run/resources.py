"""Shares out a job's workers and GPUs among its processes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpulane.model.plan import Item
from gpulane.util.data import Data


class Need(NamedTuple):
    """The bytes that a process is expected to hold at its peak."""

    memory: float
    gpu_memory: float


class Room(Data, frozen=True, kw_only=True):
    """What the running processes leave of the machine."""

    has_a_core: bool
    memory: float
    gpu_memory: Sequence[float]  # by position; where no GPU is leased, of each that the tests can see
    need: Callable[[Item], Need]


class Resources(Data, frozen=True, kw_only=True):
    """All that a job can use at this moment. GPUs are positions among those that the job has leased."""

    workers: int
    gpus: Sequence[int] | None = None  # the healthy ones; None where gpulane does not hand them out
    room: Room | None = None  # None: only `workers` limits how many run
    beside: bool = False  # other jobs of the run have processes running


class Allocation(Data, frozen=True):
    """The share of the resources that one process holds."""

    gpus: tuple[int, ...]
    exclusive: bool


def allocate(item: Item, held: Sequence[Allocation], resources: Resources) -> Allocation | None:
    """Finds room for a file beside the allocations that are `held`, or returns None.

    On an idle machine any file fits. One-GPU files share a GPU only when there are more workers than GPUs.
    Wider files never share: collectives of two programs on one GPU can deadlock.
    """
    workers, gpus, is_busy = resources.workers, resources.gpus, bool(held or resources.beside)
    if len(held) >= workers or (is_busy and item.exclusive) or any(other.exclusive for other in held):
        return None
    room = resources.room if is_busy else None
    need = room.need(item) if room else Need(0, 0)
    if room and need.memory > room.memory:
        return None
    if gpus is None or not item.gpus:
        seen = room.gpu_memory if room and gpus is None else ()
        fits = not room or (room.has_a_core and all(need.gpu_memory <= free for free in seen))
        return Allocation((), item.exclusive) if fits else None
    if len(gpus) < item.gpus:
        return None
    sharers = math.ceil(workers / len(gpus))
    load = dict.fromkeys(gpus, 0)
    for other in held:
        for gpu in load.keys() & other.gpus:
            load[gpu] += 1 if len(other.gpus) == 1 else sharers
    free = [gpu for gpu in gpus if load[gpu] < (sharers if item.gpus == 1 else 1)]
    if room:  # an idle GPU costs more than a crowded core
        free = [g for g in free if not load[g] or (room.has_a_core and need.gpu_memory <= room.gpu_memory[g])]
    if len(free) < item.gpus:
        return None
    return Allocation(tuple(sorted(free, key=load.__getitem__)[: item.gpus]), item.exclusive)
