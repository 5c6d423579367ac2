"""Runs a pytest task under torchrun, in place of the supervisor: it times the ranks, and stops them."""

import dataclasses
import math
import os
import select
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from .. import processes
from ..connection import Connection, shut_down
from ..environment import changed
from ..frames import Event
from ..output import HeadAndTail, Log
from ..redaction import Redactor
from ..supervisor import EXIT_SECONDS, HEARTBEAT_SECONDS, START_ALLOWANCE, next_limit
from ..task import Task
from .launcher import LAUNCH, launcher, rank_folder, rank_log
from .mailbox import DUMP, GO, POLL_SECONDS, STOP, Mailbox, arguments_of
from .merging import Merger

CATCH_UP_SECONDS = 5.0  # for ranks that may be waiting for one that has failed
END_SECONDS = 30.0  # from the order to stop until the ranks must have said how they ended


def _for_a_rank(task: Task) -> Event:
    """Returns the task that each rank's worker gets. It has no limits, since ranks wait for each other."""
    own = dataclasses.replace(
        task,
        ranks=0,
        timeout=None,
        silence=None,
        job_seconds_left=None,
        limit_file="",
        env={},
        threads=0,
        shares=False,
    )
    # With nothing preloaded, a fork is as good as a new interpreter, and each rank has its own worker.
    return dataclasses.asdict(
        dataclasses.replace(own, isolation="fork", preload=[], imports=[], warm_ups=[], learning=False)
    )


def _relays(task: Task) -> list[str]:
    return [*launcher(task), sys.executable, LAUNCH, "ranks.relay", str(rank_folder(task.log))]


def on_another_node(task: Task) -> Task:
    """Returns the command that starts a node's ranks. They report to the first node's coordinator."""
    env = {**task.env, **arguments_of(dataclasses.asdict(task))}
    return Task(kind="command", log=task.log, env=env, command=shlex.join(_relays(task)))


class Coordinator:
    def __init__(self, connection: Connection, task: Task, environment: Mapping[str, str]) -> None:
        self._connection, self._task = connection, task
        self._environment = changed(environment, task.env)
        self._mailbox, self._merger = Mailbox(rank_folder(task.log)), Merger(task.ranks, task.file)
        self._log, self._output = Log(Path(task.log)), HeadAndTail()  # torchrun's own
        self._redactor = Redactor(self._environment)
        self._started = self._step_started = self._heard = self._beat = time.monotonic()
        self._timeout = task.timeout or math.inf
        self._step_limit = self._timeout + START_ALLOWANCE
        self._printed = 0
        self._may_go = self._exiting = False
        self._stop_at = self._give_up_at = math.inf
        self._limit: Event = {}

    def run(self) -> Event:
        """Runs the ranks to their end, and returns how the process ended as a whole."""
        task, merger = self._task, self._merger
        variables = self._mailbox.open(_for_a_rank(task), task.ranks)
        process = subprocess.Popen(
            _relays(task),
            env=self._environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=partial(processes.signal_on_parent_death, signal.SIGKILL),
        )
        assert process.stdout is not None
        with process.stdout as output:
            os.set_blocking(output.fileno(), False)
            status = None
            while status is None and time.monotonic() < self._give_up_at and not self._all_ended:
                self._wait()
                status = process.poll()
                self._keep(self._redactor.feed(output.read() or b""))
                self._read_ranks()
                self._decide()
        self._keep(self._redactor.flush())
        self._log.close()
        processes.kill_descendants()
        *events, ended = merger.finish_hung(self._stacks()) if self._limit else merger.finish()
        self._mailbox.close(task.ranks)
        self._send(events, timed=False)
        return self._facts(ended, status)

    @property
    def _all_ended(self) -> bool:
        return all(rank.ended for rank in self._merger.ranks)

    def _facts(self, ended: Event, status: int | None) -> Event:
        now = time.monotonic()
        facts = {**ended, "seconds": now - self._started, "step_seconds": now - self._step_started}
        del facts["event"]
        if self._limit:
            return {**facts, "status": -signal.SIGKILL, **self._limit}
        if not (self._all_ended or self._merger.stopping):  # torchrun itself has failed
            return {**facts, "status": status or 1, "pytest_status": None, "output": self._output.text()}
        return facts

    def _wait(self) -> None:
        if time.monotonic() - self._beat >= HEARTBEAT_SECONDS:
            self._beat = time.monotonic()
            self._connection.send({"event": "alive"})
        self._connection.flush()
        if select.select([self._connection.input], [], [], POLL_SECONDS)[0]:  # gpulane has gone
            processes.kill_descendants()
            self._mailbox.close(self._task.ranks)
            shut_down()

    def _keep(self, data: bytes) -> None:
        self._log.add(data)
        self._output.add(data)

    def _read_ranks(self) -> None:
        ranks = range(self._task.ranks)
        entries = [(rank, entry) for rank in ranks for entry in self._mailbox.new_events(rank)]
        for rank, entry in entries:
            event = entry["body"]
            # A test that ends while it is being stopped is still too late.
            if event["event"] != "alive" and (not self._limit or event["event"] == "ended"):
                self._heard = time.monotonic()
                self._send(self._merger.add(rank, event, entry["at"], entry["stopped"]))
        if self._task.silence:
            logs = (Path(rank_log(self._task.log, rank)) for rank in ranks)
            printed = sum(log.stat().st_size for log in logs if log.exists())
            if printed != self._printed:
                self._printed, self._heard = printed, time.monotonic()

    def _send(self, events: Iterable[Event], *, timed: bool = True) -> None:
        for event in events:
            if timed and event["event"] in ("started", "result"):
                self._begin_step(self._timeout + (START_ALLOWANCE if event["event"] == "result" else 0))
            self._connection.send(event)

    def _begin_step(self, limit: float) -> None:
        self._step_started, self._step_limit = time.monotonic(), limit

    def _decide(self) -> None:
        merger, now = self._merger, time.monotonic()
        if merger.stopping:
            return
        if merger.agreed and not self._may_go:
            self._may_go = True
            self._mailbox.order(GO)
        if not self._exiting and all(rank.exiting or rank.ended for rank in merger.ranks):
            self._exiting = True
            self._begin_step(min(max(self._timeout, EXIT_SECONDS[0]), EXIT_SECONDS[1]))
        need = merger.need_to_stop()
        self._stop_at = min(self._stop_at, now + CATCH_UP_SECONDS) if need else math.inf
        deadline, limit = next_limit(
            self._task, self._step_started + self._step_limit, self._heard, self._started
        )
        if need == "now" or now >= self._stop_at or (need and now >= deadline):
            self._stop(STOP)
        elif now >= deadline:
            self._limit = {"limit": limit, "step_seconds": now - self._step_started}
            self._stop(f"{DUMP} {STOP}")

    def _stop(self, order: str) -> None:
        self._merger.stopping, self._give_up_at = True, time.monotonic() + END_SECONDS
        self._mailbox.order(order)

    def _stacks(self) -> dict[int, str]:
        return {
            rank: self._mailbox.stack(rank).read_text(errors="replace") for rank in range(self._task.ranks)
        }
