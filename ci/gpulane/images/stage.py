"""The image stage: finds each image, or builds and pushes it, and records its digest for the run."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from gpulane.clients.docker.engine import DockerEngine, LocalImage
from gpulane.engines.detect import is_untrusted, new_manifest
from gpulane.images import docker_build
from gpulane.images.attempt import CommandFailedError, attempt, manifest_for
from gpulane.images.in_image import check_pullable, needs_engine, resolve_in_registry
from gpulane.images.resolving import Resolver
from gpulane.model.findings import FindingError
from gpulane.model.images import FinishedBuild, Image, PinnedImage, ResolvedImage
from gpulane.model.plan import Job, Plan
from gpulane.model.references import parse_reference
from gpulane.plan.images import build_of, image_of
from gpulane.results.attempts import AttemptWriter
from gpulane.results.handoffs import forget_handoff, read_handoff, write_handoff
from gpulane.triage.failures import explain_failure
from gpulane.util.console import say
from gpulane.util.retry import ServiceError


def ensure_images(
    plan: Plan, jobs: Iterable[Job], *, root: Path, out: Path, recheck: bool = False, for_tests: bool = True
) -> set[str]:
    """Resolves the images that `jobs` need, and returns the ids of the jobs that cannot start.

    An image that `out` records for this plan is reused, unless `recheck` is set. Without `for_tests`, only
    the images that builds run in are needed.
    """
    root, out = root.absolute(), out.absolute()
    needed: dict[str, dict[str, Job]] = defaultdict(dict)
    for job in jobs:
        image, build = image_of(plan.images, job.target), build_of(plan.builds, job.target)
        if image and for_tests:
            needed[image.name][job.id] = job
        if build and build.image and (recheck or not read_handoff(out, FinishedBuild, build.name, plan.id)):
            needed[build.image][job.id] = job
    blocked: set[str] = set()
    for name, served in needed.items():
        if recheck or not _is_resolved(plan, name, out):
            forget_handoff(out, ResolvedImage, name)
            manifest = manifest_for("image", name, plan, served.values())
            if not attempt(manifest, out, partial(_resolve, plan, plan.images[name], root)):
                blocked.update(served)
    return blocked


def obtain(pinned: PinnedImage, root: Path, engine: DockerEngine) -> LocalImage:
    """Pulls the image unless it is here. Raises ServiceError."""
    image, name = pinned.image, pinned.reference
    local = engine.find_image(name)
    if local is None and pinned.may_pull:
        reference = parse_reference(name)
        docker_build.fetch(reference, engine, docker_build.credentials_of(image.spec, reference, root))
        local = engine.find_image(name)
    if local is None:
        raise ServiceError(
            "image-missing",
            f"the image {name} is not on this machine, and was never pushed",
            action=f"CI owner: give image.{image.spec.name} a `repository`, so that machines can share it.",
        )
    return local


def resolve_unrecorded(image: Image, *, root: Path, out: Path) -> ResolvedImage:
    """Resolves an image outside any plan, and pushes nothing. Raises ServiceError or FindingError."""
    with tempfile.TemporaryDirectory(prefix="gpulane-") as scratch:
        writer = AttemptWriter(Path(scratch), new_manifest("image", "", image.name, None))
        try:
            return Resolver(image, root, out, writer, may_push=False).resolve()
        except CommandFailedError as error:
            raise FindingError(explain_failure(error.failure, source=image.name, stage="build")) from None
        finally:
            writer.end()


def _is_resolved(plan: Plan, name: str, out: Path) -> bool:
    record = read_handoff(out, ResolvedImage, name, plan.id)
    try:
        # One that was never pushed has to be built again on each machine.
        return record is not None and (
            record.in_registry or DockerEngine().find_image(record.reference) is not None
        )
    except ServiceError:
        return False  # the attempt will meet it again, and record it


def _resolve(plan: Plan, image: Image, root: Path, writer: AttemptWriter) -> None:
    if needs_engine(plan, image):
        record = Resolver(image, root, writer.out, writer, may_push=not is_untrusted()).resolve()
    else:
        record = resolve_in_registry(image, plan.id, root)
    check_pullable(plan, image, record)
    write_handoff(writer.out, record)
    say(f"image {image.name} is {record.reference}")
