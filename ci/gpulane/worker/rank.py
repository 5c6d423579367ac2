"""Wraps one rank of a script, to keep its log and note when and how it failed.

torchrun polls its ranks, so the "root cause" that it names is often just the lowest rank that is dead.
"""

import contextlib
import json
import math
import os
import re
import resource
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import FrameType

from .folders import as_seen_here
from .frames import Event
from .output import HeadAndTail, Log
from .ranks.launcher import LAUNCH, launcher, rank_folder
from .ranks.peers import ENDED, FAILED, FROZEN, Peers, spans_nodes
from .redaction import Redactor
from .signals import DUMP_STACK
from .task import Task

FAILURE_BEGINS = re.compile(rb"Traceback \(most recent call last\)|Fatal Python error|terminate called")
POLL_SECONDS = 0.01
SIGN_OF_LIFE_SECONDS = 0.25
PEER_SECONDS = 5.0
STOP_SECONDS = 3.0  # for a rank that is busy failing when torchrun stops it


class Rank:
    def __init__(self, folder: Path, command: list[str]) -> None:
        self._number = int(os.environ.get("RANK", 0))
        self._folder = folder
        self._log = Log(folder / f"rank-{self._number}.log")
        self._output = HeadAndTail()
        self._redactor = Redactor(os.environ)
        self._traceback_at: float | None = None
        self._stopped_at: float | None = None
        self._hung = self._asked_for_stack = False
        self._peers = Peers(folder, self._number) if spans_nodes() else None
        self._peer_failed_at = math.inf
        self._shown_at = time.monotonic()
        environment = {**os.environ, "PYTHONFAULTHANDLER": "1"}
        self._process = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        signal.signal(signal.SIGTERM, self._on_stop)
        signal.signal(DUMP_STACK, self._on_hang)

    def _on_stop(self, number: int, frame: FrameType | None) -> None:
        """Notes when torchrun stopped the rank. It signals the whole group, so nothing is passed on."""
        self._stopped_at = self._stopped_at or time.time()

    def _on_hang(self, number: int, frame: FrameType | None) -> None:
        self._asked_for_stack = True
        if not self._peers:
            self._abort()

    def _follow_peers(self, peers: Peers) -> None:
        """Does for the ranks of other nodes what torchrun and the supervisor do within one."""
        if not self._hung and (self._asked_for_stack or peers.any_is(FROZEN)):
            # All stand still first, or the end of one would move the others on from where they hang.
            self._process.send_signal(signal.SIGSTOP)
            peers.tell(FROZEN)
            deadline = time.monotonic() + PEER_SECONDS
            while not peers.all_are(FROZEN, ENDED) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            self._abort()
            self._process.send_signal(signal.SIGCONT)
        if peers.any_is(FAILED):
            self._peer_failed_at = min(self._peer_failed_at, time.monotonic())
        if not self._stopped_at and time.monotonic() > self._peer_failed_at + PEER_SECONDS:
            self._stopped_at = time.time()
            self._process.terminate()

    def _outlast_peers(self, peers: Peers) -> None:
        """Stays until all ranks have ended, since a node whose ranks are gone hears of no failure or hang."""
        while not peers.all_are(ENDED) and time.monotonic() < self._peer_failed_at + 4 * PEER_SECONDS:
            self._follow_peers(peers)
            time.sleep(POLL_SECONDS)

    def _abort(self) -> None:
        self._hung = True
        with contextlib.suppress(OSError, AttributeError):
            resource.prlimit(self._process.pid, resource.RLIMIT_CORE, (0, 0))
        self._process.send_signal(signal.SIGABRT)  # faulthandler prints the stack

    def run(self) -> int:
        while (status := self._process.poll()) is None:
            if not self._read(POLL_SECONDS):
                time.sleep(POLL_SECONDS / 10)
            if self._peers:
                self._follow_peers(self._peers)
            if self._stopped_at and time.time() > self._stopped_at + STOP_SECONDS:
                self._process.kill()
        ended_at = time.time()
        while self._read(0) and time.time() < ended_at + STOP_SECONDS:
            pass
        self._keep(self._redactor.flush())
        self._log.close()
        facts = {
            "rank": self._number,
            "status": status,
            "failed_at": self._traceback_at or ended_at,
            "stopped": self._stopped_at is not None,
            "hung": self._hung,
            "output": self._output.text(),
        }
        partial = self._folder / f"rank-{self._number}.partial"
        partial.write_text(json.dumps(facts))
        if self._peers and status != 0:
            self._peers.tell(FAILED)  # first, so that whoever sees this rank's end sees its failure too
        partial.replace(partial.with_suffix(f".{ENDED}"))
        if self._peers:
            self._outlast_peers(self._peers)
            # torchrun succeeds on a node whose own ranks did, and only the first node's status counts.
            return status or int(self._peers.any_is(FAILED))
        if status != 0:
            self._wait_for_peers()
        return status

    def _wait_for_peers(self) -> None:
        """Waits for the other ranks to print why they failed, since torchrun stops them once one is gone."""
        ranks, deadline = int(os.environ.get("WORLD_SIZE", 1)), time.monotonic() + PEER_SECONDS
        while len(list(self._folder.glob("rank-*.json"))) < ranks and time.monotonic() < deadline:
            if self._stopped_at:
                return
            time.sleep(POLL_SECONDS)

    def _read(self, seconds: float) -> bool:
        assert self._process.stdout is not None
        pipe = self._process.stdout.fileno()
        chunk = os.read(pipe, 1 << 16) if select.select([pipe], [], [], seconds)[0] else b""
        if FAILURE_BEGINS.search(chunk):
            self._traceback_at = time.time()
        data = self._redactor.feed(chunk)
        self._keep(data)
        if data:
            self._shown_at = time.monotonic()
        elif chunk and time.monotonic() > self._shown_at + SIGN_OF_LIFE_SECONDS:
            self._shown_at = time.monotonic()
            os.write(1, b" ")  # a line that is held back until it ends is no silence
        return bool(chunk)

    def _keep(self, data: bytes) -> None:
        self._log.add(data)
        self._output.add(data)
        sys.stdout.buffer.write(data)  # for the limit on silence
        sys.stdout.buffer.flush()


def main(arguments: list[str]) -> None:
    status = Rank(Path(arguments[0]), arguments[1:]).run()
    sys.exit(status if status >= 0 else 128 - status)


def script_command(task: Task) -> list[str]:
    """Returns the command that runs a script in this wrapper, under torchrun if it has ranks."""
    wrapper = [sys.executable, LAUNCH, "rank", str(rank_folder(task.log))]
    program = ["bash"] if task.file.endswith(".sh") else [sys.executable, "-u"]
    return [*(launcher(task) if task.ranks else ()), *wrapper, *program, as_seen_here(task.file), *task.args]


def read_exits(task: Task) -> list[Event]:
    exits = []
    for path in sorted(rank_folder(task.log).glob("rank-*.json")):
        with contextlib.suppress(OSError, ValueError):
            exits.append(json.loads(path.read_text()))
            path.unlink()
    for state in (FAILED, FROZEN):
        for path in rank_folder(task.log).glob(f"rank-*.{state}"):
            path.unlink(missing_ok=True)
    return exits
