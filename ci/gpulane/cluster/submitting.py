"""Submits one job, and asks the controller nothing that it has already answered."""

import json
import os
from collections.abc import Sequence

import msgspec

from gpulane.clients.slurm import Slurm, SlurmError
from gpulane.cluster.batch_script import Checkout, batch_script, check_script, job_command, withheld
from gpulane.cluster.submissions import ARGUMENTS, Submission
from gpulane.cluster.work import Work, sbatch_options
from gpulane.model.cluster import NodeKind
from gpulane.model.plan import Plan
from gpulane.results.plan_secrets import without_secrets

# The script opens its own log, since Slurm would not say that it could not.
_NO_FILES = ("--output=/dev/null", "--chdir=/")


class Submitter:
    def __init__(self, slurm: Slurm, plan: Plan, checkout: Checkout, args: Sequence[str] | None) -> None:
        self._slurm, self._checkout = slurm, checkout
        dropped = withheld(os.environ, msgspec.json.encode(without_secrets(plan)).decode())
        self._env = {**dict.fromkeys(dropped), ARGUMENTS: json.dumps(args or [])}
        self._kinds: dict[str, list[NodeKind]] = {}
        self._refusals: dict[tuple[str, ...], SlurmError] = {}

    def submit(self, work: Work, submission: Submission) -> str:
        """Returns the job's id. Raises SlurmError."""
        request = tuple(sbatch_options(work, self._node_kinds(work.options.partition), submission.excluded))
        if request in self._refusals:
            raise self._refusals[request]
        own = [f"--job-name={submission.name}", *_NO_FILES]
        script = batch_script(self._checkout, submission.name, job_command(self._checkout, work.jobs[0].id))
        try:
            return self._slurm.submit([*request, *own], script, self._env)
        except SlurmError as error:
            if not error.passing:
                self._refusals[request] = error
            raise

    def submit_check(self, work: Work) -> str:
        """Submits a job that only looks for the shared paths, and returns its id. Raises SlurmError."""
        options = [*sbatch_options(work, ()), "--job-name=gpulane-check", *_NO_FILES]
        return self._slurm.submit(options, check_script(self._checkout), self._env)

    def _node_kinds(self, partition: str) -> list[NodeKind]:
        if partition not in self._kinds:
            try:
                self._kinds[partition] = self._slurm.node_kinds(partition)
            except SlurmError as error:
                if error.passing:
                    raise
                self._kinds[partition] = []  # a site may keep that private
        return self._kinds[partition]
