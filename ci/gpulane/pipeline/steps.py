"""What the steps share: the way to GitHub, and recording why jobs did not start."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from gpulane.clients.github.client import Client
from gpulane.engines.detect import detect_engine, new_manifest
from gpulane.model.attempts import Fault
from gpulane.model.findings import EXIT_CODES, Finding
from gpulane.model.plan import Plan
from gpulane.results.attempts import AttemptWriter
from gpulane.util.console import say
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError


class EngineError(InputError):
    exit_code = EXIT_CODES["infra"]


@contextmanager
def github() -> Iterator[Client]:
    repo = detect_engine().context().repo
    if not repo:
        raise InputError("this step works only in GitHub Actions, which sets GITHUB_REPOSITORY")
    try:
        yield Client.from_env(os.environ, repo)
    except ServiceError as error:
        raise EngineError(error.summary) from None


def record_not_started(out: Path, plan: Plan, jobs: Sequence[str], finding: Finding) -> None:
    """Records a finding that keeps `jobs` from starting, for `gpulane report`."""
    if unknown := set(jobs) - {job.id for job in plan.jobs}:
        raise InputError(f"the plan has no job {min(unknown)!r}")
    manifest = new_manifest("doctor", plan.id, f"queue-{jobs[0]}", plan.commit)
    writer = AttemptWriter(out, replace(manifest, serves=tuple(jobs)))
    writer.append(Fault(step="queue", finding=finding))
    writer.end()
    say(finding.summary)
