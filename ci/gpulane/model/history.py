"""What history keeps of a run, and what it says about a later one."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Literal, Protocol

from gpulane.model.timings import Timing
from gpulane.model.usage import Footprint
from gpulane.util.data import SCHEMA_VERSION, Data

NEW = "new"
ON_BASE = "on-base"
SUSPECT_MACHINE = "suspect-machine"

DAY = 86400.0

Group = tuple[str, str]  # target and suite
# "flaky" failed and then passed. "absent" has no result, or one that the machine spoilt.
Status = Literal["passed", "flaky", "failed", "skipped", "absent"]
PASSING: tuple[Status, ...] = ("passed", "flaky")
# Why a failure got its label. Most say what the test did in the baseline.
Reason = Literal[
    "passed",
    "skipped",
    "not-there",
    "fails-alike",
    "fails-otherwise",
    "no-such-fault",
    "unclear",
    "no-baseline",
    "flaky",  # this and the next are only in stored reports
    "flaky-but-touched",
    "flaky-but-persistent",
    "passed-on-retry",
]


class HistoryPolicy(Data, frozen=True, kw_only=True):
    """The `[history]` table."""

    branches: tuple[str, ...] = ("main", "master", "develop", "release/*")
    on_base_blocks: bool = True
    max_lost_tests: int = 10

    def trusts(self, branch: str) -> bool:
        return bool(branch) and any(branch == one or fnmatchcase(branch, one) for one in self.branches)


class Origin(Data, frozen=True, kw_only=True, omit_defaults=True):
    """Which code was tested."""

    commit: str = ""
    branch: str = ""  # empty for a pull request, a tag, or a commit that no branch vouches for
    pull_request: str = ""  # its number
    base: str = ""  # the branch that a pull request is for
    modified: bool = False  # the checkout differed from its commit


class TestFailure(Data, frozen=True, kw_only=True, omit_defaults=True):
    """A test that failed at least once in a run."""

    test: str
    fingerprint: str
    kind: str  # "verdict/cause"
    tries: int = 1  # how many failed
    passed: bool = False  # in the end
    blocking: bool = True
    node: str = ""  # where it first failed
    gpus: tuple[str, ...] = ()


class MachineTime(Data, frozen=True, kw_only=True, omit_defaults=True):
    """One attempt's time on a machine."""

    attempt: str
    node: str
    gpus: tuple[str, ...] = ()
    idle: tuple[str, ...] = ()  # those of them on which no test ran
    seconds: float = 0.0
    stopped_by: str = ""  # "verdict/cause"
    lost: dict[str, float] = {}  # GPU-seconds, by cause


class SuiteSummary(Data, frozen=True, kw_only=True, omit_defaults=True):
    """One suite on one target in one run. Its tests' results are stored apart."""

    target: str
    suite: str
    complete: bool  # every planned test has a result
    green: bool
    tests: int
    # None for a suite of the config. Otherwise a digest of what chose its tests, as far as that is known.
    selection: str | None = None
    environment: str = ""  # a digest
    troubles: tuple[TestFailure, ...] = ()  # not all of them, after a mass failure
    faults: tuple[str, ...] = ()  # fingerprints of the build's and the jobs' own failures
    bookings: tuple[MachineTime, ...] = ()

    @property
    def group(self) -> Group:
        return (self.target, self.suite)


class FindingSummary(Data, frozen=True, kw_only=True, omit_defaults=True):
    """Enough of a finding to name it later."""

    kind: str
    summary: str
    repro: str | None = None


class RunSummary(Data, frozen=True, kw_only=True):
    """The part of a record that is always read."""

    schema_version: int = SCHEMA_VERSION
    id: str  # a digest of the results and their origin
    time: float  # Unix time
    origin: Origin
    attempts: tuple[str, ...] = ()
    sheets: tuple[SuiteSummary, ...]
    gists: dict[str, FindingSummary] = {}  # by fingerprint


class ResultRow(Data, frozen=True, gc=False):
    """One test's result."""

    status: Status
    seconds: float = 0.0
    fingerprints: tuple[str, ...] = ()  # several where one name stands for several tests


ABSENT = ResultRow("absent")


class SuiteDetails(Data, frozen=True, kw_only=True):
    environment: dict[str, str] = {}  # "image", "python", "driver" and each package
    files: dict[str, Timing] = {}
    footprints: dict[str, Footprint] = {}


class Metric(Data, frozen=True, kw_only=True, omit_defaults=True):
    target: str
    suite: str
    name: str
    test: str = ""
    value: float


class RunRecord(Data, frozen=True, kw_only=True):
    """A whole record, as it is written."""

    summary: RunSummary
    rows: dict[Group, dict[str, ResultRow]]
    details: dict[Group, SuiteDetails]
    metrics: tuple[Metric, ...] = ()


class PastRun(Protocol):
    """A record, read a part at a time. A part that turns out to be damaged reads as empty."""

    summary: RunSummary
    sheets: dict[Group, SuiteSummary]

    def row(self, group: Group, test: str) -> ResultRow: ...
    def rows(self, group: Group) -> Iterator[tuple[str, ResultRow]]: ...
    def details(self, group: Group) -> SuiteDetails: ...
    def metrics(self) -> tuple[Metric, ...]: ...
    def is_sound(self) -> bool: ...


class PastResult(Data, frozen=True):
    commit: str
    time: float
    outcome: Status


class TestHistory(Data, frozen=True, kw_only=True):
    target: str
    suite: str
    test: str
    fingerprint: str
    label: str | None = None
    reason: Reason = "unclear"
    baseline: str | None = None  # its commit
    flaky_rate: float | None = None
    first_bad: str | None = None
    last_good: str | None = None
    recent: tuple[PastResult, ...] = ()  # on the base branch, newest first


class Baseline(Data, frozen=True):
    target: str
    suite: str
    commit: str


class Suspect(Data, frozen=True, kw_only=True):
    node: str
    gpu: str | None = None  # None: the node as a whole
    failures: int
    runs: int  # in which they happened
    expected: float  # failures, were they spread evenly


class EnvironmentChange(Data, frozen=True, kw_only=True):
    target: str
    name: str
    before: str | None
    after: str | None
    since: str  # a commit


class LostTests(Data, frozen=True, kw_only=True):
    """Tests that passed on the base branch."""

    target: str
    suite: str
    skipped: tuple[str, ...] = ()
    gone: tuple[str, ...] = ()


class Attribution(Data, frozen=True, kw_only=True):
    base: str | None
    baselines: tuple[Baseline, ...] = ()
    tests: tuple[TestHistory, ...] = ()
    lost_tests: tuple[LostTests, ...] = ()
    versions: tuple[EnvironmentChange, ...] = ()
    suspects: tuple[Suspect, ...] = ()

    @property
    def compared_with(self) -> str | None:
        """The base branch, if history holds a run of it to compare with."""
        return self.base if self.baselines else None


class FlakyTest(Data, frozen=True, kw_only=True):
    target: str
    suite: str
    test: str
    fingerprint: str
    failures: int  # runs in which it failed by chance
    runs: int  # in which it ran
    rate: float
    commit: str  # the latest on which it both passed and failed


class TimedTest(Data, frozen=True, kw_only=True):
    target: str
    suite: str
    test: str
    seconds: float
    before: float | None = None


class LostTime(Data, frozen=True, kw_only=True):
    cause: str
    gpu_hours: float
    runs: int


class Overview(Data, frozen=True, kw_only=True):
    """What `gpulane history` prints."""

    schema_version: int = SCHEMA_VERSION
    branch: str | None  # which the lists of tests are about
    runs: int
    gpu_hours: float
    flaky: tuple[FlakyTest, ...] = ()
    slowest: tuple[TimedTest, ...] = ()
    slowed: tuple[TimedTest, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    lost_time: tuple[LostTime, ...] = ()
    warnings: tuple[str, ...] = ()


class Breakage(Data, frozen=True, kw_only=True):
    """One root cause that keeps a branch red."""

    fingerprint: str
    gist: FindingSummary
    targets: tuple[str, ...]
    tests: tuple[str, ...]
    first_bad: str
    last_good: str | None
