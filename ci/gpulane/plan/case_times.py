"""Gives each test's time to suites whose tests are listed in the job, so that all shards deal them alike."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from gpulane.model.history import PastRun
from gpulane.model.plan import OTHER_TESTS, Job

RUNS = 3
MOST_TESTS = 5000  # the slowest; a plan must stay small, and the mean serves for the rest


def with_test_times(job: Job, runs: Sequence[PastRun]) -> Job:
    """Adds the times of the newest `runs`. The first shard holds them for all."""
    group, samples = (job.target, job.suite), defaultdict(list)
    for run in islice((run for run in runs if group in run.sheets), RUNS):
        for test, row in run.rows(group):
            if row.status != "absent" and "::" in test:
                samples[test].append(row.seconds)
    if not samples:
        return job
    times = sorted(((statistics.median(each), test) for test, each in samples.items()), reverse=True)
    job = replace(job, seconds=math.fsum(seconds for seconds, _ in times) / job.shards, timed=True)
    other = statistics.fmean(seconds for seconds, _ in times[MOST_TESTS:] or times)
    known = {test: round(seconds, 3) for seconds, test in times[:MOST_TESTS]} | {OTHER_TESTS: round(other, 3)}
    return replace(job, test_seconds=known) if job.shard == 1 else job
