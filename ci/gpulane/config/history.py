"""The `[history]` table of gpulane.toml."""

from typing import Annotated

from pydantic import Field

from gpulane.config.tables import Strings, Table
from gpulane.model.history import HistoryPolicy

_DEFAULT = HistoryPolicy()


class HistoryTable(Table):
    """How a run is compared with earlier ones, when it is given --history."""

    branches: Strings = list(_DEFAULT.branches)
    """The trusted branches, whose runs are baselines. Patterns are allowed."""
    on_base_blocks: bool = _DEFAULT.on_base_blocks
    """A test blocks a change even if it fails in the same way on the base branch."""
    max_lost_tests: Annotated[int, Field(ge=0)] = _DEFAULT.max_lost_tests
    """How many of a suite's tests may be newly skipped or gone on one target."""

    def to_policy(self) -> HistoryPolicy:
        return HistoryPolicy(
            branches=tuple(self.branches),
            on_base_blocks=self.on_base_blocks,
            max_lost_tests=self.max_lost_tests,
        )
