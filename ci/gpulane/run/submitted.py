"""What `gpulane run` does inside a Slurm job that another gpulane submitted. That one writes the reports."""

import contextlib
import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from gpulane.cluster.batch_script import job_command
from gpulane.cluster.stage import this_checkout
from gpulane.cluster.submissions import ARGUMENTS, VARIABLE, Ending, Submission, Submissions
from gpulane.model.attempts import Attempt, Fault
from gpulane.model.plan import Job, Plan
from gpulane.model.rules import Rule
from gpulane.plan.images import image_of
from gpulane.results.folder import DiskReserve
from gpulane.run.cancellation import Cancellation
from gpulane.run.first_node import NodeCommand
from gpulane.run.job import JobRun, RunState
from gpulane.run.other_nodes import FaultSender, serve
from gpulane.run.progress import Progress
from gpulane.run.resuming import remaining_whole
from gpulane.run.selection import RunSelection, with_settings
from gpulane.run.sharing.host import Host
from gpulane.run.suites.runners import SuiteRunner
from gpulane.util.errors import InputError
from gpulane.util.secrets import learn_secret_options

# With one of these the job can go no further on its node, and another node may well be sound.
NODE_FAULTS = ("gpu-hardware", "gpu-unavailable", "agent-lost", "container-runtime", "disk-full")


def take_submission(
    out: Path, config: Path | None, selection: RunSelection, cancellation: Cancellation
) -> Submission:
    """Returns this job's submission, and gives the selection its settings."""
    name = os.environ.pop(VARIABLE)  # the tests may run a gpulane of their own
    submission = Submissions(out).read(name)
    if submission is None or submission.plan != selection.plan.id:
        raise InputError(f"{out} now belongs to another run than the one that submitted {name}")
    cancellation.listen_for_time_limit()
    own = {VARIABLE: name, ARGUMENTS: os.environ.pop(ARGUMENTS)}
    args = tuple(json.loads(own[ARGUMENTS]))
    learn_secret_options(args)
    selection.settings = replace(submission.settings, args=args or None)
    selection.notes = list(submission.notes)
    argv = job_command(this_checkout(selection.root, out, config), submission.jobs[0])
    selection.node_command = NodeCommand(argv, own, selection.root.absolute())
    return submission


def ending_of(attempts: Sequence[Attempt]) -> Ending:
    """Says whether the job stopped for a fault of its node, and nothing else."""
    faults = [record for last in attempts[-1:] for record in last.records if isinstance(record, Fault)]
    blocking = [fault for fault in faults if fault.finding is None or fault.finding.blocking]
    findings = [fault.finding for fault in blocking if fault.finding and fault.finding.cause in NODE_FAULTS]
    if not findings or len(findings) < len(blocking):
        return Ending()
    return Ending(fault=findings[0], node=blocking[0].node or attempts[-1].manifest.node)


def serve_first_node(
    selection: RunSelection, out: Path, logs: Path, rules: Sequence[Rule], cancellation: Cancellation
) -> None:
    """Sets this node up as the job would, and runs its share of the ranks."""
    plan = with_settings(selection.plan, selection.settings)
    job = next(job for job in plan.jobs if job.id == selection.jobs[0].id)
    suite = replace(plan.suites[job.suite], nodes=UNSET, job_timeout=None, artifacts=UNSET)
    with contextlib.closing(DiskReserve(out)) as reserve:
        state = RunState(
            plan=replace(plan, suites={**plan.suites, suite.name: suite}),
            root=selection.root,
            out=out,
            rules=rules,
            progress=Progress(),
            cancellation=cancellation,
            reserve=reserve,
            notes=(),
            runners={suite.kind: SuiteRunner(remaining=remaining_whole, run=serve)},
            host=Host(),
            new_recorder=lambda out, _: FaultSender(out, logs),
        )
        JobRun(state, job, []).run()


def prepare_on_node(
    selection: RunSelection, submission: Submission, out: Path, cancellation: Cancellation
) -> Ending:
    """Runs the build, and converts the images, that the submission's jobs need."""
    from gpulane.builds.stage import ensure_builds

    plan, root = selection.plan, selection.root.absolute()
    jobs = [job for job in plan.jobs if job.id in submission.jobs]
    with contextlib.suppress(KeyboardInterrupt), cancellation.immediate():
        blocked = ensure_builds(plan, jobs, root=root, out=out) or not _convert(plan, jobs, root, out)
        return Ending(blocked=bool(blocked))
    return Ending(blocked=True)


def _convert(plan: Plan, jobs: Sequence[Job], root: Path, out: Path) -> bool:
    from gpulane.executors.opening import job_request, prefetch
    from gpulane.images.attempt import attempt, manifest_for
    from gpulane.model.images import ResolvedImage
    from gpulane.results.handoffs import read_handoff

    def convert(job: Job, _: object) -> None:
        prefetch(job_request(plan, job, root, out))

    users = {image.name: job for job in jobs if (image := image_of(plan.images, job.target))}
    return all(
        attempt(manifest_for("image", name, plan, jobs), out, partial(convert, job))
        for name, job in users.items()
        if read_handoff(out, ResolvedImage, name, plan.id)
    )
