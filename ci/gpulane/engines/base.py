"""The interface to a CI engine, and what an engine says about a build."""

import socket
from collections.abc import Mapping
from typing import ClassVar, Literal

from gpulane.model.github import Comment, WorkflowRun
from gpulane.model.history import Origin
from gpulane.model.planning import Change
from gpulane.util.data import Data

Fork = Literal["yes", "no", "unknown"]


class BuildContext(Data, frozen=True, kw_only=True):
    """What the engine says about the running build. The defaults say that nothing is known."""

    change: Change = Change()  # for triggers
    origin: Origin | None = None  # for history; `commit` is where the engine says that `branch` is
    fork: Fork = "no"  # whether the code under test comes from another repository
    repo: str | None = None  # OWNER/NAME
    repo_url: str = ""  # if the engine does not name the API that serves it
    pull: int | None = None
    commit: str = ""  # what was checked out, which may be a merge
    head: str | None = None  # the pull request's commit in that merge
    head_branch: str | None = None
    multibranch: bool = False  # each branch has a pipeline of its own
    pipeline: str = ""  # the workflow or Jenkins job, whose builds are numbered
    number: int = 0
    run_id: int = 0  # on GitHub
    attempt: int = 0
    controller: str = ""  # Jenkins' own address
    name: str = ""  # of this job, for people
    url: str = ""
    log_url: str = ""
    files_url: str = ""  # where the engine serves each file of the archived results folder
    url_prefixes: tuple[str, ...] | None = None  # of the engine's own pages
    completed_run: WorkflowRun | None = None  # the run whose end started this one
    comment: tuple[int, Comment] | None = None  # the comment that started it, after its pull request's number
    error: str = ""  # why that run is not known
    summary_file: str = ""  # takes Markdown, which the engine shows with the step
    workspace: str = "."


class Engine:
    """Reads one CI engine's variables. A subclass overrides what its engine offers."""

    markers: ClassVar[tuple[str, ...]] = ()  # any of these shows that the engine runs this process
    weak_markers: ClassVar[tuple[str, ...]] = ()  # those of them that other engines and users set too
    variables: ClassVar[tuple[str, ...]] = ("CI", "NODE_NAME", "RUNNER_NAME")  # all the others that it reads

    def __init__(self, env: Mapping[str, str]) -> None:
        # A variable that is not declared raises KeyError, so the lists cannot fall behind the code.
        self.env = {name: env.get(name, "") for name in (*Engine.variables, *self.markers, *self.variables)}
        self.is_active = any(self.env[name] for name in self.markers)
        self.is_certain = any(self.env[name] for name in self.markers if name not in self.weak_markers)
        self.in_ci = self.env["CI"].lower() not in ("", "0", "false")
        self.node = self.env["NODE_NAME"] or self.env["RUNNER_NAME"] or socket.gethostname()

    def context(self) -> BuildContext:
        raise NotImplementedError

    def fold(self, title: str | None) -> str | None:
        """Returns the line that opens a folded section of the log or, with no title, closes it."""
        return None

    def _number(self, name: str) -> int:
        return int(self.env[name]) if self.env[name].isascii() and self.env[name].isdigit() else 0


def present(*values: str) -> tuple[str, ...]:
    return tuple(filter(None, values))
