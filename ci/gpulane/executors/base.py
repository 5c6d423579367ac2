"""What the runner needs from the place where a job runs: this host, or a container.

Both see the project and the results folder at the same absolute paths.
"""

from collections.abc import Mapping
from typing import Protocol

from gpulane.model.findings import Finding


class Channel(Protocol):
    """The standard input and output of one worker."""

    def fileno(self) -> int:
        """Readable when `receive` will not block."""

    def send(self, data: bytes) -> None:
        """Raises OSError if the worker is gone."""

    def receive(self) -> bytes | None:
        """Some standard output, which may be none at all; None once the worker is gone."""

    def errors(self) -> str:
        """The tail of the worker's own standard error."""

    def close(self) -> None:
        """Ends the worker's input, on which it kills all that it started and exits. Does not wait."""


class Executor(Protocol):
    def start_worker(self, env: Mapping[str, str]) -> Channel:
        """Starts a worker in the project's root, with `env` over the place's own variables.

        Raises FindingError if the place is lost.
        """

    def explain_kill(self) -> Finding | None:
        """Asked after a process died of SIGKILL or a worker vanished: was it memory, or a lost container?"""

    def repro(self, command: str) -> str:
        """A shell command that runs `command` in a place like this one."""
