"""A build on Jenkins or a run on GitHub Actions, as fetched for triage, and the nodes that ran it."""

from collections.abc import Callable, Iterable
from typing import Literal

from gpulane.model.report import Case
from gpulane.util.data import Data

# The engine's own word. "unstable": marked as failed, but allowed to go on. "running" includes waiting.
Ending = Literal["passed", "failed", "unstable", "cancelled", "running", "skipped"]

WENT_WRONG: tuple[Ending, ...] = ("failed", "unstable", "cancelled")


class RemoteJob(Data, frozen=True, kw_only=True):
    """A job of a run, or a stage or parallel branch of a build."""

    name: str
    ending: Ending
    url: str  # where a person reads its log; it becomes the source of the evidence
    # Starts the download, and gives UTF-8 in chunks. Each call starts from the top, so that the caller can
    # retry a download that broke off. It raises ServiceError, and does not retry by itself.
    read_log: Callable[[], Iterable[bytes]]
    message: str = ""  # why it ended, where the engine says so outside the log
    seconds: float = 0.0
    commands: tuple["RemoteJob", ...] = ()  # those that failed, each with its own log, where several did
    # Looks for the same job in the last run that passed. It raises ServiceError.
    last_green: Callable[[], "RemoteJob | None"] | None = None


class RemoteBuild(Data, frozen=True, kw_only=True):
    name: str
    ending: Ending
    url: str
    jobs: tuple[RemoteJob, ...]
    whole: RemoteJob | None = None  # the log of all of it, for a failure that belongs to no job
    cases: tuple[Case, ...] = ()  # from its test reports
    gaps: tuple[str, ...] = ()  # what could not be fetched and may hide a failure; each follows `name`
    commit: str | None = None
    notes: tuple[str, ...] = ()


class Node(Data, frozen=True, kw_only=True):
    name: str
    labels: tuple[str, ...] = ()  # without the one that is its name
    takes_jobs: bool = True
    taken_offline: bool = False  # on purpose, rather than disconnected
