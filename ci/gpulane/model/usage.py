"""What test files and whole runs use of a machine. Memory is in bytes."""

from gpulane.util.data import Data


class Footprint(Data, frozen=True, kw_only=True, omit_defaults=True):
    """What one file used, with all the processes that it started."""

    seconds: float = 0.0
    cores: float = 0.0  # busy, on average
    memory: int = 0  # at its peak
    gpu_memory: int = 0  # at its peak, on one GPU
    runs_alone: int = 0  # it clashed with other files, so this many more runs give it the job to itself
    skips_alone: tuple[int, ...] = ()  # checksums of the tests that skipped for want of room even alone
    skips_trusted: int = 0  # in this many more runs, such a skip beside other files needs no run alone


class Usage(Data, frozen=True, kw_only=True):
    """What a run's jobs took. The four times add up to the length of their attempts."""

    gpu_minutes: float
    gpu_utilisation: float | None  # from 0 to 1; None: it was not sampled
    gpu_peak_memory: int | None  # on the fullest GPU
    startup_seconds: float
    test_seconds: float
    retry_seconds: float
    waiting_seconds: float
