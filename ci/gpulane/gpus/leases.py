"""Leases GPUs by id, all or none, first come first served.

A request holds nothing while it waits, so requests cannot deadlock. It leaves a ticket instead, and later
requests keep off the GPUs named there, so small requests cannot starve a large one.
"""

import getpass
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from gpulane.engines.detect import detect_engine
from gpulane.gpus.locks import LockFile, file_name, make_lock_folder
from gpulane.util.data import Data

# A waiter that has not looked for this long is suspended, and is passed over until it wakes.
SILENCE_LIMIT = 30.0
QUEUE_LOCK_SECONDS = 2.0


class Ticket(Data, frozen=True):
    number: int
    who: str
    wanted: tuple[str, ...]


class LeaseRequest:
    """A request for GPUs. It holds its position in the queue, then its GPUs, until it is closed."""

    def __init__(self, *, least: int, most: int) -> None:
        self.obstacles: list[str] = []  # who was in the way at the last try
        self._least, self._most = least, most
        self._folder = make_lock_folder()
        self._who = _describe_self()
        self._held = ExitStack()
        self._ticket: LockFile | None = None
        self._number: int | None = None

    def close(self) -> None:
        self._leave_queue()
        self._held.close()

    def try_take(self, wanted: Sequence[str]) -> list[str]:
        """Locks enough of `wanted` and returns them, or else joins the queue and returns none."""
        with LockFile(self._folder / "queue.lock") as queue_lock:
            if not _wait_briefly(queue_lock):
                self.obstacles = [f"a suspended process that has locked {queue_lock.path}"]
                return []
            ahead = self._tickets_ahead()
            self.obstacles = [
                f"{other.who}, which is ahead" for other in ahead if {*other.wanted} & {*wanted}
            ]
            promised = {gpu for other in ahead for gpu in other.wanted}
            taken = self._lock_enough(wanted, promised)
            if taken or not self._least:
                self._leave_queue()
            else:
                self._stay_in_queue(wanted)
            return taken

    def _lock_enough(self, wanted: Sequence[str], promised: set[str]) -> list[str]:
        free: dict[str, LockFile] = {}
        with ExitStack() as locks:
            for gpu in wanted:
                lock = LockFile(self._folder / file_name(gpu, ".lock"))
                locks.callback(lock.close)
                if not lock.try_lock():
                    self.obstacles.append(lock.read().decode(errors="replace") or "another process")
                    lock.close()
                elif gpu in promised or len(free) == self._most:
                    lock.close()
                else:
                    free[gpu] = lock
            if len(free) < self._least:
                return []
            for lock in free.values():
                with suppress(OSError):  # the lock holds even on a full disk
                    lock.write(self._who.encode(errors="replace"))
            self._held.enter_context(locks.pop_all())
        return list(free)

    def _tickets_ahead(self) -> list[Ticket]:
        own = self._ticket.path if self._ticket else None
        others = [path for path in self._folder.glob("*.ticket") if path != own]
        live = [entry for path in others if (entry := _read_ticket(path))]
        if self._ticket is None:
            self._number = 1 + max((ticket.number for ticket, _ in live), default=0)
        return [
            ticket
            for ticket, silence in live
            if ticket.number < (self._number or 0) and silence < SILENCE_LIMIT
        ]

    def _stay_in_queue(self, wanted: Sequence[str]) -> None:
        if self._ticket is None:
            self._ticket = LockFile(self._folder / f"{os.urandom(8).hex()}.ticket")
            self._ticket.try_lock()
        self._ticket.write(msgspec.json.encode(Ticket(self._number or 0, self._who, tuple(wanted))))

    def _leave_queue(self) -> None:
        if self._ticket:
            with suppress(OSError):
                self._ticket.path.unlink()
            self._ticket.close()
            self._ticket = None


def holder(gpu_id: str) -> str | None:
    """Describes the process that has leased this GPU; None if it is free."""
    folder = make_lock_folder()
    with LockFile(folder / "queue.lock") as queue_lock, LockFile(folder / file_name(gpu_id, ".lock")) as lock:
        _wait_briefly(queue_lock)  # or a request could take this look for a lease
        return None if lock.try_lock() else lock.read().decode(errors="replace") or "another process"


def _wait_briefly(lock: LockFile) -> bool:
    deadline = time.monotonic() + QUEUE_LOCK_SECONDS
    while not lock.try_lock():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def _read_ticket(path: Path) -> tuple[Ticket, float] | None:
    """Reads a ticket, and the seconds since its owner last wrote it. Removes a dead owner's ticket."""
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError), LockFile(path) as file:
        if not file.try_lock():
            return msgspec.json.decode(file.read(), type=Ticket), time.time() - path.stat().st_mtime
        path.unlink()
    return None


def _describe_self() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"user {os.getuid()}"
    job = detect_engine().context().name
    text = f"pid {os.getpid()} of {user}" + (f" ({job})" if job else "")
    return text.encode(errors="replace").decode()
