"""A job's container, as the place where its workers run."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpulane.clients.docker.container import Completed
from gpulane.clients.docker.engine import DockerEngine
from gpulane.executors.base import Channel
from gpulane.executors.sandbox import Sandbox, SandboxRequest, open_sandbox, recorded_image, secret_names
from gpulane.executors.workers import WORKER_FOLDER
from gpulane.images.access import as_findings, service_finding
from gpulane.images.stage import obtain
from gpulane.model.findings import Finding, FindingError
from gpulane.model.gpus import Gpu
from gpulane.model.images import Mount
from gpulane.model.plan import Job, Plan
from gpulane.plan.images import build_of, image_of
from gpulane.util.retry import ServiceError

WORKER_MOUNT = Mount(source=str(WORKER_FOLDER), target="/opt/gpulane/worker", read_only=True)


class DockerExecutor:
    def __init__(self, sandbox: Sandbox, request: SandboxRequest, job: Job) -> None:
        self.image = request.reference
        self.python = sandbox.python
        self._sandbox, self._request, self._job = sandbox, request, job

    def start_worker(self, env: Mapping[str, str]) -> Channel:
        named = (variables.get("GPULANE_SECRETS", "") for variables in (os.environ, env))
        hidden = {"GPULANE_SECRETS": ",".join([*secret_names(self._request.image), *named])}
        argv = [self.python, f"{WORKER_MOUNT.target}/launch.py"]
        try:
            return self._sandbox.container.execute(argv, {**self._sandbox.env, **env, **hidden})
        except ServiceError as error:
            raise FindingError(self.explain_kill() or service_finding(error)) from None

    def run(self, argv: Sequence[str], env: Mapping[str, str] | None = None, *, timeout: float) -> Completed:
        """A short command, such as a check. Raises FindingError."""
        with as_findings():
            return self._sandbox.container.run(argv, {**self._sandbox.env, **(env or {})}, timeout=timeout)

    def explain_kill(self) -> Finding | None:
        return self._sandbox.explain_kill("test")

    def repro(self, command: str) -> str:
        gpus = ["--gpus", str(len(self._request.gpus))] if self._request.gpus else []
        where = ["--target", self._job.target, "--suite", self._job.suite, *gpus, "--image", self.image]
        return shlex.join(["gpulane", "shell", *where, "--command", command])


def _check_python(sandbox: Sandbox, image: str) -> None:
    """Otherwise every worker would die at once, and look like a crash of the tests."""
    done = sandbox.container.run(
        ["/bin/sh", "-c", 'command -v "$1" || echo absent', "sh", sandbox.python], sandbox.env
    )
    if done.output == "absent\n":
        action = "Install Python 3.10 or newer in the image, or correct the target's `python`."
        raise ServiceError(None, f"the image {image} has no {sandbox.python}", action=action)


def fetch_image(plan: Plan, job: Job, *, root: Path, out: Path) -> None:
    """Before the job's lease, since a pull takes minutes. Raises FindingError."""
    if image := image_of(plan.images, job.target):
        with as_findings():
            record = recorded_image(image, plan.id, out)
            obtain(image, record.reference, may_pull=record.in_registry, root=root, engine=DockerEngine())


@contextmanager
def open_container(
    plan: Plan, job: Job, *, root: Path, out: Path, gpus: Sequence[Gpu]
) -> Iterator[DockerExecutor]:
    """Raises FindingError."""
    root, out = root.absolute(), out.absolute()
    image = image_of(plan.images, job.target)
    assert image, f"target {job.target} has no image"
    build = build_of(plan.builds, job.target)
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with as_findings():
            record = recorded_image(image, plan.id, out)
            request = SandboxRequest(
                image=image,
                reference=record.reference,
                may_pull=record.in_registry,
                purpose=job.id,
                root=root,
                mounts=[WORKER_MOUNT, Mount(source=str(out), target=str(out))],
                gpus=gpus,
                python=plan.targets[job.target].python,
                installs=bool(
                    (build and build.spec.install)
                    or plan.suites[job.suite].setup
                    or plan.suites[job.suite].command
                ),
            )
            sandbox = stack.enter_context(open_sandbox(request))
            _check_python(sandbox, image.name)
        yield DockerExecutor(sandbox, request, job)
