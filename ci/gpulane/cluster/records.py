"""Reads the attempts of one job, and records what only the submitting gpulane knows of it."""

import contextlib
import glob
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.cluster.work import Work
from gpulane.engines.detect import new_manifest
from gpulane.model.attempts import Attempt, Fault, Note
from gpulane.model.findings import Finding
from gpulane.model.plan import Plan
from gpulane.results.attempts import SUFFIX, AttemptWriter, read_attempt
from gpulane.results.rounds import in_order
from gpulane.util.errors import InputError


def attempts_at(out: Path, plan: str, job: str) -> list[Attempt]:
    """Returns a job's attempts, oldest first, without reading those of the jobs beside it."""
    attempts = []
    for path in (out / "attempts").glob(f"{glob.escape(job)}-*{SUFFIX}"):
        with contextlib.suppress(InputError):  # the report says so
            attempts.append(read_attempt(path))
    own = (plan, "run", job)
    return in_order(a for a in attempts if (a.manifest.plan, a.manifest.stage, a.manifest.job) == own)


def record_stop(
    out: Path, plan: Plan, work: Work, finding: Finding | None, notes: Sequence[str] = ()
) -> None:
    """Adds an attempt to each of the work's jobs that says why it stopped. No finding: it was cancelled."""
    for job in work.jobs:
        manifest, faults = new_manifest("run", plan.id, job.id, plan.commit), []
        for last in attempts_at(out, plan.id, job.id)[-1:]:
            manifest = replace(manifest, follows=last.manifest.id)
            # The report takes faults from the last attempt, and a stop must not hide one that was seen.
            if not (last.end and last.end.status == "finished"):
                faults = [record for record in last.records if isinstance(record, Fault)]
        writer = AttemptWriter(out, manifest)
        for record in (*(Note(text=note) for note in notes), *faults):
            writer.append(record)
        if finding:
            writer.append(Fault(step="slurm", finding=finding))
        writer.end("finished" if finding else "cancelled")
