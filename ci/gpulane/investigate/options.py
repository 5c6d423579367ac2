"""The options of `gpulane bisect` and `gpulane pollution`."""

from gpulane.util.data import Data


class TestSelector(Data, frozen=True, kw_only=True):
    """One test, and where to run it."""

    test: str  # a node id, or a file
    folder: str  # where the command was given
    config: str | None = None
    target: str | None = None
    suite: str | None = None
    python: str | None = None
    timeout: float | None = None


class BisectRequest(Data, frozen=True, kw_only=True):
    sought: TestSelector
    good: str | None = None
    bad: str | None = None
    checkout: str | None = None  # of a dependency
    overlay: str | None = None  # the package whose sources go over the installed one
    keep: tuple[str, ...] = ()  # taken from the user's checkout at every commit
    package: str | None = None
    versions: tuple[str, ...] = ()  # of `package`, oldest first
    images: tuple[str, ...] = ()  # oldest first
    repeat: int | None = None


def is_within(test: str, node_id: str) -> bool:
    """Whether pytest would run `test` when given the file or node id `node_id`."""
    return test == node_id or test.startswith((f"{node_id}::", f"{node_id}["))
