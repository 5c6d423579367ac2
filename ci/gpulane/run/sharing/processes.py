"""Follows what each running test process uses, and works out the room that is left. It reads no clock."""

import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from gpulane.gpus.sampling import Reading
from gpulane.model.usage import Footprint
from gpulane.run.protocol import Touched, Used
from gpulane.run.resources import Need

MARGIN = 1.15  # over a measured peak
SETTLE_SECONDS = 1.5  # into its tests, when what a process holds begins to say what it needs
CONTEXT_BYTES = 600 << 20  # what a process holds of a GPU besides torch's tensors
FIRST_MEMORY_GUESS = 1 << 30
FIRST_GPU_SHARE, LEAST_GPU_SHARE = 1 / 4, 1 / 32
SMOOTHING = 0.5


@dataclass(eq=False, kw_only=True)
class RunningProcess:
    job: str
    gpus: tuple[str, ...] = ()  # those that it can see
    exclusive: bool = False
    known: Footprint | None = None  # from earlier runs
    testing_since: float | None = None
    cores: float = 1.0  # lately
    sampled_cores: list[float] = field(default_factory=list)
    used: Used = field(default_factory=Used)
    peak_memory: int = 0
    peak_gpu_memory: int = 0
    measured_by_driver: bool = False
    touched: dict[str, bool] = field(default_factory=dict)  # paths and ports, and whether it changed them
    neighbours: list["RunningProcess"] = field(default_factory=list)  # all that ever ran beside it
    poisoned: bool = False

    def saw(self, event: Used | Touched) -> None:
        if isinstance(event, Touched):
            self.touched[event.name] = event.changed or self.touched.get(event.name, False)
            return
        self.used = event
        self.sampled_cores.append(event.cores)
        self.cores += SMOOTHING * (event.cores - self.cores)
        self.peak_memory = max(self.peak_memory, event.memory, event.peak_memory)
        if event.torch_memory is not None:
            self.peak_gpu_memory = max(self.peak_gpu_memory, event.torch_memory + CONTEXT_BYTES)

    def shares_a_gpu_with(self, other: "RunningProcess") -> bool:
        return not (self.gpus and other.gpus) or not set(self.gpus).isdisjoint(other.gpus)

    def is_settled(self, now: float) -> bool:
        return self.testing_since is not None and now - self.testing_since >= SETTLE_SECONDS

    def footprint(self, seconds: float, cpu_seconds: float) -> Footprint:
        # On a busy host it gets less CPU time than it would use, which the samples allow for.
        cores = round(max(cpu_seconds / seconds, statistics.fmean(self.sampled_cores or [1.0])), 2)
        return Footprint(
            seconds=round(seconds, 3), cores=cores, memory=self.peak_memory, gpu_memory=self.peak_gpu_memory
        )

    def expected(self, guess: Need, now: float) -> Need:
        """Returns the most that it is likely to hold before it ends."""
        if self.known:
            guess = need_of(self.known)
        elif self.is_settled(now):
            guess = Need(guess.memory / 2, guess.gpu_memory / 2)
        memory, gpu_memory = self.peak_memory * MARGIN, self.peak_gpu_memory * MARGIN
        return Need(max(guess.memory, memory), max(guess.gpu_memory, gpu_memory))


def need_of(footprint: Footprint) -> Need:
    return Need(footprint.memory * MARGIN, footprint.gpu_memory * MARGIN)


def guess_need(seen: Sequence[Footprint], gpu_size: int) -> Need:
    """Guesses what an unknown file needs: much at first, and then what three in four others got by with."""
    if not seen:
        return Need(FIRST_MEMORY_GUESS, gpu_size * FIRST_GPU_SHARE)
    memory = _upper_quartile([one.memory for one in seen])
    gpu_memory = _upper_quartile([one.gpu_memory for one in seen])
    # One sample says little, so the guess falls by steps as more come in.
    least = gpu_size * max(LEAST_GPU_SHARE, FIRST_GPU_SHARE / (1 + len(seen)))
    return Need(memory * MARGIN, max(gpu_memory * MARGIN, least))


def _upper_quartile(values: Sequence[int]) -> float:
    return statistics.quantiles(values, method="inclusive")[2] if len(values) > 1 else values[0]


def attribute(reading: Reading, baseline: int, users: Collection[RunningProcess], *, same_pids: bool) -> None:
    """Divides a GPU's memory among the processes on it. `baseline` was in use before any of them.

    The driver's figure for a process tree is best, then torch's own. What neither explains, such as the
    memory of a server that a test started, is divided among the processes that have no figure.
    """
    for user in users if same_pids else ():
        if own := sum(reading.by_pid.get(pid, 0) for pid in user.used.pids):
            user.peak_gpu_memory, user.measured_by_driver = max(user.peak_gpu_memory, own), True
    explained = [user for user in users if user.measured_by_driver or user.used.torch_memory is not None]
    others = [user for user in users if user not in explained] or list(users if len(users) == 1 else ())
    rest = (reading.used or 0) - baseline - sum(u.peak_gpu_memory for u in explained if u not in others)
    for user in others:
        user.peak_gpu_memory = max(user.peak_gpu_memory, rest // len(others))
