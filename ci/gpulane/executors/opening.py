"""Chooses and opens the executor for a request."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path

from gpulane.engines.trust import granted_secrets, withheld_variables
from gpulane.executors.base import WORKER_MOUNT, Executor, ExecutorRequest
from gpulane.images.on_cluster import runtime_for
from gpulane.model.findings import Evidence, FindingError
from gpulane.model.gpus import Gpu
from gpulane.model.images import Image, Mount, PinnedImage, ResolvedImage
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Target
from gpulane.model.root_causes import make_finding
from gpulane.plan.images import build_of, image_of
from gpulane.results.handoffs import read_handoff

# By `ExecutorRequest.kind`. Each module defines `open_executor`, and `prefetch` if it runs images.
# It is imported when it is needed, since the Docker client is slow to load.
EXECUTORS = {kind: f"gpulane.executors.{kind}" for kind in ("host", "docker", "apptainer", "pyxis")}


def open_executor(request: ExecutorRequest) -> AbstractContextManager[Executor]:
    """Opens an executor. Nothing that it started is left once it is closed. Raises FindingError."""
    opened: AbstractContextManager[Executor] = import_module(EXECUTORS[request.kind]).open_executor(request)
    return opened


def prefetch(request: ExecutorRequest) -> None:
    """Pulls the request's image, so that no GPU is held meanwhile. Raises FindingError."""
    import_module(EXECUTORS[request.kind]).prefetch(request)


def job_request(plan: Plan, job: Job, root: Path, out: Path, gpus: Sequence[Gpu] = ()) -> ExecutorRequest:
    """Describes the executor that a job's tests run in. Raises FindingError."""
    image, build = image_of(plan.images, job.target), build_of(plan.builds, job.target)
    suite, out = plan.suites[job.suite], out.absolute()
    count = ["--gpus", str(len(gpus))] if gpus else []
    return ExecutorRequest(
        purpose=job.id,
        root=root.absolute(),
        image=recorded_image(image, plan.id, out, plan.targets[job.target]) if image else None,
        python=plan.targets[job.target].python,
        needs_python=True,
        mounts=[WORKER_MOUNT, Mount(source=str(out), target=str(out))],
        gpus=gpus,
        installs=bool((build and build.spec.install) or suite.setup or suite.command),
        withheld=withheld_variables(plan, suite),
        secrets=granted_secrets(suite, plan.images.values()),
        shell_options=["--target", job.target, "--suite", job.suite, *count],
    )


def recorded_image(image: Image, plan: str, out: Path, target: Target) -> PinnedImage:
    """The image as the image stage resolved it for this plan. Raises FindingError."""
    if record := read_handoff(out, ResolvedImage, image.name, plan):
        return PinnedImage(image, record.reference, record.in_registry, runtime_for(target))
    summary = f"the results folder does not say which image {image.name} is"
    action = "CI owner: run `gpulane image` first, and hand its results folder on to this job."
    evidence = [Evidence("gpulane", 0, summary)]
    raise FindingError(make_finding("infra", "image-missing", summary, evidence=evidence, action=action))
