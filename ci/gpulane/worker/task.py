"""The task that gpulane sends to a worker, as one JSON line. run/protocol.py is the other side."""

from dataclasses import dataclass, field
from typing import Any

from .redaction import real_id


@dataclass(frozen=True)
class Task:
    kind: str  # "pytest", "script", "ctest", "gtest" or "command"
    log: str
    env: dict[str, str | None] = field(default_factory=dict)  # None unsets
    timeout: float | None = None  # per test, or for all of a script or command
    silence: float | None = None
    job_seconds_left: float | None = None
    limit_file: str = ""  # once it exists, the job's time is up
    args: list[str] = field(default_factory=list)
    file: str = ""
    roots: list[str] = field(default_factory=list)  # the PATHS of `pytest PATHS`
    listing: bool = False  # only say which files pytest would collect

    piece: int = 1
    pieces: int = 1
    named: bool = True
    select: list[str] = field(default_factory=list)
    done: list[str] = field(default_factory=list)
    repeat: list[str] = field(default_factory=list)  # run exactly these tests, in this order
    expected: list[str] = field(default_factory=list)  # those of them whose failure must not fail the session
    parts: list[dict[str, Any]] = field(default_factory=list)  # the files of a shared session
    claims: str = ""  # the file in which it claims tests, where other processes may run them too
    process: int = 0  # its number in that file
    only: str | None = None  # with `paths`: the last test to run
    isolation: str = "fork"
    preload: list[str] | None = None  # the user's list, in place of the next four
    learning: bool = False  # report what the file imports
    warm_ups: list[str] = field(default_factory=list)  # the parts of torch to preload
    imports: list[str] = field(default_factory=list)  # the installed modules that the file should import
    unshared: list[str] = field(default_factory=list)  # those that each process must import for itself
    warming: bool = False  # only preload
    gpus: int = 0
    gpus_marker: list[str] = field(default_factory=list)
    graph_breaks: bool = False
    tell_options: bool = False  # only say what pytest's options are
    maxfail: int = 0
    last_failed: list[str] = field(default_factory=list)  # pytest's node ids; they run first
    only_last_failed: bool = False
    echo: bool = False  # pass the output on as it comes
    threads: int = 0  # its share of the cores; 0: all
    shares: bool = False  # other processes may run beside it
    paths: list[str] = field(default_factory=list)  # files and node ids, to run in place of `file`

    ranks: int = 0  # 0: not under torchrun
    nodes: int = 1
    node: int = 0  # which of them this is
    master: str = ""  # the first one's host name
    rank: int | None = None  # in the task that a rank's own worker gets

    command: str = ""
    keep_children: bool = False  # a set-up command may start a server for the tests


@dataclass(frozen=True)
class Part:
    """A file, or a piece of one, that a process collects."""

    file: str
    piece: int = 1
    pieces: int = 1
    named: bool = True
    select: list[str] = field(default_factory=list)
    done: list[str] = field(default_factory=list)
    finished: bool = False  # it is only imported, as it was in the session's first process
    split: bool = False  # several processes may take its tests
    timeout: float | None = None
    log: str = ""


def parts_of(task: Task) -> list[Part]:
    parts = [Part(**{**part, "select": list(map(real_id, part.get("select", ())))}) for part in task.parts]
    own = (task.file, task.piece, task.pieces, task.named, task.select, task.done)
    return parts or [Part(*own, split=bool(task.claims), timeout=task.timeout, log=task.log)]
