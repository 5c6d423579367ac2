"""Finds the image that a job would run in, as the image stage would."""

from gpulane.clients.docker.engine import DockerEngine
from gpulane.doctor.scope import Scope
from gpulane.gpus.discovery import check_timeout
from gpulane.images.docker_build import define_image
from gpulane.images.on_cluster import is_for_cluster, runtime_for
from gpulane.images.refusals import as_findings
from gpulane.model.images import Image, PinnedImage, ResolvedImage
from gpulane.model.project import Target
from gpulane.model.references import Reference, parse_reference
from gpulane.results.handoffs import read_handoff


def recorded(scope: Scope, image: Image) -> ResolvedImage | None:
    return read_handoff(scope.out, ResolvedImage, image.name, scope.plan.id) if scope.out else None


def reference_of(scope: Scope, image: Image, engine: DockerEngine) -> Reference:
    """The image that this run has resolved, or else the one that it would look for."""
    if record := recorded(scope, image):
        return parse_reference(record.reference)
    if image.spec.ref:
        return parse_reference(image.spec.ref)
    return define_image(image, engine, scope.root, scope.out or scope.root / "gpulane-results").reference


def present_image(scope: Scope, image: Image, target: Target, resolved: str | None) -> PinnedImage | None:
    """The image, if this machine has it. Never pulls or builds, which would take minutes."""
    if runtime := runtime_for(target):
        return PinnedImage(image, resolved, may_pull=True, runtime=runtime) if resolved else None
    if is_for_cluster(scope.plan, [target.name]):
        return None
    with as_findings():
        engine = DockerEngine(timeout=check_timeout())
        reference = resolved or str(reference_of(scope, image, engine))
        return PinnedImage(image, reference, may_pull=False) if engine.find_image(reference) else None
