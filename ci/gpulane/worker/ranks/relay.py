"""What torchrun starts for each rank of pytest: it gives an ordinary worker the task, and files its events.

It exits with 0 whatever the tests do, so torchrun stops no rank by itself. The coordinator decides that.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from .. import processes
from ..folders import ROOT_VARIABLE
from ..frames import Event
from ..signals import DUMP_STACK
from .launcher import LAUNCH, rank_log
from .mailbox import DUMP, POLL_SECONDS, STOP, Mailbox

TEARDOWN_SECONDS = 2.0  # for fixtures, once the ranks are to stop; a rank in a collective never gets there
JOINT_TEARDOWN_SECONDS = 15.0  # more, if every rank has got there
STACK_SECONDS = 10.0  # a process that is stuck in a driver handles no signal


class Relay:
    def __init__(self, mailbox: Mailbox, rank: int) -> None:
        self._mailbox, self._rank = mailbox, rank
        self._task = mailbox.take_task()
        came_from = {"_GPULANE_CAME_FROM": root} if (root := os.environ.get(ROOT_VARIABLE)) else {}
        self._worker = subprocess.Popen(
            [sys.executable, LAUNCH],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | came_from,
        )
        self._unread = b""
        self._pid: int | None = None  # of pytest
        self._kill_at: float | None = None
        self._killed = self._extended = False

    def run(self) -> None:
        assert self._worker.stdin is not None
        task, port = self._task, {"MASTER_PORT": os.environ["MASTER_PORT"]}
        task.update(log=rank_log(task["log"], self._rank), rank=self._rank, env=port)
        with self._worker, self._worker.stdin as tasks:
            tasks.write(json.dumps(task).encode() + b"\n")
            tasks.flush()
            while self._pass_on(self._receive()):
                self._obey()

    def _receive(self) -> list[Event]:
        assert self._worker.stdout is not None
        pipe = self._worker.stdout.fileno()
        if not select.select([pipe], [], [], POLL_SECONDS)[0]:
            return []
        if not (chunk := os.read(pipe, 1 << 16)):
            return [{"event": "ended", "status": None}]
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        return [json.loads(line[start:]) for line in lines if (start := line.find(b'{"event"')) >= 0]

    def _pass_on(self, events: list[Event]) -> bool:
        """Files the events, and says whether more will come."""
        if events:
            with self._mailbox.events(self._rank).open("a") as file:
                for event in events:
                    self._pid = event["pid"] if event["event"] == "rank-began" else self._pid
                    stopped = self._killed and event.get("status") == -signal.SIGKILL
                    file.write(json.dumps({"at": time.time(), "stopped": stopped, "body": event}) + "\n")
        return not any(event["event"] == "ended" for event in events)

    def _obey(self) -> None:
        if self._pid is None or self._killed:
            return
        if self._kill_at is None and STOP in (orders := self._mailbox.orders()):
            if DUMP in orders:
                self._dump_stack(self._pid)
            # After a dump, this lets the others print theirs before the loss of this rank moves them on.
            self._kill_at = time.monotonic() + TEARDOWN_SECONDS
        if self._kill_at is not None and time.monotonic() >= self._kill_at:
            if not self._extended and self._all_tear_down():
                self._kill_at, self._extended = self._kill_at + JOINT_TEARDOWN_SECONDS, True
                return
            self._killed = True
            processes.send(self._pid, signal.SIGKILL)  # its worker ends what it leaves behind

    def _all_tear_down(self) -> bool:
        events = map(self._mailbox.new_events, range(int(os.environ["WORLD_SIZE"])))
        return DUMP not in self._mailbox.orders() and all(
            any(entry["body"]["event"] == "tearing-down" for entry in own) for own in events
        )

    def _dump_stack(self, pid: int) -> None:
        stack, deadline = self._mailbox.stack(self._rank), time.monotonic() + STACK_SECONDS
        if processes.handles(pid, DUMP_STACK):
            processes.send(pid, DUMP_STACK)
            while not stack.stat().st_size and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)


def main(arguments: list[str]) -> None:
    processes.signal_on_parent_death(signal.SIGKILL)
    Relay(Mailbox(Path(arguments[0])), int(os.environ["RANK"])).run()
