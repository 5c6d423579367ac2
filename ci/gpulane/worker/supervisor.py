"""Watches one child from outside: passes on its events, keeps its output, and enforces its limits."""

import codecs
import contextlib
import math
import os
import select
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from . import processes
from .capture_files import CaptureFiles
from .connection import Connection, shut_down
from .frames import Event, FrameReader
from .machine import SHM, SHM_SECONDS, Disks, measure
from .output import KIBIBYTE, HeadAndTail, Log
from .redaction import Redactor
from .signals import DUMP_STACK
from .task import Task
from .usage import TreeMeter

START_ALLOWANCE = 30.0  # imports may take this much longer than a test
EXIT_SECONDS = (10.0, 30.0)  # the least and the most for interpreter shutdown
DUMP_SECONDS = 1.0
NODES_DUMP_SECONDS = 10.0  # for the ranks of other nodes
HEARTBEAT_SECONDS = 20.0
ECHO_BYTES = 64 << 20  # of a command's output, for the CI's log
READ_SIZE = 1 << 16
GATHER_SECONDS = 0.003
FOLLOW_SECONDS = 0.1


@contextlib.contextmanager
def child_wakeups() -> Iterator[int]:
    """Yields a descriptor that becomes readable when a child ends."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    handler = signal.signal(signal.SIGCHLD, lambda number, frame: None)
    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    try:
        yield reader
    finally:
        signal.set_wakeup_fd(previous)
        signal.signal(signal.SIGCHLD, handler)
        os.close(reader)
        os.close(writer)


def next_limit(task: Task, step_ends: float, heard: float, started: float) -> tuple[float, str]:
    """Returns when a running task will reach its first limit, and which one that is."""
    job_ends = math.inf if task.job_seconds_left is None else started + task.job_seconds_left
    if task.limit_file and os.path.exists(task.limit_file):
        job_ends = started
    return min((step_ends, "timeout"), (heard + (task.silence or math.inf), "silence"), (job_ends, "job"))


class Supervisor:
    def __init__(
        self,
        connection: Connection,
        task: Task,
        pid: int,
        pipe: int,
        mark: str,
        disks: Disks,
        files: list[int],
    ) -> None:
        self._connection, self._task, self._pid, self._pipe = connection, task, pid, pipe
        self._files, self._followed_at = CaptureFiles(files), time.monotonic()
        self._frames = FrameReader(mark)
        self._disks, self._usage = disks, TreeMeter(pid)
        self._origin: Event = {}  # of the running test's first exception
        self._part: int | None = None  # of a shared session
        self._redactor = Redactor(os.environ)
        self._log = Log(Path(task.log))
        self._output = HeadAndTail() if task.kind == "pytest" else HeadAndTail(tail=256 * KIBIBYTE)
        self._stack: HeadAndTail | None = None
        self._log_heading = b""
        self._echo_room = ECHO_BYTES if task.kind == "command" or task.echo else 0
        self._echo_decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pipe_open = True
        self._trickling = False
        self._status: int | None = None
        self._exit_facts: Event = {}
        self._started = self._heard = self._beat = self._step_started = time.monotonic()
        self._timeout = task.timeout or math.inf
        self._step_limit = self._timeout + (START_ALLOWANCE if task.kind == "pytest" else 0)

    def run(self) -> Event:
        """Supervises the child until it ends, and returns how it ended."""
        os.set_blocking(self._pipe, False)
        with child_wakeups() as wakeups:
            self._status = processes.reap().get(self._pid)
            while self._status is None:
                deadline, limit = next_limit(
                    self._task, self._step_started + self._step_limit, self._heard, self._started
                )
                if time.monotonic() >= deadline:
                    self._stop(limit, wakeups)
                    break
                self._wait(deadline, wakeups)
        if not self._task.keep_children or "limit" in self._exit_facts:
            processes.kill_descendants()
        self._drain()
        return {
            "status": -signal.SIGKILL if self._status is None else self._status,
            "seconds": time.monotonic() - self._started,
            "step_seconds": time.monotonic() - self._step_started,
            "output": self._output.text(),
            "stack": self._stack.text() if self._stack else "",
            "measured": measure(self._disks),
            "cpu_seconds": self._usage.cpu_seconds,
            **self._exit_facts,
        }

    def _wait(self, deadline: float, wakeups: int) -> None:
        now = time.monotonic()
        if now - self._beat >= HEARTBEAT_SECONDS:
            self._beat = now
            self._connection.send({"event": "alive"})
        if self._task.threads and (used := self._usage.sample()):
            self._connection.send(used)
        self._connection.flush()
        if self._trickling:  # waking twice for each of many quick tests would cost more than they do
            self._trickling = False
            time.sleep(GATHER_SECONDS)
        watched = [self._connection.input, wakeups, *([self._pipe] if self._pipe_open else [])]
        longest = FOLLOW_SECONDS if self._task.kind == "pytest" else HEARTBEAT_SECONDS
        longest = min(longest, DUMP_SECONDS) if self._task.limit_file else longest
        longest = SHM_SECONDS if self._disks.small_shm else longest
        ready = select.select(watched, [], [], max(0, min(deadline - now, longest)))[0]
        if self._disks.small_shm:
            self._disks.look(SHM)
        if self._pipe in ready:
            self._read()
        if time.monotonic() - self._followed_at >= FOLLOW_SECONDS:
            self._follow_files()
        if wakeups in ready:
            os.read(wakeups, READ_SIZE)
            self._status = processes.reap().get(self._pid, self._status)
        if self._connection.input in ready:  # gpulane sends nothing during a task, so this is its end
            processes.kill_descendants()
            self._drain()
            self._connection.flush()
            shut_down()

    def _follow_files(self) -> None:
        self._followed_at = now = time.monotonic()
        if self._files.have_changed():
            self._heard = now
        for data in self._files.follow(self._pipe):
            self._keep(self._redactor.feed(data))

    def _keep_captured(self) -> None:
        for data in self._files.rest():
            self._keep(self._redactor.feed(data))
        self._keep(self._redactor.flush())

    def _stop(self, limit: str, wakeups: int) -> None:
        self._exit_facts.update(limit=limit, step_seconds=time.monotonic() - self._step_started)
        self._keep_captured()
        if self._task.kind != "command":
            self._stack = HeadAndTail()
            for pid in processes.descendants():
                if (pid == self._pid and self._task.kind == "pytest") or processes.handles(pid, DUMP_STACK):
                    processes.send(pid, DUMP_STACK)
                    # One at a time, or their stacks interleave.
                    self._listen(DUMP_SECONDS / 10, wakeups)
            self._listen(DUMP_SECONDS, wakeups)
            deadline = time.monotonic() + NODES_DUMP_SECONDS
            while self._task.nodes > 1 and self._status is None and time.monotonic() < deadline:
                self._wait(deadline, wakeups)
        processes.send(self._pid, signal.SIGKILL)

    def _listen(self, seconds: float, wakeups: int) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._wait(deadline, wakeups)

    def _read(self) -> bool:
        now = time.monotonic()
        try:
            chunk = os.read(self._pipe, READ_SIZE)
        except BlockingIOError:
            return False
        self._pipe_open = bool(chunk)
        self._trickling = 0 < len(chunk) < READ_SIZE // 8
        self._heard = now
        for part in self._frames.feed(chunk):
            if isinstance(part, bytes):
                self._keep(self._redactor.feed(self._files.without_repeats(part)))
            elif part["event"] == "captured":
                self._files.set_sending(part["file"])
            elif "limit" not in self._exit_facts:  # a test that ends while being stopped is still too late
                self._keep(self._redactor.flush())
                self._handle(part)
        return self._pipe_open

    def _drain(self) -> None:
        deadline = time.monotonic() + DUMP_SECONDS  # a server that set-up started may write for ever
        while self._read() and time.monotonic() < deadline:
            pass
        self._keep(self._redactor.feed(self._frames.held) + self._redactor.flush())
        self._keep_captured()
        self._log.close()

    def _keep(self, data: bytes) -> None:
        if not data:
            return
        (self._stack or self._output).add(data)
        self._log.add(self._log_heading + data)
        self._log_heading = b""
        if self._echo_room > 0:
            self._echo_room -= len(data)
            self._connection.send({"event": "output", "text": self._echo_decoder.decode(data)})

    def _handle(self, event: Event) -> None:
        kind = event["event"]
        if kind == "exit-facts":
            self._exit_facts.update(event["facts"])
            if "pytest_status" in event["facts"]:
                self._output = HeadAndTail() if event["facts"]["pytest_status"] in (0, 1) else self._output
                if self._task.rank is None:  # a rank may wait at its exit for slower ones
                    self._begin_step(min(max(self._timeout, EXIT_SECONDS[0]), EXIT_SECONDS[1]))
            return
        if kind == "origin":
            self._origin = self._origin or event["facts"]
            return
        if kind == "own-usage":
            event = self._usage.told(event["facts"])
        elif kind == "collecting":
            self._turn_to(event["part"])
            self._output = HeadAndTail()
            self._begin_step(self._timeout + START_ALLOWANCE)
        elif kind == "started":
            self._turn_to(event["part"])
            self._output = HeadAndTail()
            self._log_heading = f"\n=== {event['test']}\n".encode(errors="replace")
            self._begin_step(self._timeout)
        elif kind == "result":
            self._complete(event)
            self._add_measurements(event)
            self._log_heading = b""
            self._begin_step(self._timeout + START_ALLOWANCE)
        self._connection.send(event)

    def _turn_to(self, index: int | None) -> None:
        """Gives each file of a shared session its own log and time limit."""
        if self._task.parts and index != self._part:
            part = {} if index is None else self._task.parts[index]
            self._part, self._timeout = index, part.get("timeout", self._task.timeout) or math.inf
            self._log.close()
            self._log = Log(Path(part.get("log", self._task.log)), append=True)

    def _complete(self, result: Event) -> None:
        if failure := result.get("failure"):
            failure["output"] = self._output.text() + failure["output"]

    def _add_measurements(self, result: Event) -> None:
        origin, self._origin = self._origin, {}
        if failure := result.get("failure"):
            failure["measured"] = {**measure(self._disks), **origin}

    def _begin_step(self, limit: float) -> None:
        self._step_started, self._step_limit = self._heard, limit
