"""Works out how much more a job may start, from the samples and from what its files are known to use."""

import math
import time
from collections.abc import Mapping

from gpulane.gpus.sampling import Reading, Sample
from gpulane.model.gpus import Gpu
from gpulane.model.plan import Item
from gpulane.model.usage import Footprint
from gpulane.plan.images import image_of
from gpulane.run.context import JobContext
from gpulane.run.resources import Need, Room
from gpulane.run.sharing import limits
from gpulane.run.sharing.processes import RunningProcess, attribute, guess_need, need_of

# Files that mostly wait leave cores free, but they may all wake at once.
WORKERS_PER_CORE, FEWEST_WORKERS, MOST_WORKERS = 2, 8, 64


class RoomMeter:
    def __init__(self, context: JobContext, known: Mapping[str, Footprint]) -> None:
        """`known` holds what files used in earlier runs, and in this one as they end."""
        self._context, self._host, self._known = context, context.host, known
        self._sample: Sample | None = None
        self._baselines: dict[str, int] = {}  # by GPU: what other programs hold
        self.last_end = -math.inf  # of any process; an older sample may still count its memory
        image = image_of(context.plan.images, context.job.target)
        budgets = (limits.slurm_memory(), image.spec.container.memory if image else None)
        self._memory_budget = min(filter(None, budgets), default=math.inf)

    def most_workers(self) -> int:
        """Returns the limit under `workers = "auto"`. Every leased GPU gets a worker in any case."""
        by_cores = min(max(FEWEST_WORKERS, int(self._host.cores * WORKERS_PER_CORE)), MOST_WORKERS)
        return max(self._host.max_workers or by_cores, len(self._context.devices.healthy or ()))

    def read_sample(self) -> None:
        sample = self._context.sampler.latest
        if sample is None or sample is self._sample:
            return
        self._sample = sample
        for gpu, reading in sample.readings.items():
            users = [process for process in self._host.processes if gpu in process.gpus]
            used = reading.used or 0
            self._baselines[gpu] = min(used, self._baselines.get(gpu, used))
            if sample.began > self.last_end:
                same_pids = self._context.executor.image is None
                attribute(reading, self._baselines[gpu], users, same_pids=same_pids)

    def room(self) -> Room:
        now, running, gpus = time.monotonic(), self._host.processes, self._context.sampler.gpus
        settled = (
            Footprint(memory=p.peak_memory, gpu_memory=p.peak_gpu_memory)
            for p in running
            if p.is_settled(now) and not p.known
        )
        size = min((gpu.memory or 0 for gpu in gpus), default=0)
        guess = guess_need([*self._known.values(), *settled], size)
        expected = {process: process.expected(guess, now) for process in running}
        to_come = sum(max(0, need.memory - process.used.memory) for process, need in expected.items())
        in_budget = self._memory_budget - sum(need.memory for need in expected.values())
        free = [self._free_on(gpu, expected) for gpu in gpus]

        def need(item: Item) -> Need:
            return need_of(self._known[item.file]) if item.file in self._known else guess

        return Room(
            has_a_core=self._host.has_a_free_core and self._sample is not None,  # so the GPUs are known
            memory=min(limits.free_memory() - to_come, in_budget),
            gpu_memory=free,
            need=need,
        )

    def _free_on(self, gpu: Gpu, expected: Mapping[RunningProcess, Need]) -> float:
        reading = (self._sample.readings if self._sample else {}).get(gpu.id, Reading())
        promised = [need.gpu_memory for process, need in expected.items() if gpu.id in process.gpus]
        if reading.one_process and promised:
            return -math.inf
        taken = max(self._baselines.get(gpu.id, 0) + sum(promised), reading.used or 0)
        return max(0, gpu.memory - taken) if gpu.memory else math.inf
