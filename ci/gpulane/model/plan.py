"""The plan: made once, and read by every job and rerun."""

from msgspec import UNSET, UnsetType

from gpulane.model.images import Build, Image
from gpulane.model.project import Isolation, Suite, Target
from gpulane.model.usage import Footprint
from gpulane.util.data import SCHEMA_VERSION, Data

# Rule 1: sort a file's node ids, and deal them to its pieces in turn.
PIECE_RULE = 1

MAX_SHARDS = 1000
OTHER_TESTS = "*"  # in `Job.test_seconds`


class Item(Data, frozen=True, kw_only=True):
    """One piece of one test file, with the suite's overrides applied."""

    file: str  # with forward slashes; relative to the project's root, unless given as absolute outside it
    piece: int = 1
    pieces: int = 1
    seconds: float = 0.0  # expected
    named: bool = False  # listed by name, so pytest's `collect_ignore` and `--ignore` do not apply
    select: tuple[str, ...] = ()  # what followed "file::" on the command line; empty: the whole file
    gpus: int = 1
    exclusive: bool = False
    isolation: Isolation = "fork"
    timeout: float = 900.0
    urgent: bool = False  # runs first: the change touches the file, or it failed lately
    ranks: int | UnsetType = UNSET  # it runs under torchrun, with so many


class Job(Data, frozen=True, kw_only=True):
    """One shard of one suite on one target."""

    id: str  # unique in the plan, and safe as a file or artifact name
    target: str
    suite: str
    shard: int = 1
    shards: int = 1
    gpus: int = 0  # the fewest that it can run with
    seconds: float = 0.0  # expected
    timed: bool = False  # whether `seconds` rests on timings, or only on file sizes
    items: tuple[Item, ...] = ()  # longest first; empty where the plan cannot see the files
    # Each benchmark's values on the base branch, newest first: what the job needs to measure again.
    base_metrics: dict[str, tuple[float, ...]] = {}
    # The tests that history knows to be flaky. Left out when there are none, so that plans keep their ids.
    flaky_tests: tuple[str, ...] | UnsetType = UNSET
    footprints: dict[str, Footprint] | UnsetType = UNSET  # of its files, as far as history knows them
    # History's times, by which tests that are listed in the job are dealt. A suite's first shard holds them.
    test_seconds: dict[str, float] | UnsetType = UNSET


class Plan(Data, frozen=True, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    id: str  # a hash of the rest, so hosts that plan the same checkout agree on it
    commit: str | None = None
    piece_rule: int = PIECE_RULE
    targets: dict[str, Target]
    suites: dict[str, Suite]
    images: dict[str, Image] = {}
    builds: dict[str, Build] = {}
    jobs: tuple[Job, ...]
    untriggered: dict[str, str] = {}  # suite -> why it does not run
    warnings: tuple[str, ...] = ()
