"""How long test files took, and how they are shared out."""

from gpulane.util.data import SCHEMA_VERSION, Data

# The target or suite of times that were not recorded for any in particular.
ANY = "default"


class Timing(Data, frozen=True):
    """One file in one run."""

    seconds: float
    trusted: bool = True  # False: cut short or mostly skipped, so only a lower bound
    tests: tuple[float, ...] = ()  # each test's seconds, in the order of their node ids, where known


class TimingTable(Data, frozen=True, kw_only=True):
    target: str = ANY  # or one of PyTorch's build environments
    suite: str = ANY
    files: dict[str, Timing]  # by name as recorded, which need not be the path from the root


class TimedRun(Data, frozen=True, kw_only=True):
    source: str
    tables: tuple[TimingTable, ...]


class Piece(Data, frozen=True, kw_only=True):
    file: str
    piece: int
    pieces: int
    seconds: float  # without start-up


class Shard(Data, frozen=True, kw_only=True):
    seconds: float  # start-up included
    items: tuple[Piece, ...]  # longest first


class Sharding(Data, frozen=True, kw_only=True):
    """What `gpulane shard` prints."""

    schema_version: int = SCHEMA_VERSION
    shards: tuple[Shard, ...]
    warnings: tuple[str, ...] = ()
