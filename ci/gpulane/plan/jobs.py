"""Makes the jobs of one suite on one target."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpulane.model.plan import Item, Job
from gpulane.model.project import Isolation, Suite, Target
from gpulane.model.timings import Shard, TimedRun
from gpulane.plan.cutting import Work
from gpulane.plan.estimates import Estimate, estimate
from gpulane.plan.items import SuiteFiles
from gpulane.plan.sharding import make_shards, shards_within
from gpulane.plan.timing_lookup import look_up, total_of
from gpulane.util.errors import InputError

logger = logging.getLogger(__name__)

STARTUP_SECONDS: dict[Isolation, float] = {"fork": 1.0, "fresh": 5.0, "none": 1.0}


class Jobs(NamedTuple):
    jobs: list[Job]
    warnings: list[str]


class _Machine(NamedTuple):
    """The GPUs and workers of one job."""

    gpus: int
    workers: int

    def width_of(self, item: Item) -> int:
        if item.exclusive:
            return self.workers
        if not self.gpus or item.gpus <= 1:
            return 1
        return min(self.workers, math.ceil(self.workers / (self.gpus // item.gpus)))


def opaque_jobs(target: Target, suite: Suite, runs: Sequence[TimedRun] = ()) -> Jobs:
    """Makes the jobs of a suite whose tests the plan cannot see. Its shards are taken to be equally long."""
    count = (suite.shards or 1) if suite.traits.can_shard else 1
    gpus = (
        max([suite.gpus, *(override.gpus or 0 for override in suite.overrides)]) if _has_gpus(target) else 0
    )
    total = total_of(runs, _names_of(target), suite.env.get("TEST_CONFIG", suite.name))
    jobs = [
        replace(
            _job(target, suite, shard, count), gpus=gpus, seconds=(total or 0.0) / count, timed=bool(total)
        )
        for shard in range(1, count + 1)
    ]
    return Jobs(jobs, _overruns(suite, jobs))


def pytest_jobs(target: Target, suite: Suite, files: SuiteFiles, runs: Sequence[TimedRun]) -> Jobs:
    if not files.files:
        return opaque_jobs(target, suite)
    names = _names_of(target)
    # A whole file's time says little about a few tests picked from it.
    whole = [file.path for file in files.files if not file.select]
    estimates = estimate(files.files, [look_up(whole, run, names, suite.name) for run in runs])
    timed = any(forecast.measured for forecast in estimates.values())

    gpus = (target.gpus or max(item.gpus for item in files.items.values())) if _has_gpus(target) else 0
    machine = _Machine(gpus, suite.workers or max(gpus, 1))
    shards = _shards(suite, _works(suite, files, estimates, machine), machine.workers)
    basis = "timings" if timed else "file sizes"
    logger.debug("%s on %s: %d shards by %s, %r", suite.name, target.name, len(shards), basis, machine)
    jobs = []
    for number, shard in enumerate(shards, 1):
        items = tuple(
            replace(files.items[piece.file], piece=piece.piece, pieces=piece.pieces, seconds=piece.seconds)
            for piece in shard.items
        )
        needed = max(item.gpus for item in items) if gpus else 0
        job = _job(target, suite, number, len(shards))
        jobs.append(replace(job, gpus=needed, seconds=shard.seconds, timed=timed, items=items))
    return Jobs(jobs, _overruns(suite, jobs) if timed else _untimed(suite, bool(runs)))


def _names_of(target: Target) -> list[str]:
    return [target.name, target.variant_of or target.name, *(target.arch.names if target.arch else ())]


def _has_gpus(target: Target) -> bool:
    return target.arch is not None and target.arch.vendor != "cpu"


def _job(target: Target, suite: Suite, shard: int, shards: int) -> Job:
    suffix = f"-{shard}of{shards}" if shards > 1 else ""
    return Job(
        id=f"{target.name}-{suite.name}{suffix}",
        target=target.name,
        suite=suite.name,
        shard=shard,
        shards=shards,
    )


def _works(
    suite: Suite, files: SuiteFiles, estimates: Mapping[str, Estimate], machine: _Machine
) -> list[Work]:
    return [
        Work(
            file=path,
            estimate=estimates[path],
            startup=suite.startup or STARTUP_SECONDS[item.isolation],
            width=machine.width_of(item),
            split=files.may_split[path],
        )
        for path, item in files.items.items()
    ]


def _shards(suite: Suite, works: Sequence[Work], workers: int) -> tuple[Shard, ...]:
    if suite.shard_duration and not suite.shards:
        return shards_within(works, suite.shard_duration, workers)
    shards = make_shards(works, suite.shards or 1, workers)
    if not all(shard.items for shard in shards):
        raise InputError(
            f"suite {suite.name} cannot fill {len(shards)} shards, since none of its files may be split; "
            f"use at most {len(works)}"
        )
    return shards


def _untimed(suite: Suite, timings_given: bool) -> list[str]:
    if timings_given:
        return [f"suite {suite.name}: the timings hold no usable time for its files, so their sizes stand in"]
    if suite.shard_duration and not suite.shards:
        return [f"suite {suite.name}: with no timings, the number of shards is a guess from file sizes"]
    return []


def _overruns(suite: Suite, jobs: Sequence[Job]) -> list[str]:
    slowest = max(jobs, key=lambda job: job.seconds)
    longest = slowest.items[0].file if slowest.items else suite.name
    goal = None if suite.shards else suite.shard_duration
    for key, limit, advice in (
        ("job_timeout", suite.job_timeout, "add shards or raise the limit"),
        ("shard_duration", goal, f"{longest} cannot be cut that finely"),
    ):
        if limit and slowest.seconds > limit:
            late = sum(job.seconds > limit for job in jobs)
            others = f" (as do {late - 1} more of its shards)" if late > 1 else ""
            expected = f"{slowest.id} is expected to take {math.ceil(slowest.seconds)} s"
            return [f"{expected}, and so overruns its {key} of {limit:g} s{others}; {advice}"]
    return []
