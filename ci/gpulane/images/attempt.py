"""Records an attempt at the image or build stage, with a Fault for whatever goes wrong."""

import errno
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from gpulane.engines.detect import new_manifest
from gpulane.images.refusals import service_finding
from gpulane.model.attempts import Failure, Fault, Manifest, Note, Stage
from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.plan import Job, Plan
from gpulane.model.root_causes import make_finding
from gpulane.results.attempts import AttemptWriter
from gpulane.util.console import say
from gpulane.util.errors import InputError
from gpulane.util.escape import one_line
from gpulane.util.retry import ServiceError
from gpulane.util.secrets import mask


class CommandFailedError(Exception):
    """A build command failed. Only triage can say why, from the output."""

    def __init__(self, failure: Failure, repro: str | None = None) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.repro = repro


def note(writer: AttemptWriter, text: str) -> None:
    say(text)
    writer.append(Note(text=one_line(mask(text), 600)))


def manifest_for(stage: Stage, name: str, plan: Plan, serves: Iterable[Job]) -> Manifest:
    return replace(new_manifest(stage, plan.id, name, plan.commit), serves=tuple(job.id for job in serves))


def attempt(manifest: Manifest, out: Path, work: Callable[[AttemptWriter], None]) -> bool:
    """Runs `work` as a recorded attempt, and returns whether it succeeded."""
    writer, stage = AttemptWriter(out, manifest), manifest.stage
    fault = None
    try:
        work(writer)
    except KeyboardInterrupt:
        writer.end("cancelled")
        raise
    except CommandFailedError as error:
        fault = Fault(step=stage, failure=error.failure, repro=error.repro)
    except FindingError as error:
        fault = Fault(step=stage, finding=error.finding)
    except ServiceError as error:
        fault = Fault(step=stage, finding=service_finding(error))
    except OSError as error:
        fault = Fault(step=stage, finding=file_finding(error))
    except InputError as error:
        finding = make_finding("build", "configure", one_line(str(error), 600))
        writer.append(Fault(step=stage, finding=finding))
        writer.end()
        raise
    if fault:
        writer.append(fault)
        say(f"{stage} {manifest.job} failed" + (f": {fault.finding.summary}" if fault.finding else ""))
    writer.end()
    return fault is None


def file_finding(error: OSError) -> Finding:
    evidence = [Evidence("gpulane", 0, str(error))]
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return make_finding("infra", "disk-full", "The disk is full", evidence=evidence)
    # The change under test may be why a file cannot be used.
    return make_finding("unknown", None, f"A file cannot be used: {error}", evidence=evidence)
