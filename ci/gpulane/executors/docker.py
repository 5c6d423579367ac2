"""The executor that runs commands in a container of Docker or Podman."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from gpulane.clients.docker.container import Container, running
from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.docker.ownership import reap
from gpulane.clients.docker.settings import ContainerRequest
from gpulane.clients.docker.terminal import interact
from gpulane.executors.base import WORKER_MOUNT, Channel, Executor, ExecutorRequest
from gpulane.executors.docker_setup import (
    check_python,
    check_shell,
    keeping_ownership,
    passed_variables,
    prepare_user,
)
from gpulane.images.refusals import as_findings, service_finding
from gpulane.images.stage import obtain
from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.images import Mount
from gpulane.model.root_causes import make_finding
from gpulane.util.console import say
from gpulane.util.processes import KILLED, Completed, OnOutput, Variables
from gpulane.util.retry import ServiceError


class DockerExecutor:
    renumbers_gpus = True

    def __init__(
        self, container: Container, request: ExecutorRequest, python: str, env: Mapping[str, str]
    ) -> None:
        self._container, self._request = container, request
        self._memory_kills_explained = 0
        self.python = self.interpreter = python
        self.image = request.image.reference if request.image else None
        self.env = env

    def path_of(self, mount: Mount) -> str:
        return mount.target

    def run(
        self, argv: Sequence[str], env: Variables, *, timeout: float | None, on_output: OnOutput | None = None
    ) -> Completed:
        if unset := [name for name, value in env.items() if value is None]:
            argv = ["/bin/sh", "-c", f'unset {shlex.join(unset)}; exec "$@"', "sh", *argv]
        given = {name: value for name, value in {**self.env, **env}.items() if value is not None}
        with self._explaining_loss():
            return self._container.run(argv, given, timeout=timeout, on_output=on_output)

    def start_worker(self, env: Mapping[str, str]) -> Channel:
        secrets = ",".join(variables.get("GPULANE_SECRETS", "") for variables in (self.env, env))
        argv = [self.interpreter, f"{WORKER_MOUNT.target}/launch.py"]
        with self._explaining_loss():
            return self._container.execute(argv, {**self.env, **env, "GPULANE_SECRETS": secrets})

    def interact(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        with as_findings():
            return interact(self._container, argv, {**self.env, **env})

    def explain_kill(self, status: int = KILLED) -> Finding | None:
        """Asks the container whatever the status, since its memory kills can only be this executor's."""
        try:
            state = self._container.state()
        except ServiceError as error:
            return service_finding(error)
        evidence = [Evidence("gpulane", 0, f"container {self._container.name}: {state}")]
        if state.stopped_from_outside:
            summary = "The container was stopped from outside while it was in use"
            return make_finding("infra", "container-runtime", summary, evidence=evidence)
        # Each kill explains one death, unless it took the whole container.
        if state.oom_kills > (self._memory_kills_explained if state.running else 0):
            self._memory_kills_explained += 1
            limit = self._container.host_config.get("Memory")
            limited = f" (its limit is {limit >> 20} MiB)" if limit else ""
            summary = f"The kernel killed a process in the container for lack of memory{limited}"
            return make_finding(self._request.oom_verdict, "oom", summary, evidence=evidence)
        if not state.running:
            # A test can do this, by signalling every process.
            summary = "The container ended, and nothing says why"
            return make_finding("unknown", None, summary, evidence=evidence)
        return None

    def repro(self, command: str) -> str:
        options = [*self._request.shell_options, "--image", self.image or ""]
        return shlex.join(["gpulane", "shell", *options, "--command", command])

    @contextmanager
    def _explaining_loss(self) -> Iterator[None]:
        try:
            yield
        except ServiceError as error:
            raise FindingError(self.explain_kill() or service_finding(error)) from None


@contextmanager
def open_executor(request: ExecutorRequest) -> Iterator[Executor]:
    assert request.image
    image, python = request.image.image, request.python or "python3"
    with ExitStack() as stack:
        with as_findings():
            engine = DockerEngine()
            for name in reap(engine):
                say(f"removed the container {name}, which a killed run left behind")
            local = obtain(request.image, request.root, engine)
            wanted = ContainerRequest(
                image=local.id,
                purpose=request.purpose,
                options=image.spec.container,
                root=request.root,
                mounts=request.mounts,
                gpus=request.gpus,
            )
            container = stack.enter_context(running(engine, wanted))
            check_shell(container, image)
            env = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore"}
            if "/" in python:
                # So that `python` and `pip` in a command are the tests' own.
                env["PATH"] = f"{(request.root / python).parent}:{local.env.get('PATH', os.defpath)}"
            if not container.user.startswith("0:"):
                env |= prepare_user(container, python if request.installs else "")
            if os.getuid() != 0:
                shared = [mount.target for mount in request.mounts if not mount.read_only]
                stack.enter_context(keeping_ownership(container, [str(request.root), *shared]))
            env |= passed_variables(image, request.secrets)
            if request.needs_python:
                check_python(container, image, python, env)
        yield DockerExecutor(container, request, python, env)


def prefetch(request: ExecutorRequest) -> None:
    assert request.image
    with as_findings():
        obtain(request.image, request.root, DockerEngine())
