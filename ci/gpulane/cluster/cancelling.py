"""Takes jobs out of Slurm's queue."""

import time
from collections.abc import Collection
from pathlib import Path

from gpulane.clients.slurm import Slurm, SlurmError
from gpulane.cluster.decisions import is_live
from gpulane.cluster.submissions import Submissions
from gpulane.util.console import say
from gpulane.util.errors import InputError

LEAVE_SECONDS = 5.0  # a CI engine kills gpulane soon after it has cancelled it
LEFTOVER_SECONDS = 90.0
ASK_SECONDS = 1.0


def cancel_jobs(
    slurm: Slurm, ids: Collection[str], names: Collection[str], seconds: float = LEAVE_SECONDS
) -> bool:
    """Cancels the jobs with these ids or names, waits a little for them, and says whether all are gone."""
    deadline, told, live = time.monotonic() + seconds, set[str](), set(ids)
    try:
        while True:
            if untold := live - told:
                slurm.cancel(sorted(untold))
                told |= untold
            live = {e.id for e in slurm.queue() if (e.id in ids or e.name in names) and is_live(e)}
            if not live or (live <= told and time.monotonic() > deadline):
                return not live
            if live <= told:
                time.sleep(ASK_SECONDS)
    except SlurmError as error:
        say(f"warning: jobs may be left in Slurm's queue, such as {min([*ids, *names])}: {error}")
        return False


def cancel_leftovers(slurm: Slurm, out: Path, plan: str, jobs: Collection[str]) -> None:
    """Cancels the jobs that a killed gpulane left, and that would write into a new run's results."""
    files = Submissions(out)
    names = [one.name for one in files.unsettled() if one.plan != plan or not set(one.jobs).isdisjoint(jobs)]
    if not names:
        return
    say(f"cancelling what an earlier run in {out} left in Slurm's queue")
    if not cancel_jobs(slurm, (), names, LEFTOVER_SECONDS):
        raise InputError(
            f"{out}: an earlier run's Slurm jobs may still write there; try later, or choose another --out"
        )
    for name in names:
        files.settle(name)
