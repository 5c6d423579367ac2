"""Remembers the tests that skip for want of room even alone, so that their files need not run twice."""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from msgspec.structs import replace

from gpulane.gpus.sampling import GpuSampler
from gpulane.model.usage import Footprint

TRUSTED_RUNS = 20  # another program may have held the memory, so a run alone then looks again
MOST_KEPT = 500  # for one file


class SkipsAlone:
    def __init__(self, root: Path, known: Mapping[str, Footprint], sampler: GpuSampler) -> None:
        self._sampler, self._memory = sampler, psutil.virtual_memory().total >> 30
        self._earlier = {file: one for file, one in known.items() if one.skips_trusted}
        self._seen: dict[str, set[int]] = defaultdict(set)
        self._source = cache(lambda file: _checksum(root / file))

    def add(self, test: str) -> None:
        self._seen[test.partition("::")[0]].add(self._key(test))

    def __contains__(self, test: str) -> bool:
        earlier = self._earlier.get(test.partition("::")[0])
        return earlier is not None and self._key(test) in earlier.skips_alone

    def applied(self, file: str, footprint: Footprint) -> Footprint:
        """Adds what is now known of a file's skips to its footprint."""
        if len(seen := self._seen[file]) > MOST_KEPT:  # one run alone is cheaper than two runs
            return replace(footprint, runs_alone=max(footprint.runs_alone, TRUSTED_RUNS))
        if seen:
            return replace(footprint, skips_alone=tuple(sorted(seen)), skips_trusted=TRUSTED_RUNS)
        if earlier := self._earlier.get(file):
            return replace(
                footprint, skips_alone=earlier.skips_alone, skips_trusted=earlier.skips_trusted - 1
            )
        return footprint

    def _key(self, test: str) -> int:
        """Covers the file's text and the machine's size, since a change to either may let the test fit."""
        size = (self._memory, [gpu.memory for gpu in self._sampler.gpus])
        return zlib.crc32(ascii((test, size)).encode(), self._source(test.partition("::")[0]))


def _checksum(path: Path) -> int:
    with suppress(OSError):
        return zlib.crc32(path.read_bytes())
    return 0
