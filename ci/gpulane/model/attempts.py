"""The records of an attempt at a stage or job. They are only ever appended, one JSON object a line."""

from typing import Literal

from gpulane.model.findings import Finding
from gpulane.model.machine import MachineState
from gpulane.model.measures import CompileEvent, Measurement
from gpulane.model.plan import Item
from gpulane.model.project import Isolation
from gpulane.model.usage import Footprint
from gpulane.util.data import SCHEMA_VERSION, Data

Outcome = Literal["passed", "failed", "error", "skipped"]
Stage = Literal["doctor", "image", "build", "run"]
SpanKind = Literal["setup", "tests", "retry", "teardown"]
SpanStatus = Literal["passed", "failed", "stopped"]
Properties = tuple[tuple[str, str], ...]  # names and values, as JUnit has them
Repeat = Literal["retry", "replay"]  # one test alone, or what its process had run
EndStatus = Literal["finished", "cancelled", "timeout"]

# What the runner saw. "raised" leaves the cause to the text; "exit" is a command's or rank's exit status.
FailureKind = Literal["raised", "collection", "exit", "crash", "timeout", "oom", "not-run"]
WORKER_LOST = "WorkerLost"  # the type of a crash whose signal nobody was left to see
WHILE_COLLECTING = "while collecting"  # ends the message of a file whose process died before any test


class Failure(Data, frozen=True, kw_only=True, omit_defaults=True):
    kind: FailureKind = "raised"
    type: str = ""  # the exception's class, or the signal
    message: str = ""
    details: str = ""  # the traceback or stack
    output: str = ""  # the head and tail of what it printed
    log: str = ""  # the whole log, relative to the results folder
    shared_fixture: bool = False  # it arose in a fixture whose scope is wider than one test
    poisoned: bool = False  # it left the GPU context unusable
    rank: int | None = None  # of pytest under torchrun: the first that failed
    node: str | None = None  # in a job on several
    measured: MachineState | None = None  # None where gpulane was not on the machine

    @property
    def is_kill(self) -> bool:
        """Whether the process was killed. A test can do this to itself, but so can anyone on the machine."""
        return self.kind == "crash" and self.type in ("SIGKILL", "SIGTERM", WORKER_LOST)


class Record(Data, frozen=True, tag_field="record"):
    pass


class Manifest(Record, frozen=True, kw_only=True, tag="manifest"):
    """The first record of an attempt: what ran, where and when."""

    schema_version: int = SCHEMA_VERSION
    id: str
    stage: Stage
    plan: str  # the plan's id
    job: str  # a job's id; for other stages, the name of what was checked or built
    serves: tuple[str, ...] = ()  # for other stages: the jobs that cannot start if this fails
    follows: str | None = None  # the attempt that this one resumes
    anew: tuple[str, ...] = ()  # the files that it runs from their start all the same
    started: float  # Unix time
    gpulane: str
    commit: str | None = None
    node: str
    image: str | None = None  # name@digest
    gpus: tuple[str, ...] = ()
    leased: float | None = None  # when it got them, in Unix time
    allow_all_skipped: bool = False  # the command line may say so where the plan does not


class Environment(Record, frozen=True, kw_only=True, tag="environment"):
    """The Python, packages and driver that the tests ran on, once set-up was done."""

    python: str
    packages: dict[str, str]  # by normalised name
    driver: str | None = None


class Listing(Record, frozen=True, kw_only=True, omit_defaults=True, tag="listing"):
    """How the files that pytest would collect in this job differ from those that the suite's plan holds."""

    unplanned: dict[str, int] = {}  # each file that the plan lacks, and the shard that runs it
    ignored: tuple[str, ...] = ()  # the planned files, of any shard, that pytest would not collect
    # For compiled tests, of which the plan holds none:
    dealt: tuple[Item, ...] = ()  # this shard's pieces
    digest: str = ""  # of the pieces of all shards, which must agree on it


class Collection(Record, frozen=True, kw_only=True, omit_defaults=True, tag="collection"):
    """The tests that one process found in a file. Every process that runs part of a file writes one."""

    file: str
    piece: int
    tests: tuple[str, ...]  # this piece's, with or without a result so far
    total: int  # in the whole file
    digest: str  # of all the file's node ids
    # For each function whose ids do not show its parameters: digests of the values in order, and sorted.
    parameters: dict[str, tuple[str, str]] = {}
    isolation: Isolation
    seed: int | None = None
    empty: bool = False  # the file holds no test, even before -k and -m choose


class Result(Record, frozen=True, kw_only=True, omit_defaults=True, tag="result"):
    """One try at one test. `results/tries.py` says which later pass clears a failure.

    A failure outside any test (on import, at exit) and a skipped module have the file's name as `test`.
    """

    test: str
    outcome: Outcome
    seconds: float = 0.0
    failure: Failure | None = None
    reason: str = ""  # why it was skipped
    classname: str | None = None  # only from another tool's JUnit, where `test` is the bare name
    repro: str | None = None  # on failures; and on a retry that passed, with the tests before the failure
    gpus: tuple[str, ...] = ()  # only on failures
    repeatable: bool = True  # False: it failed at work that only earlier tests leave to it
    process: int = 0  # the attempt's pytest processes count from 1, which shows what ran before this test
    repeat: Repeat | None = None  # None: a first try
    compiles: tuple[CompileEvent, ...] | None = None  # None: they were not recorded
    properties: Properties = ()
    suite_properties: Properties = ()  # those that were recorded for its suite


class Measurements(Record, frozen=True, kw_only=True, tag="measurements"):
    """The metrics that a benchmark wrote in its file."""

    metrics: tuple[Measurement, ...]


class FileGaps(Data, frozen=True, omit_defaults=True):
    size: int  # statements and branches
    lines: tuple[int, ...] = ()
    branches: tuple[tuple[int, int], ...] = ()


class CoverageGaps(Record, frozen=True, kw_only=True, tag="coverage"):
    """The lines and branches that had not run when the job ended, and the percentage that is required."""

    key: str  # the same for jobs that measure the same sources in the same way
    fail_under: float
    precision: int
    files: dict[str, FileGaps]


class Narrowed(Record, frozen=True, tag="narrowed"):
    """Marks that the caller chose tests across suites, as with -k or --lf, so this job may have none."""


class WantedJUnit(Record, frozen=True, kw_only=True, tag="wanted-junit"):
    """The file that pytest's --junitxml names."""

    path: str


class KeptFile(Record, frozen=True, kw_only=True, tag="kept-file"):
    """One of the suite's `artifacts`."""

    file: str  # relative to the results folder


class PieceEnd(Record, frozen=True, kw_only=True, tag="piece-end"):
    """Marks that a piece, or a whole file, has no more tests to run."""

    file: str
    piece: int
    seconds: float  # start-up included, retries not


class ReplayEnd(Record, frozen=True, kw_only=True, tag="replay-end"):
    """Marks that a replay was not cut off. Until then, its passes clear no failure."""

    process: int


class Span(Record, frozen=True, kw_only=True, omit_defaults=True, tag="span"):
    """When and where one process ran. It is written when the process ends."""

    kind: SpanKind
    subject: str  # the file, the retried test, or the step
    started: float  # Unix time
    seconds: float = 0.0
    worker: int  # from 1
    gpus: tuple[str, ...] = ()
    ending: SpanStatus = "passed"
    startup: float = 0.0  # those of its seconds that came before its first test


class FileUse(Record, frozen=True, kw_only=True, tag="file-use"):
    """What a file used of the machine."""

    file: str
    footprint: Footprint


class GpuUse(Record, frozen=True, kw_only=True, tag="gpu-use"):
    """The samples of the GPUs that a job leased, or else could see. None: the driver does not say."""

    gpus: int
    utilisation: float | None  # the mean, from 0 to 1
    peak_memory: int | None  # bytes, on the fullest


class Fault(Record, frozen=True, kw_only=True, omit_defaults=True, tag="fault"):
    """A failure of the job or stage itself. Either it is explained already, or triage reads `failure`."""

    step: str  # "setup", "teardown", "command", "pull"...
    finding: Finding | None = None
    failure: Failure | None = None
    repro: str | None = None
    node: str | None = None  # where that is not the attempt's own


class Note(Record, frozen=True, kw_only=True, tag="note"):
    """A message for the user that is not a failure."""

    text: str


class End(Record, frozen=True, kw_only=True, tag="end"):
    """The last record. An attempt without one is incomplete."""

    status: EndStatus
    ended: float
    records: int  # how many came before, so that a lost line shows


BodyRecord = (
    Environment
    | Listing
    | Collection
    | Result
    | Measurements
    | PieceEnd
    | ReplayEnd
    | Span
    | FileUse
    | GpuUse
    | Fault
    | Note
    | CoverageGaps
    | Narrowed
    | WantedJUnit
    | KeptFile
)
AnyRecord = Manifest | BodyRecord | End


class Attempt(Data, frozen=True, kw_only=True):
    """An attempt as it was read from its file."""

    manifest: Manifest
    records: tuple[BodyRecord, ...]
    end: End | None
    source: str  # the file, for messages only
    damage: str | None = None  # what is wrong with the file, other than a missing end
