"""An executor whose workers follow a script, and speak the real protocol with no process.

A script maps each file to its tests, and each test to what it does: PASS, FAIL, SKIP, CRASH, HANG,
KILL_WORKER, a `Skip` or a `Failure`. A list gives one for each try, and its last repeats. A function is
called with the task and the names of the tests that this process has run, and returns one. A `script` suite's
file and a command are keys too, and map straight to PASS, FAIL, CRASH, HANG or a list of those.
"""

import contextlib
import os
import signal
from collections import Counter

import msgspec

from gpulane.model.attempts import Failure
from gpulane.run import protocol
from gpulane.worker.claims import Candidate, Claims, Picker, file_claim
from gpulane.worker.collection import piece_of
from support.results import ASSERTION

PASS, FAIL, SKIP, CRASH, HANG, KILL_WORKER = "passed", "failed", "skipped", "crash", "hang", "kill worker"


class Skip(str):
    """A skip with this reason."""


class FakeExecutor:
    python = interpreter = "python"
    image = None
    renumbers_gpus = False
    env = {}

    def __init__(self, script, *, preload_kills_worker=False, seconds_a_test=0.0):
        self.script, self._preload_kills_worker = script, preload_kills_worker
        self.now = 0.0  # the clock, which only hangs and `seconds_a_test` move
        self.tasks = []  # in the order in which they were sent
        self.beside = []  # for each task, the others that were running when it was sent
        self.tries = Counter()  # by test id, script or command
        self.workers = []
        self.seconds_a_test = seconds_a_test

    def start_worker(self, env):
        self.workers.append(FakeWorker(self, env))
        return self.workers[-1]

    def path_of(self, mount):
        return mount.source

    def explain_kill(self, status=None):
        return None

    def repro(self, command):
        return command

    def close(self):
        for worker in self.workers:
            os.close(worker.fileno())
            os.close(worker.wakeup)

    def events(self, task):
        """Yields the task's events. If the last is no `Ended`, the worker has died."""
        if task.listing:
            yield protocol.Listed(
                tuple(name for name, tests in self.script.items() if isinstance(tests, dict))
            )
            yield protocol.Ended(5, pytest_status=5)
            return
        if task.kind == "pytest":
            yield from self._pytest(task)
            return
        name = task.command or task.file
        action = self._action(name, self.script[name], task, [])
        yield self._exit(action, task) if action in (CRASH, HANG) else protocol.Ended(int(action != PASS))

    def _pytest(self, task):
        if self._preload_kills_worker and task.preload != () and task.isolation == "fork":
            yield protocol.Preloading()
            return
        tests, candidates, part_of = {}, [], {}
        for index, part in enumerate(task.parts or [task]):
            found = {f"{part.file}::{name}": actions for name, actions in self.script[part.file].items()}
            in_piece = piece_of(list(found), part.piece, part.pieces)
            own = tuple(test for test in found if test in in_piece)
            yield protocol.Collected(own, len(found), part.file, {}, task.isolation, None, part=index)
            tests, part_of = tests | found, part_of | dict.fromkeys(own, index)
            file, split = (file_claim(part.file, part.piece), part.split) if task.parts else (None, True)
            if not (task.parts and part.finished):
                candidates += [Candidate(test, file, split) for test in own if test not in part.done]
        earlier, status = [], 0
        for test in task.repeat or _picked(task, candidates):
            yield protocol.Started(test, part_of[test])
            self.now += self.seconds_a_test
            action = self._action(test, tests[test], task, earlier)
            if action == KILL_WORKER:
                return
            if action in (CRASH, HANG):
                yield self._exit(action, task)
                return
            failure = action if isinstance(action, Failure) else ASSERTION if action == FAIL else None
            outcome, reason = (SKIP, str(action)) if isinstance(action, Skip) else (action, "")
            yield protocol.Finished(test, FAIL if failure else outcome, failure=failure, reason=reason)
            status |= failure is not None
            earlier.append(test.partition("::")[2])
        yield protocol.Ended(status, seconds=self.seconds_a_test * len(earlier), pytest_status=status)

    def _action(self, name, actions, task, earlier):
        self.tries[name] += 1
        if isinstance(actions, list):
            actions = actions[min(self.tries[name], len(actions)) - 1]
        return actions(task, earlier) if callable(actions) else actions

    def _exit(self, action, task):
        if action == CRASH:
            return protocol.Ended(-signal.SIGSEGV)
        limits = [(task.timeout, "timeout"), (task.silence, "silence"), (task.job_seconds_left, "job")]
        seconds, limit = min(each for each in limits if each[0] is not None)
        self.now += seconds
        return protocol.Ended(-signal.SIGKILL, limit, seconds, seconds)


def _picked(task, candidates):
    if not task.claims:
        yield from (candidate.test for candidate in candidates)
        return
    with contextlib.closing(Claims(task.claims)) as claims:
        picker = Picker(claims, task.process, candidates)
        yield from iter(lambda: picker.take_own() or picker.take_from_others(), None)


class FakeWorker:
    """Gives one event at each poll, so that busy workers take turns."""

    def __init__(self, executor, env):
        self._executor, self.env = executor, env
        self._readable, self.wakeup = os.pipe()  # holds a byte while there is something to receive
        self._events = iter(())
        self.task = None

    def fileno(self):
        return self._readable

    def send(self, data):
        task = msgspec.json.decode(data, type=protocol.Task)
        if not task.listing:
            self._executor.tasks.append(task)
            self._executor.beside.append([worker.task for worker in self._executor.workers if worker.task])
        self.task, self._events = task, self._executor.events(task)
        os.write(self.wakeup, b".")

    def receive(self):
        event = next(self._events, None)
        if event is None or isinstance(event, protocol.Ended):
            self.task = None
            os.read(self._readable, 1)
        return None if event is None else msgspec.json.encode(event) + b"\n"

    def errors(self):
        return ""

    def close(self):
        self._events = iter(())
        os.write(self.wakeup, b".")
