"""Finds an image as the image stage would, and runs the doctor's Python in a container like a job's own."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from gpulane.clients.docker.engine import DockerEngine
from gpulane.doctor.probing import Python
from gpulane.doctor.scope import Scope
from gpulane.executors.sandbox import Sandbox, SandboxRequest, open_sandbox
from gpulane.gpus.discovery import check_timeout
from gpulane.images.access import as_findings
from gpulane.images.docker_build import blueprint
from gpulane.model.gpus import Gpu
from gpulane.model.images import Image, ResolvedImage
from gpulane.model.project import Target
from gpulane.model.references import Reference, parse_reference
from gpulane.results.handoffs import read_handoff


def recorded(scope: Scope, image: Image) -> ResolvedImage | None:
    return read_handoff(scope.out, ResolvedImage, image.name, scope.plan.id) if scope.out else None


def reference_of(scope: Scope, image: Image, engine: DockerEngine) -> Reference:
    """The image that this run has settled on, or else the one that it would look for."""
    if record := recorded(scope, image):
        return parse_reference(record.reference)
    if image.spec.ref:
        return parse_reference(image.spec.ref)
    return blueprint(image, engine, scope.root, scope.out or scope.root / "gpulane-results").reference


def open_if_present(
    scope: Scope, target: Target, image: Image, *, resolved: str | None, gpus: Sequence[Gpu], held: ExitStack
) -> Sandbox | None:
    """Never pulls or builds, which would take minutes."""
    with as_findings():
        engine = DockerEngine(timeout=check_timeout())
        reference = resolved or str(reference_of(scope, image, engine))
        if engine.find_image(reference) is None:
            return None
        request = SandboxRequest(
            image=image,
            reference=reference,
            may_pull=False,
            purpose="doctor",
            root=scope.root,
            gpus=gpus,
            python=target.python,
        )
        return held.enter_context(open_sandbox(request))


def sandbox_python(sandbox: Sandbox, env: Mapping[str, str]) -> Python:
    def run(
        args: Sequence[str], variables: Mapping[str, str | None], seconds: float
    ) -> tuple[int | None, str]:
        unset = [word for name, value in variables.items() if value is None for word in ("-u", name)]
        given = {name: value for name, value in variables.items() if value is not None}
        argv = ["env", *unset, sandbox.python, *args]
        with as_findings():
            done = sandbox.container.run(argv, {**sandbox.env, **env, **given}, timeout=seconds)
        return done.status, done.output

    return run
