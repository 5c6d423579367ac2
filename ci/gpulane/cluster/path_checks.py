"""Asks a node whether it sees the checkout, while the jobs themselves still wait for their GPUs."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

from gpulane.clients.slurm import SlurmError
from gpulane.cluster import findings
from gpulane.cluster.batch_script import Checkout, unseen_path
from gpulane.cluster.decisions import is_live
from gpulane.cluster.submitting import Submitter
from gpulane.cluster.work import Work
from gpulane.model.cluster import QueueEntry, SlurmOptions
from gpulane.model.findings import Finding

WAIT_SECONDS = 30.0  # a job that starts sooner does the check itself


class PathChecks:
    """Each partition gets one job of a core and a minute, which Slurm can fit in ahead of large ones."""

    def __init__(self, submitter: Submitter, checkout: Checkout) -> None:
        self._submitter, self._checkout = submitter, checkout
        self._tried: set[SlurmOptions] = set()
        self.live: dict[str, SlurmOptions] = {}  # by the job's id

    def start(self, works: Sequence[Work]) -> None:
        for work in works:
            if work.options not in self._tried:
                self._tried.add(work.options)
                small = dataclasses.replace(work, nodes=1, gpus=0, cores=1, seconds=60)
                with contextlib.suppress(SlurmError):  # a site may refuse a job without GPUs
                    self.live[self._submitter.submit_check(small)] = work.options

    def failed(self, entries: Sequence[QueueEntry]) -> Mapping[SlurmOptions, Finding]:
        found = {}
        for entry in entries:
            if entry.id in self.live and not is_live(entry):
                options = self.live.pop(entry.id)
                if path := unseen_path(self._checkout, entry.status):
                    found[options] = findings.not_shared(path, entry)
        return found
