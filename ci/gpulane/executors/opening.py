"""Chooses and opens the executor for a request."""

import importlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, cast

from gpulane.engines.trust import withheld_variables
from gpulane.executors.base import WORKER_MOUNT, Executor, ExecutorRequest, PinnedImage
from gpulane.model.findings import Evidence, FindingError
from gpulane.model.gpus import Gpu
from gpulane.model.images import Image, Mount, ResolvedImage
from gpulane.model.plan import Job, Plan
from gpulane.model.root_causes import make_finding
from gpulane.plan.images import build_of, image_of
from gpulane.results.handoffs import read_handoff

# By `ExecutorRequest.kind`. Each is imported when it is needed, since the Docker client is slow to load.
EXECUTORS = {"host": "gpulane.executors.host", "docker": "gpulane.executors.docker"}


class ExecutorModule(Protocol):
    """What each module in EXECUTORS defines. Both functions raise FindingError."""

    def open_executor(self, request: ExecutorRequest) -> AbstractContextManager[Executor]:
        """Opens the executor. Nothing that it started is left once it is closed."""

    def prefetch(self, request: ExecutorRequest) -> None:
        """Does the slow part of opening, such as a pull, so that no GPU is held meanwhile."""


def open_executor(request: ExecutorRequest) -> AbstractContextManager[Executor]:
    return _module(request).open_executor(request)


def prefetch(request: ExecutorRequest) -> None:
    _module(request).prefetch(request)


def _module(request: ExecutorRequest) -> ExecutorModule:
    return cast(ExecutorModule, importlib.import_module(EXECUTORS[request.kind]))


def job_request(plan: Plan, job: Job, root: Path, out: Path, gpus: Sequence[Gpu] = ()) -> ExecutorRequest:
    """Describes the executor that a job's tests run in. Raises FindingError."""
    image, build = image_of(plan.images, job.target), build_of(plan.builds, job.target)
    suite, out = plan.suites[job.suite], out.absolute()
    count = ["--gpus", str(len(gpus))] if gpus else []
    return ExecutorRequest(
        purpose=job.id,
        root=root.absolute(),
        image=recorded_image(image, plan.id, out) if image else None,
        python=plan.targets[job.target].python,
        needs_python=True,
        mounts=[WORKER_MOUNT, Mount(source=str(out), target=str(out))],
        gpus=gpus,
        installs=bool((build and build.spec.install) or suite.setup or suite.command),
        withheld=withheld_variables(plan.images.values()),
        shell_options=["--target", job.target, "--suite", job.suite, *count],
    )


def recorded_image(image: Image, plan: str, out: Path) -> PinnedImage:
    """The image as the image stage resolved it for this plan. Raises FindingError."""
    if record := read_handoff(out, ResolvedImage, image.name, plan):
        return PinnedImage(image, record.reference, record.in_registry)
    summary = f"the results folder does not say which image {image.name} is"
    action = "CI owner: run `gpulane image` first, and hand its results folder on to this job."
    evidence = [Evidence("gpulane", 0, summary)]
    raise FindingError(make_finding("infra", "image-missing", summary, evidence=evidence, action=action))
