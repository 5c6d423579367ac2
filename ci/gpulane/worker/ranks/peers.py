"""Lets the ranks of a script on several nodes stop together, which torchrun does only within a node."""

import os
import time
from pathlib import Path

LOOK_SECONDS = 0.1
ENDED, FAILED, FROZEN = "json", "failed", "frozen"


def spans_nodes() -> bool:
    return os.environ.get("GROUP_WORLD_SIZE", "1") != "1"  # torchrun's count of nodes


class Peers:
    """Each rank says how it stands by making a file, named for that, in the ranks' folder."""

    def __init__(self, folder: Path, rank: int) -> None:
        self._folder, self._rank, self._ranks = folder, rank, int(os.environ["WORLD_SIZE"])
        self._names: list[str] = []
        self._looked = 0.0

    def tell(self, state: str) -> None:
        (self._folder / f"rank-{self._rank}.{state}").touch()

    def any_is(self, state: str) -> bool:
        return bool(self._ranks_in(state))

    def all_are(self, *states: str) -> bool:
        return len(self._ranks_in(*states)) >= self._ranks

    def _ranks_in(self, *states: str) -> set[str]:
        if time.monotonic() > self._looked + LOOK_SECONDS:
            self._names, self._looked = os.listdir(self._folder), time.monotonic()
        return {rank for rank, _, state in (name.partition(".") for name in self._names) if state in states}
