"""Keeps a process for each set of installed modules that the files import, and forks the files from it.

An import cannot be undone, and it may change other modules. So a file is only forked from a process whose
modules it imports itself. One fork server works at a time, on the worker's own connection.
"""

import dataclasses
import json
import os
import select
import signal
import socket
from collections.abc import Callable
from typing import Any, NoReturn

from . import processes
from .connection import Connection, shut_down
from .frames import Event
from .preload import IMPORT_SECONDS, Preload
from .signals import PARENT_DIED
from .task import Task

MOST_SERVERS = 5


class _Link:
    """Carries JSON messages, which the two sides send in turn."""

    def __init__(self, end: socket.socket) -> None:
        self.end = end

    def send(self, message: object) -> None:
        try:
            self.end.sendall(json.dumps(message).encode() + b"\n")
        except OSError:
            shut_down()

    def receive(self) -> Any:
        """Returns None once the other side has gone."""
        line = bytearray()
        while not line.endswith(b"\n"):
            try:
                chunk = self.end.recv(1 << 16)
            except OSError:
                return None
            if not chunk:
                return None
            line += chunk
        return json.loads(line)


class ForkServers:
    def __init__(self, connection: Connection, preload: Preload, run: Callable[[Task], Event]) -> None:
        self._connection, self._preload, self._run = connection, preload, run
        self._links: dict[tuple[str, ...], _Link] = {}  # the one that was used last comes last

    def prepare(self, task: Task) -> list[str]:
        """Starts the task's server if need be. Returns the modules that forked processes cannot share."""
        key = tuple(task.imports)
        if link := self._links.pop(key, None):
            if not select.select([link.end], [], [], 0)[0]:
                self._links[key] = link
                return []
            link.end.close()  # it was killed while idle, which is no fault of the next file
        if len(self._links) >= MOST_SERVERS:
            self._links.pop(next(iter(self._links))).end.close()
        processes.reap()
        self._connection.flush()
        ours, theirs = socket.socketpair()
        self._links[key] = link = _Link(ours)
        if os.fork() == 0:
            self._serve(_Link(theirs), task)
        theirs.close()
        if culprits := self._loading_problem(link, task):
            self.close()
        return culprits

    def run(self, task: Task) -> Event:
        """Runs a task that imports nothing, or that has been prepared."""
        self.prepare(task)
        self._connection.flush()
        link = self._links[tuple(task.imports)]
        link.send(dataclasses.asdict(task))
        facts: Event | None = link.receive()
        return shut_down() if facts is None else facts

    def close(self) -> None:
        if self._links:
            self._forget()
            processes.kill_descendants()

    def _forget(self) -> None:
        while self._links:
            self._links.popitem()[1].end.close()

    def _loading_problem(self, link: _Link, task: Task) -> list[str]:
        limits = (IMPORT_SECONDS, task.timeout, task.job_seconds_left)
        seconds = min(limit for limit in limits if limit is not None) if task.imports else None
        ready = select.select([link.end.fileno(), self._connection.input], [], [], seconds)[0]
        if self._connection.input in ready:  # gpulane sends nothing during a task, so this is its end
            shut_down()
        culprits: list[str] | None = link.receive() if ready else None
        if culprits is None and not task.imports:
            shut_down()
        return task.imports if culprits is None else culprits

    def _serve(self, link: _Link, first: Task) -> NoReturn:
        self._forget()
        signal.signal(PARENT_DIED, lambda number, frame: shut_down())
        processes.signal_on_parent_death(PARENT_DIED)
        processes.adopt_orphans()
        link.send(culprits := self._preload.load_learnt(first) if first.imports else [])
        try:
            while not culprits and (message := link.receive()):
                facts = self._run(Task(**message))
                self._connection.flush()
                link.send(facts)
        finally:  # a test process leaves through here
            link.end.close()
            signal.signal(PARENT_DIED, signal.SIG_DFL)
        shut_down()
