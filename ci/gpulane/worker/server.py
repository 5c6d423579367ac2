"""Takes tasks one at a time, and runs each in a child process."""

import contextlib
import dataclasses
import gc
import json
import os
import shutil
import signal
import sys
import tempfile
from typing import TYPE_CHECKING, NoReturn

from . import capture_files, huge_pages, processes, rank
from .connection import Connection, shut_down
from .environment import changed, free_port
from .fork_servers import ForkServers
from .frames import Event, new_mark
from .import_effects import ImportEffects
from .machine import Disks
from .packages import installed_packages
from .preload import Preload
from .ranks.coordinator import Coordinator, on_another_node
from .ranks.launcher import LAUNCH
from .supervisor import Supervisor
from .task import Task

if TYPE_CHECKING:  # it needs pytest, which only pytest suites do
    from .quick_start import QuickStart

OLDEST_PYTEST = 7


class Forked(BaseException):
    """Unwinds the server's frames in a child, which then runs pytest and exits as any program does."""

    def __init__(
        self,
        task: Task,
        mark: str,
        files: list[int],
        effects: ImportEffects | None,
        start: "QuickStart | None",
    ) -> None:
        self.task, self.mark, self.files, self.effects, self.start = task, mark, files, effects, start


def main(arguments: list[str]) -> None:
    try:
        Server().serve()
    except Forked as fork:
        child = fork
    from . import session

    session.run(child.task, child.mark, child.files, child.effects, child.start)


class Server:
    def __init__(self) -> None:
        self._connection = Connection()
        self._preload = Preload()
        self._fork_servers = ForkServers(self._connection, self._preload, self._run)
        self._quick_start: QuickStart | None = None
        self._disks = Disks()
        self._heap: list[range] | None = None  # a fork server finds it once
        self._environment = dict(os.environ)  # before any import changes it
        signal.signal(signal.SIGTERM, lambda number, frame: _terminated())
        processes.signal_on_parent_death(signal.SIGTERM)
        processes.adopt_orphans()

    def serve(self) -> NoReturn:
        python = sys.version.split()[0]
        self._connection.send({"event": "described", "python": python, "packages": installed_packages()})
        while task := self._connection.next_task():
            task = dataclasses.replace(task, env={"MASTER_PORT": str(free_port()), **task.env})
            facts = self._run_pytest(task) if task.kind == "pytest" else self._run(task)
            if task.kind == "script" and not task.node:
                facts["ranks"] = rank.read_exits(task)
            self._connection.send({"event": "ended", **facts})
        shut_down()

    def _run_pytest(self, task: Task) -> Event:
        if refusal := _pytest_problem():
            return {"status": 1, "refusal": refusal}
        if task.node:
            return self._run(on_another_node(task))
        if task.ranks and not task.warming:
            return Coordinator(self._connection, task, self._environment).run()
        self._prepare(task)
        if self._preload.problem or (task.preload == [] and self._preload.effects):
            task = dataclasses.replace(task, isolation="fresh", imports=[])
        unshared: list[str] = []
        while culprits := self._fork_servers.prepare(task):
            unshared += culprits
            others = [name for name in task.imports if name not in culprits]
            task = dataclasses.replace(task, imports=others, unshared=[*task.unshared, *culprits])
        if task.warming:
            return {"status": 0, "unshared": unshared}
        facts = self._fork_servers.run(task)
        conflict, task_had_imports = facts.get("conflict"), bool(task.imports)
        task = dataclasses.replace(task, imports=[])
        if facts.get("needs_fresh") and task_had_imports:
            facts = self._fork_servers.run(task)
        if reason := facts.get("needs_fresh"):
            self._send_now({"event": "went-fresh", "reason": reason})
            facts = self._fork_servers.run(dataclasses.replace(task, isolation="fresh"))
        return {**facts, "unshared": unshared, "conflict": conflict}

    def _prepare(self, task: Task) -> None:
        """Does here what would otherwise be done in every child."""
        if not self._quick_start:
            from . import session  # noqa: F401
            from .quick_start import QuickStart

            self._quick_start = QuickStart()
            gc.freeze()
        if modules := self._preload.wanted(task):
            self._fork_servers.close()
            self._send_now({"event": "preloading"})
            self._preload.load(modules, task)
        if modules or self._preload.problem:  # nobody listened if it arose while warming
            self._send_now({"event": "preloaded", "problem": self._preload.problem})

    def _send_now(self, event: Event) -> None:
        self._connection.send(event)
        self._connection.flush()

    def _run(self, task: Task) -> Event:
        mark = new_mark()
        self._disks.begin(task.log)
        if self._quick_start:
            self._quick_start.code.refresh()
        if self._heap is None and _is_forked(task):
            self._heap = huge_pages.heap_ranges()
        reader, writer = os.pipe()
        files = [capture_files.new_file() for _ in capture_files.NAMES if task.kind == "pytest"]
        sys.stdout.flush()
        sys.stderr.flush()
        if (pid := os.fork()) == 0:
            os.close(reader)
            self._become_child(task, writer, mark, files)
        os.close(writer)
        facts = Supervisor(self._connection, task, pid, reader, mark, self._disks, files).run()
        if task.keep_children and processes.has_children():
            _discard_output(reader)
        for descriptor in (reader, *files):
            os.close(descriptor)
        return facts

    def _become_child(self, task: Task, pipe: int, mark: str, files: list[int]) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setsid()  # so that a test that signals its process group spares the worker
        processes.signal_on_parent_death(signal.SIGKILL)
        self._connection.close()
        os.dup2(pipe, 1)
        os.dup2(pipe, 2)
        os.close(pipe)
        if _is_forked(task):
            huge_pages.copy([] if task.listing else self._heap or [])  # a listing touches little
            raise Forked(task, mark, files, self._preload.effects, self._quick_start)
        try:
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            command = _command(task, mark, files)
            os.execve(command[0], command, changed(self._environment, task.env))
        except Exception as error:
            print(f"cannot start the {task.kind}: {error}", file=sys.stderr, flush=True)
        os._exit(127)


def _is_forked(task: Task) -> bool:
    return task.kind == "pytest" and task.isolation == "fork"


def _terminated() -> NoReturn:
    with contextlib.suppress(OSError):
        os.write(2, b"\nThe worker got SIGTERM.\n")  # by which gpulane knows that an abort may follow
    shut_down()


def _pytest_problem() -> str | None:
    try:
        import pytest
    except ImportError as error:
        return f"{sys.executable} cannot import pytest: {error}"
    if getattr(pytest, "version_tuple", (0,))[0] < OLDEST_PYTEST:
        return (
            f"{sys.executable} has pytest {pytest.__version__}, and {OLDEST_PYTEST} is the oldest that works"
        )
    return None


def _command(task: Task, mark: str, files: list[int]) -> list[str]:
    if task.kind == "command":
        bash = shutil.which("bash")
        return [bash, "-eo", "pipefail", "-c", task.command] if bash else ["/bin/sh", "-ec", task.command]
    if task.kind == "script":
        return rank.script_command(task)
    # The list of finished tests can outgrow a command line.
    with tempfile.TemporaryFile("w+") as file:
        json.dump({"task": dataclasses.asdict(task), "mark": mark, "files": files}, file)
        file.seek(0)
        descriptor = os.dup(file.fileno())
    for inherited in (descriptor, *files):
        os.set_inheritable(inherited, True)
    return [
        sys.executable,
        LAUNCH,
        "session" if task.kind == "pytest" else f"compiled.{task.kind}",
        str(descriptor),
    ]


def _discard_output(pipe: int) -> None:
    """Drains the pipe in a child, so that a server that set-up started neither blocks nor gets SIGPIPE."""
    if os.fork() == 0:
        try:
            os.dup2(pipe, 0)
            os.closerange(1, os.sysconf("SC_OPEN_MAX"))
            os.set_blocking(0, True)
            while os.read(0, 1 << 16):
                pass
        finally:
            os._exit(0)
