"""All that one gpulane.toml says."""

from gpulane.model.history import HistoryPolicy
from gpulane.model.images import BuildSpec, ImageSpec
from gpulane.model.project import Architecture, Suite, Target
from gpulane.model.rules import Rule
from gpulane.util.data import Data

QUEUE_TIMEOUT = 12 * 3600.0


class Project(Data, frozen=True, kw_only=True):
    targets: dict[str, Target]
    suites: dict[str, Suite]  # their `targets` are keys of the above
    architectures: dict[str, Architecture] = {}
    images: dict[str, ImageSpec] = {}
    builds: dict[str, BuildSpec] = {}
    rules: tuple[Rule, ...] = ()
    timings: tuple[str, ...] = ()  # relative to the root, newest first
    ignore_orphans: tuple[str, ...] = ()  # patterns of the test files that no suite need run
    history: HistoryPolicy = HistoryPolicy()
    max_failures: int | None = None
    queue_timeout: float = QUEUE_TIMEOUT
