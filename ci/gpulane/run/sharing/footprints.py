"""Remembers on this host what each file of a suite used. That orders and packs files, and shapes no plan."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from gpulane.model.plan import Job
from gpulane.model.project import Suite
from gpulane.model.usage import Footprint
from gpulane.util.cache import FileCache

TIMES_KERNELS = re.compile(
    rb"def test\w*\([^)]*\bbenchmark\b|mark\.(benchmark|perf)|\bdo_bench\w*\(|torch\.utils\.benchmark"
    rb"|enable_timing\s*=\s*True"
)
BENCHMARK_NAME = re.compile(r"(^|[/_])(bench(mark)?s?|perf)[/_.]")
USES_SEVERAL_GPUS = re.compile(rb"""["'](nccl|cuda:[1-9])|\bMultiProc\w+Test|DataParallel\(|\btorchrun\b""")


class FootprintCache:
    def __init__(self, root: Path, job: Job, suite: Suite) -> None:
        self._cache = FileCache(f"footprints/{job.target}/{job.suite}")
        self._key = ascii((root, suite.args)).encode()  # with -k, a file uses less

    def read(self) -> dict[str, Footprint]:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self._cache.get(self._key) or b"{}", type=dict[str, Footprint])
        return {}

    def add(self, footprints: Mapping[str, Footprint]) -> None:
        with suppress(UnicodeEncodeError):  # a file's name is not UTF-8
            self._cache.put(self._key, msgspec.json.encode({**self.read(), **footprints}))


def never_shares(root: Path, file: str, *, sees_several_gpus: bool) -> bool:
    """Whether a file looks like a benchmark, or like one that uses GPUs which nobody hands out."""
    source = b""
    with suppress(OSError):
        source = (root / file).read_bytes()
    is_wide = sees_several_gpus and USES_SEVERAL_GPUS.search(source)
    name = Path(file).name if Path(file).is_absolute() else file
    return bool(BENCHMARK_NAME.search(name) or TIMES_KERNELS.search(source) or is_wide)
