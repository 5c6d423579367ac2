"""What Apptainer and Pyxis have in common: each command is a process of this host that enters the image."""

import contextlib
import dataclasses
import os
import shlex
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from gpulane.executors.base import WORKER_MOUNT, Channel, Executor, ExecutorRequest
from gpulane.executors.converted import converted, missing_program
from gpulane.executors.docker_setup import passed_variables
from gpulane.executors.host import HostExecutor
from gpulane.images.refusals import as_findings
from gpulane.model.cluster import ContainerRuntime
from gpulane.model.findings import Finding
from gpulane.model.images import Mount
from gpulane.util.processes import KILLED, Completed, OnOutput, Variables
from gpulane.util.retry import ServiceError

_OF_THE_JOB = ("SLURM_JOB_ID", "SLURMD_NODENAME")
START_SECONDS = 1800.0  # enroot unpacks the whole image


class DaemonlessExecutor(ABC):
    """The container has the host's network and devices, and so the host's numbers for the GPUs."""

    runtime: ClassVar[ContainerRuntime]
    renumbers_gpus = False

    def __init__(self, request: ExecutorRequest, file: Path, scratch: Path) -> None:
        assert request.image
        self._request, self._image, self._file, self._scratch = request, request.image.image, file, scratch
        self._host = HostExecutor(dataclasses.replace(request, image=None, python=None, needs_python=False))
        self._home = scratch / "home"
        self._home.mkdir()
        self.python = self.interpreter = request.python or "python3"
        self.image: str | None = request.image.reference
        self.env: Mapping[str, str] = {
            "PIP_BREAK_SYSTEM_PACKAGES": "1",
            "PIP_ROOT_USER_ACTION": "ignore",
            **{name: os.environ[name] for name in _OF_THE_JOB if name in os.environ},
            **passed_variables(self._image),
        }

    @classmethod
    def prefetch(cls, request: ExecutorRequest) -> Path:
        assert request.image
        with as_findings():
            return converted(request.image, cls.runtime, request.root)

    @classmethod
    @contextlib.contextmanager
    def opened(cls, request: ExecutorRequest) -> Iterator[Executor]:
        with (
            tempfile.TemporaryDirectory(prefix="gpulane-", ignore_cleanup_errors=True) as scratch,
            contextlib.closing(cls(request, cls.prefetch(request), Path(scratch))) as executor,
        ):
            with as_findings():
                executor.start()
            yield executor

    @abstractmethod
    def entering(self, env: Mapping[str, str]) -> tuple[list[str], Variables]:
        """The command that enters the container, and the variables by which it takes `env` along."""

    @abstractmethod
    def repro(self, command: str) -> str: ...

    @property
    def mounts(self) -> list[Mount]:
        root = self._request.root
        own = (*self._image.spec.container.mounts, Mount(source=str(root), target=str(root)))
        return [
            Mount(
                source=os.path.normpath(root / os.path.expanduser(mount.source)),
                target=mount.target,
                read_only=mount.read_only,
            )
            for mount in {mount.target: mount for mount in (*own, *self._request.mounts)}.values()
        ]

    @property
    def has_nvidia(self) -> bool:
        return any(gpu.vendor == "nvidia" for gpu in self._request.gpus)

    def path_of(self, mount: Mount) -> str:
        return mount.target

    def run(
        self, argv: Sequence[str], env: Variables, *, timeout: float | None, on_output: OnOutput | None = None
    ) -> Completed:
        return self._host.run(*self._inside(argv, env), timeout=timeout, on_output=on_output)

    def start_worker(self, env: Mapping[str, str]) -> Channel:
        secrets = ",".join(variables.get("GPULANE_SECRETS", "") for variables in (self.env, env))
        argv = [self.interpreter, f"{WORKER_MOUNT.target}/launch.py"]
        return self._host.start(*self._inside(argv, {**env, "GPULANE_SECRETS": secrets}))

    def explain_kill(self, status: int = KILLED) -> Finding | None:
        return self._host.explain_kill(status)

    def start(self) -> None:
        """Checks that the container starts, and has Python. Raises ServiceError."""
        argv = ["/bin/sh", "-c", 'command -v "$1" || echo absent', "sh", self.python]
        done = self.on_host(*self._inside(argv, {}))
        if self._request.needs_python and done.text.split()[-1:] == ["absent"]:
            action = "Install Python 3.10 or newer in the image, or correct the target's `python`."
            raise ServiceError(None, f"the image {self._image.name} has no {self.python}", action=action)

    def on_host(self, argv: Sequence[str], env: Variables) -> Completed:
        """Runs a command of the runtime's own. Raises ServiceError if it fails."""
        try:
            done = self._host.run(argv, env, timeout=START_SECONDS)
        except OSError as error:
            raise missing_program(argv[0], error) from None
        if done.status != 0:
            # The image, or a mount that the project names, may be why.
            cause = None if "no such file or directory" in done.output.lower() else "container-runtime"
            summary = f"{argv[0]} could not start the image {self._image.name}"
            raise ServiceError(cause, summary, detail=done.output)
        return done

    def close(self) -> None:
        self._host.close()

    def _inside(self, argv: Sequence[str], env: Variables) -> tuple[list[str], Variables]:
        env = {**self.env, **env}
        steps = [f"export HOME={shlex.quote(env.get('HOME') or str(self._home))}"]
        if unset := [name for name, value in env.items() if value is None]:
            steps.append(f"unset {shlex.join(unset)}")
        if "/" in self.python:  # so that `python` and `pip` in a command are the tests' own
            steps.append(f"PATH={shlex.quote(str((self._request.root / self.python).parent))}:$PATH")
        given = {name: value for name, value in env.items() if value is not None and name != "HOME"}
        enter, carried = self.entering(given)
        return [*enter, "/bin/sh", "-c", "; ".join([*steps, 'exec "$@"']), "sh", *argv], carried
