"""Sends tasks to workers, and passes their events to listeners. One thread serves all workers."""

import contextlib
import re
import selectors
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from gpulane.executors.base import Channel, Executor
from gpulane.model.findings import FindingError
from gpulane.run.aborts import HeldEvents, Listener
from gpulane.run.preloading import ImportPlanner
from gpulane.run.protocol import Ended, Task, decode_event, encode_task

POLL_SECONDS = 0.1
DRAIN_SECONDS = 2.0  # only a worker that does not answer takes all of it
# A worker sends an event every 20 s, except while it imports torch and tries a fork, which time out sooner.
SILENT_WORKER_SECONDS = 600.0
LOST_EXIT_SECONDS = 0.1
OWN_TRACEBACK = re.compile(r'^Traceback .*\n  File ".*launch\.py"', re.MULTILINE)


@dataclass(eq=False)
class _Worker:
    channel: Channel
    listener: Listener | None = None  # None while idle
    task: Task | None = None  # the one that it was sent last
    waiting: tuple[Task, Listener] | None = None  # to be sent once it has warmed up
    heard: float = 0.0
    unread: bytearray = field(default_factory=bytearray)


class Pool:
    def __init__(self, executor: Executor, env: Mapping[str, str]) -> None:
        self._executor, self._env = executor, env
        self._workers: list[_Worker] = []
        self._selector = selectors.DefaultSelector()
        self._events = HeldEvents()
        self.preloading: ImportPlanner | None = None
        self.spread: Callable[[Task, Listener], tuple[Task, Listener]] | None = None  # over other nodes

    def start(self, task: Task, listener: Listener) -> None:
        """Sends the task to an idle worker or a new one. The listener's last event is always an `Ended`."""
        self.poll(0)  # notices idle workers that have died
        if self.spread:
            task, listener = self.spread(task, listener)
        idle = [worker for worker in self._workers if worker.listener is None]
        warming = [worker for worker in self._workers if _is_warming(worker) and not worker.waiting]
        if warming and not idle:
            warming[0].waiting = task, listener
        else:
            self._send(idle[0] if idle else self._add(), task, listener)

    def warm(self, task: Task, workers: int) -> None:
        """Starts more workers, up to this number, so that they import torch side by side and not in turn."""
        task = msgspec.structs.replace(task, warming=True)
        if self.preloading and self.preloading.applied(task).warm_ups:
            while len(self._workers) < workers:
                self._send(self._add(), task, lambda event: None)

    def _send(self, worker: _Worker, task: Task, listener: Listener) -> None:
        task = self.preloading.applied(task) if self.preloading else task
        worker.listener, worker.task, worker.heard = listener, task, time.monotonic()
        with contextlib.suppress(OSError):  # the next poll finds it gone
            worker.channel.send(encode_task(task))

    def poll(self, seconds: float = POLL_SECONDS) -> None:
        for key, _ in self._selector.select(seconds):
            self._read(key.data)
        self._events.release()
        silent_since = time.monotonic() - SILENT_WORKER_SECONDS
        for worker in [worker for worker in self._workers if worker.listener and worker.heard < silent_since]:
            self._lose(worker)

    def close(self) -> None:
        """Stops the workers. Results still on their way are delivered, but no test is blamed for the stop."""
        for worker in self._workers:
            worker.channel.close()
            if _is_warming(worker):
                worker.listener = worker.waiting = None
        deadline = time.monotonic() + DRAIN_SECONDS
        while any(worker.listener for worker in self._workers) and time.monotonic() < deadline:
            for key, _ in self._selector.select(POLL_SECONDS):
                if (data := key.data.channel.receive()) is None:
                    self._remove(key.data)
                    continue
                # The job has its reason to stop already, and other workers may still hold results.
                with contextlib.suppress(FindingError, OSError):
                    self._deliver(key.data, data)
        for worker in list(self._workers):
            self._remove(worker)

    def _add(self) -> _Worker:
        worker = _Worker(self._executor.start_worker(self._env))
        self._selector.register(worker.channel.fileno(), selectors.EVENT_READ, worker)
        self._workers.append(worker)
        return worker

    def _remove(self, worker: _Worker) -> None:
        self._selector.unregister(worker.channel.fileno())
        self._workers.remove(worker)

    def _read(self, worker: _Worker) -> None:
        if (data := worker.channel.receive()) is None:
            self._lose(worker)
        else:
            self._deliver(worker, data)

    def _deliver(self, worker: _Worker, data: bytes) -> None:
        worker.heard = time.monotonic()
        worker.unread += data
        if b"\n" not in data:
            return
        *lines, worker.unread = worker.unread.split(b"\n")
        for line in lines:
            # A sitecustomize or a wrapper script may print before the worker has taken its streams.
            if (start := line.find(b'{"event"')) >= 0 and (listener := worker.listener):
                event = decode_event(line[start:])
                if isinstance(event, Ended):
                    worker.listener = None
                    event = self._explained(event)
                    if self.preloading and worker.task:
                        self.preloading.learn(worker.task, event)
                self._events.pass_on(listener, event)
        if worker.waiting and not worker.listener:
            waiting, worker.waiting = worker.waiting, None
            self._send(worker, *waiting)

    def _lose(self, worker: _Worker) -> None:
        self._remove(worker)
        worker.channel.close()
        time.sleep(LOST_EXIT_SECONDS)  # its pipe closes just before its children become orphans
        self._events.extend()
        if worker.waiting:
            self._send(self._add(), *worker.waiting)
        elif worker.listener and not _is_warming(worker):
            errors = worker.channel.errors()
            own_fault = OWN_TRACEBACK.search(errors)
            refusal = own_fault and f"gpulane's worker failed: {errors.strip().splitlines()[-1]}"
            ended = self._explained(Ended(status=None, output=errors, refusal=refusal))
            self._events.pass_on(worker.listener, ended)

    def _explained(self, ended: Ended) -> Ended:
        killed = {ended.status, *(rank.status for rank in ended.ranks)} & {
            None,
            -signal.SIGKILL,
            128 + signal.SIGKILL,
        }
        if ended.limit or not killed or not (finding := self._executor.explain_kill()):
            return ended
        if finding.cause != "oom":
            raise FindingError(finding)
        return msgspec.structs.replace(ended, out_of_memory=True)


def _is_warming(worker: _Worker) -> bool:
    return bool(worker.listener and worker.task and worker.task.warming)
