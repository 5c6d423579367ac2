"""Decides which jobs of a run may go side by side."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from gpulane.model.plan import Job, Plan


def batches(plan: Plan, jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Groups the jobs, in order. Each group ends before the next begins."""
    for shares, group in groupby(jobs, lambda job: may_share(plan, job)):
        members = list(group)
        yield from [members] if shares else ([job] for job in members)


def may_share(plan: Plan, job: Job) -> bool:
    """Whether all that the job does can be run again alone, and a neighbour cannot use up its time.

    Commands, scripts, benchmarks, set-up and installation get no second run, and may change what others use.
    """
    suite, target = plan.suites[job.suite], plan.targets[job.target]
    runs_commands = suite.setup or suite.teardown or target.build or not suite.traits.lists_tests
    return not (runs_commands or suite.workers or suite.exclusive or suite.job_timeout)
