"""The files through which the ranks of a pytest process and their coordinator talk.

Each file has one writer and only grows, so a shared file system is all that ranks on several nodes need.
"""

import json
import os
from io import FileIO  # bound early: tests mock `open`
from pathlib import Path

from ..frames import Event

POLL_SECONDS = 0.02
# The fields of a task that may hold secrets. They travel in this variable, since nothing secret is stored.
ARGUMENTS_VARIABLE, ARGUMENTS = "_GPULANE_RANK_ARGUMENTS", ("args", "select")
# What the coordinator tells all ranks.
GO = "go"  # they have collected the same tests
STOP = "stop"
DUMP = "dump"  # print the stack, and stop


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._task = folder / "task.json"
        self._orders = str(folder / "orders")
        self._read: dict[int, int] = {}  # by rank: how many bytes of its events

    def stack(self, rank: int) -> Path:
        return self.folder / f"rank-{rank}.stack"

    def events(self, rank: int) -> Path:
        return self.folder / f"rank-{rank}.events"

    def open(self, task: Event, ranks: int) -> dict[str, str]:
        """Makes every file, since NFS remembers that one was missing. Returns the ranks' variables."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._task.write_text(json.dumps({name: task[name] for name in task if name not in ARGUMENTS}))
        for path in self._growing(ranks):
            path.write_bytes(b"")
        return arguments_of(task)

    def take_task(self) -> Event:
        return {**json.loads(self._task.read_text()), **json.loads(os.environ.pop(ARGUMENTS_VARIABLE))}

    def close(self, ranks: int) -> None:
        for path in (self._task, *self._growing(ranks)):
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


def arguments_of(task: Event) -> dict[str, str]:
    return {ARGUMENTS_VARIABLE: json.dumps({name: task[name] for name in ARGUMENTS})}


def _content(path: str, start: int = 0) -> bytes:
    """Opens the file anew each time, which makes NFS look for what other nodes have written."""
    with FileIO(path) as file:
        file.seek(start)
        return file.readall()
