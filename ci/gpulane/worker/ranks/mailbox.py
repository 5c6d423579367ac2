"""The files through which the ranks of a pytest process and their coordinator talk.

Each file has one writer and only grows, so a shared file system is all that ranks on several nodes need.
"""

import json
from io import FileIO  # bound early: tests mock `open`
from pathlib import Path

from ..frames import Event

POLL_SECONDS = 0.02
# What the coordinator tells all ranks.
GO = "go"  # they have collected the same tests
STOP = "stop"
DUMP = "dump"  # print the stack, and stop


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._orders = str(folder / "orders")
        self._read: dict[int, int] = {}  # by rank: how many bytes of its events

    @property
    def task(self) -> Path:
        return self.folder / "task.json"

    def stack(self, rank: int) -> Path:
        return self.folder / f"rank-{rank}.stack"

    def events(self, rank: int) -> Path:
        return self.folder / f"rank-{rank}.events"

    def open(self, task: Event, ranks: int) -> None:
        """Makes every file before a rank starts, since NFS remembers for a while that one was missing."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.task.write_text(json.dumps(task))
        for path in self._growing(ranks):
            path.write_bytes(b"")

    def close(self, ranks: int) -> None:
        for path in (self.task, *self._growing(ranks)):
            path.unlink(missing_ok=True)

    def order(self, word: str) -> None:
        with open(self._orders, "a") as file:
            file.write(f"{word}\n")

    def orders(self) -> list[str]:
        return _content(self._orders).decode().split()

    def new_events(self, rank: int) -> list[Event]:
        start = self._read.get(rank, 0)
        whole, newline, _ = _content(str(self.events(rank)), start).rpartition(b"\n")
        self._read[rank] = start + len(whole + newline)
        return [json.loads(line) for line in whole.splitlines()]

    def _growing(self, ranks: int) -> list[Path]:
        return [Path(self._orders), *map(self.events, range(ranks)), *map(self.stack, range(ranks))]


def _content(path: str, start: int = 0) -> bytes:
    """Opens the file anew each time, which makes NFS look for what other nodes have written."""
    with FileIO(path) as file:
        file.seek(start)
        return file.readall()
