"""Serves targets with `in_image`, whose jobs the CI engine starts inside their image, with no Docker."""

import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpulane.engines.detect import detect_engine
from gpulane.images.on_cluster import is_for_cluster
from gpulane.model.findings import FindingError
from gpulane.model.images import Image, ResolvedImage
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Target
from gpulane.model.references import parse_reference
from gpulane.model.root_causes import make_finding
from gpulane.plan.images import build_of, image_of
from gpulane.plan.matrix import all_in_image
from gpulane.results.attempts import AttemptWriter
from gpulane.results.handoffs import read_handoff
from gpulane.util.retry import ServiceError, retrying

# The pipeline sets it to the reference of the image that it started the job in.
STARTED_IN = "GPULANE_IMAGE"


def started_image(target: Target) -> str | None:
    return (os.environ.get(STARTED_IN) or None) if target.in_image else None


def enter(plan: Plan, jobs: Sequence[Job], out: Path, *, for_builds: bool = False) -> tuple[Plan, set[str]]:
    """Returns the plan without the images that this process is inside, and the jobs that cannot start.

    Outside CI nothing changes, so that a developer's machine runs the same target under Docker.
    """
    engine = detect_engine()
    is_inside = STARTED_IN in os.environ or (not for_builds and (engine.in_ci or engine.is_certain))
    names = {job.target for job in jobs if plan.targets[job.target].in_image}
    if not (is_inside and names):
        return plan, set()
    entered = {name: image for name in names if (image := _image_for(plan, name, for_builds))}
    blocked: set[str] = set()
    for image in sorted(set(entered.values())):
        served = [job for job in jobs if entered.get(job.target) == image]
        if not _is_started_right(plan, image, served, out):
            blocked |= {job.id for job in served}
    inside = replace(
        plan,
        targets={n: replace(t, image=None) if n in entered else t for n, t in plan.targets.items()},
        images={
            name: replace(image, targets=tuple(n for n in image.targets if n not in entered))
            for name, image in plan.images.items()
        },
        builds={
            name: replace(build, image=None) if build.image in map(entered.get, build.targets) else build
            for name, build in plan.builds.items()
        },
    )
    return inside, blocked


def _image_for(plan: Plan, target: str, for_builds: bool) -> str | None:
    if for_builds:
        build = build_of(plan.builds, target)
        return build.image if build else None
    image = image_of(plan.images, target)
    return image.name if image else None


def _is_started_right(plan: Plan, image: str, served: Sequence[Job], out: Path) -> bool:
    """Compares the job's image with the one that the plan pinned, and records a difference."""
    started, record = os.environ.get(STARTED_IN), read_handoff(out, ResolvedImage, image, plan.id)
    if started is None or (started and (record is None or _digest(started) == _digest(record.reference))):
        return True
    # Imported late, since it loads the Docker client.
    from gpulane.images.attempt import attempt, manifest_for

    def refuse(_: AttemptWriter) -> None:
        wanted = record.reference if record else image
        summary = f"The job was started in {started or 'no image of its own'}, not in {wanted}"
        action = (
            "CI owner: start the job in the image that `gpulane image` names. GitHub does not hand that "
            "name on if it holds a secret's value, such as the registry's user name; use `username` then."
        )
        raise FindingError(make_finding("infra", "image-missing", summary, action=action))

    return attempt(manifest_for("image", image, plan, served), out, refuse)


def _digest(reference: str) -> str:
    return reference.rpartition("@")[2]


def _users(plan: Plan, image: Image) -> list[str]:
    builds = (build for build in plan.builds.values() if build.image == image.name)
    return [*image.targets, *(name for build in builds for name in build.targets)]


def needs_engine(plan: Plan, image: Image) -> bool:
    """Tells whether finding the image takes a container engine. Runners or nodes may pull it instead."""
    engine = detect_engine()
    is_pulled_by_runners = (engine.in_ci or engine.is_certain) and all_in_image(plan, _users(plan, image))
    return not (image.spec.ref and (is_pulled_by_runners or is_for_cluster(plan, _users(plan, image))))


def resolve_in_registry(image: Image, plan: str, root: Path) -> ResolvedImage:
    """Asks the registry for the digest of an image that has a `ref`. Raises ServiceError."""
    from gpulane.images.access import registry_of

    reference, registry = parse_reference(image.spec.ref or ""), registry_of(image, root, None)
    assert registry
    digest = retrying(partial(registry.digest, reference.version), renew=registry.credentials.renew)
    if digest is None:
        raise ServiceError("image-missing", f"the image {reference} does not exist")
    pinned = str(replace(reference, digest=digest))
    return ResolvedImage(plan=plan, name=image.name, reference=pinned, in_registry=True, created=time.time())


def check_pullable(plan: Plan, image: Image, record: ResolvedImage) -> None:
    """Refuses an image that runners would have to pull, but that is only on this machine."""
    is_pulled = any(plan.targets[name].in_image for name in _users(plan, image))
    if is_pulled and not record.in_registry and detect_engine().is_certain:
        raise ServiceError(
            "image-missing",
            f"the image {image.name} is not in its registry, so no runner can start a job in it",
            action="CI owner: a fork pushes no image. Run this change from a branch of the repository.",
        )
