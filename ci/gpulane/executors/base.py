"""The interface through which jobs, builds and the doctor run their commands.

Every executor sees the project and the results folder at the same absolute paths as this host does.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from gpulane.model.findings import Finding, Verdict
from gpulane.model.gpus import Gpu
from gpulane.model.images import Mount, PinnedImage
from gpulane.util.processes import KILLED, Completed, OnOutput, Variables

WORKER_FOLDER = Path(__file__).parents[1] / "worker"
WORKER_MOUNT = Mount(source=str(WORKER_FOLDER), target="/opt/gpulane/worker", read_only=True)


@dataclass(frozen=True, kw_only=True)
class ExecutorRequest:
    purpose: str  # goes into a container's name
    root: Path  # where commands start
    image: PinnedImage | None = None
    python: str | None = None  # as the target configures it
    needs_python: bool = False  # refuse to open without it
    python_first: bool = False  # put its folder first on PATH, even if PATH has it further down
    mounts: Sequence[Mount] = ()
    gpus: Sequence[Gpu] = ()
    installs: bool = False  # whether its commands may install packages
    withheld: Collection[str] = ()  # variables of gpulane's own that commands must not inherit
    secrets: Collection[str] = ()  # variables of gpulane's own that commands get, and workers mask
    oom_verdict: Verdict = "test"  # whose fault it is to run out of memory
    shell_options: Sequence[str] = ()  # what makes `gpulane shell` open one like it

    @property
    def kind(self) -> str:
        return self.image.runtime or "docker" if self.image else "host"


class Channel(Protocol):
    """The standard input and output of one worker."""

    def fileno(self) -> int:
        """A descriptor that is readable when `receive` will not block."""

    def send(self, data: bytes) -> None:
        """Writes to the worker's input. Raises OSError if the worker is gone."""

    def receive(self) -> bytes | None:
        """Reads some standard output, which may be none at all; None once the worker is gone."""

    def errors(self) -> str:
        """The tail of the worker's own standard error."""

    def close(self) -> None:
        """Ends the worker's input, on which it kills all that it started and exits. Does not wait."""


class Executor(Protocol):
    """Runs commands in the project's root. `run` and `start_worker` raise FindingError if it is lost."""

    python: str  # as repro commands name it
    image: str | None  # the reference of the image that it runs in
    renumbers_gpus: bool  # its commands see only the leased GPUs, numbered from 0
    env: Mapping[str, str]  # the variables that it gives to every command

    @property
    def interpreter(self) -> str:
        """The Python to start. Raises InputError if it is known not to exist."""

    def path_of(self, mount: Mount) -> str:
        """Where commands find one of the request's mounts."""

    def run(
        self, argv: Sequence[str], env: Variables, *, timeout: float | None, on_output: OnOutput | None = None
    ) -> Completed:
        """Runs a command to its end, with `env` over the executor's own variables."""

    def start_worker(self, env: Mapping[str, str]) -> Channel:
        """Starts a worker, with `env` over the executor's own variables."""

    def explain_kill(self, status: int = KILLED) -> Finding | None:
        """Tells whether a process ended with `status` for lack of memory, or with a lost container."""

    def repro(self, command: str) -> str:
        """A shell command that runs `command` as this executor would."""


@runtime_checkable
class Interactive(Protocol):
    """What `gpulane shell` needs besides, from an executor that runs images."""

    def interact(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        """Runs a command on gpulane's own input and output, and returns its exit status."""
