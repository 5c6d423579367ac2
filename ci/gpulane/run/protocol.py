"""The messages between gpulane and a worker. worker/task.py is the other side."""

from typing import Literal

import msgspec

from gpulane.model.attempts import Failure, Outcome, Properties
from gpulane.model.machine import MachineState
from gpulane.model.project import Isolation, SuiteKind
from gpulane.model.pytest_options import CoverageOptions, Given
from gpulane.util.data import Data


class Part(Data, frozen=True, kw_only=True, omit_defaults=True):
    file: str
    piece: int = 1
    pieces: int = 1
    named: bool = True
    select: tuple[str, ...] = ()
    done: tuple[str, ...] = ()
    finished: bool = False
    split: bool = False
    timeout: float
    log: str


class Task(Data, frozen=True, kw_only=True, omit_defaults=True):
    kind: SuiteKind
    log: str
    env: dict[str, str | None] = {}
    timeout: float | None = None
    silence: float | None = None
    job_seconds_left: float | None = None
    limit_file: str = ""
    args: tuple[str, ...] = ()
    file: str = ""
    roots: tuple[str, ...] = ()
    listing: bool = False
    piece: int = 1
    pieces: int = 1
    named: bool = True
    select: tuple[str, ...] = ()
    done: tuple[str, ...] = ()
    repeat: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()
    claims: str = ""
    process: int = 0
    only: str | None = None
    isolation: Isolation = "fork"
    preload: tuple[str, ...] | None = None
    learning: bool = False
    warm_ups: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    unshared: tuple[str, ...] = ()
    warming: bool = False
    gpus: int = 0
    gpus_marker: tuple[str, ...] = ()
    graph_breaks: bool = False
    tell_options: bool = False
    maxfail: int = 0
    last_failed: tuple[str, ...] = ()
    only_last_failed: bool = False
    echo: bool = False
    threads: int = 0
    shares: bool = False
    paths: tuple[str, ...] = ()
    ranks: int = 0
    nodes: int = 1
    node: int = 0
    master: str = ""
    rank: int | None = None
    command: str = ""
    keep_children: bool = False


class _Event(Data, frozen=True, tag_field="event"):
    pass


class Alive(_Event, frozen=True, tag="alive"):
    pass


class Described(_Event, frozen=True, tag="described"):
    python: str
    packages: dict[str, str]


class Preloading(_Event, frozen=True, tag="preloading"):
    pass


class Preloaded(_Event, frozen=True, tag="preloaded"):
    problem: str | None  # why forking from it is unsafe


class WentFresh(_Event, frozen=True, tag="went-fresh"):
    reason: str  # what the file does
    late: bool = False  # its tests have begun, so the job must start it again


class Listed(_Event, frozen=True, tag="listed"):
    """What `pytest PATHS` would collect, and where it found its settings. Paths are spelt as in the plan."""

    files: tuple[str, ...]  # and folders whose conftest fails or skips
    root: str = "."
    config: str | None = None
    conftest_limit: str = "."  # pytest's --confcutdir
    conftests: tuple[str, ...] = ()  # the folders of those that it loads at its start


class Collecting(_Event, frozen=True, tag="collecting"):
    """A shared session began to collect one of its parts, or something else."""

    part: int | None


class Collected(_Event, frozen=True, tag="collected"):
    tests: tuple[str, ...]
    total: int
    digest: str
    parameters: dict[str, tuple[str, str]]
    isolation: Isolation
    seed: int | None
    empty: bool = False
    part: int = 0  # a position in the task's parts
    seconds: float = 0.0  # only in a shared session


class FoundTest(Data, frozen=True):
    """A case of a GoogleTest binary, or a test of ctest's with its properties."""

    test: str
    number: int = 0
    after: tuple[str, ...] = ()  # the tests that it depends on
    fixtures: tuple[str, ...] = ()  # that it sets up, needs or cleans up
    alone: bool = False
    timeout: float | None = None


class Found(_Event, frozen=True, tag="found"):
    found: tuple[FoundTest, ...]


class Started(_Event, frozen=True, tag="started"):
    test: str
    part: int = 0


class SharedTeardown(_Event, frozen=True, tag="shared-teardown"):
    """The running test began, or safely ended, the tear-down of a fixture that only earlier tests used."""

    active: bool


class Finished(_Event, frozen=True, tag="result"):
    test: str
    outcome: Outcome
    seconds: float = 0.0
    failure: Failure | None = None
    reason: str = ""
    shared_fixture: bool = False  # the failure arose in one
    poisoned: bool = False
    rerun: bool = False  # a pytest plugin will try it again
    dynamo_log: tuple[str, ...] | None = None


class Recorded(_Event, frozen=True, tag="recorded"):
    """What the running test adds to its result."""

    of_test: Properties = ()
    of_suite: Properties = ()
    reason: str = ""  # for a pass that was expected to fail


class Options(_Event, frozen=True, kw_only=True, tag="options"):
    given: Given
    root: str  # pytest's rootdir
    cache: str | None = None
    junit: str | None = None
    coverage: CoverageOptions | None = None


class JUnitWanted(_Event, frozen=True, tag="junit-wanted"):
    path: str


class Output(_Event, frozen=True, tag="output"):
    text: str


class Used(_Event, frozen=True, tag="used"):
    """What the process and its descendants use now. Memory is in bytes."""

    cores: float = 1.0
    memory: int = 0
    pids: tuple[int, ...] = ()
    peak_memory: int = 0  # of the process itself
    torch_memory: int | None = None  # its peak on a GPU; None while torch has used none
    exiting: bool = False  # pytest has ended, and no test failed


class Touched(_Event, frozen=True, tag="touched"):
    name: str  # a path, or a port
    changed: bool


class RankExit(Data, frozen=True):
    rank: int
    status: int
    failed_at: float  # when its last traceback began, or else when it ended
    stopped: bool  # by torchrun, because another rank had failed
    hung: bool
    output: str


class Ended(_Event, frozen=True, tag="ended"):
    status: int | None  # minus the signal; None where the worker itself was lost
    limit: Literal["timeout", "silence", "job"] | None = None
    seconds: float = 0.0
    step_seconds: float = 0.0  # since the last test began
    output: str = ""
    stack: str = ""
    pytest_status: int | None = None  # None: pytest did not get to its end
    poisoned: bool = False
    claims_errno: int | None = None  # it left tests undone, as it could not write its claims
    checks_session: bool = False  # a hook may fail the session as a whole
    hook_failed: bool = False  # one did, though failed tests had already set the exit status
    interruption: Failure | None = None  # the KeyboardInterrupt or `pytest.exit` that ended the session
    refusal: str | None = None  # why no test can be run in this way
    remedy: str | None = None  # for a refusal that is not about the interpreter
    imported: tuple[tuple[str, float], ...] | None = None  # modules and seconds, to the end of collection
    imported_later: tuple[tuple[str, float], ...] = ()
    unshared: tuple[str, ...] = ()  # modules that turned out unfit for preloading
    conflict: str | None = None  # a preloaded module that this file would have loaded differently
    ranks: tuple[RankExit, ...] = ()
    rank: int | None = None  # the rank of pytest that ended so
    out_of_memory: bool = False
    cpu_seconds: float = 0.0
    measured: MachineState | None = None


SessionEvent = Recorded | Collecting | Collected | Started | SharedTeardown | Finished | Ended
Event = (
    Alive
    | Described
    | Preloading
    | Preloaded
    | WentFresh
    | Listed
    | Found
    | Output
    | Options
    | JUnitWanted
    | Used
    | Touched
    | SessionEvent
)

decode_event = msgspec.json.Decoder[Event](Event).decode


def encode_task(task: Task) -> bytes:
    return msgspec.json.encode(task) + b"\n"
