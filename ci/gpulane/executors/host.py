"""The executor that runs commands directly on this host."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from gpulane.executors.base import WORKER_FOLDER, Channel, ExecutorRequest
from gpulane.executors.python import find_python
from gpulane.executors.workers import Workers
from gpulane.model.findings import Finding
from gpulane.model.images import Mount
from gpulane.model.root_causes import make_finding
from gpulane.util.errors import InputError
from gpulane.util.processes import KILLED, Completed, OnOutput, Variables, environment, run_process
from gpulane.util.secrets import NAMED_SECRETS


class HostExecutor:
    renumbers_gpus = False

    def __init__(self, request: ExecutorRequest) -> None:
        self._request = request
        self._changes = {**dict.fromkeys(request.withheld), "PATH": self._search_path()}
        self._workers: Workers | None = None  # made late, since it adopts every orphan of this process
        self._memory_kills = out_of_memory_kills()
        self.python = request.python or "python"
        self.image: str | None = None
        self.env: Mapping[str, str] = environment(self._changes)

    @property
    def interpreter(self) -> str:
        return find_python(self._request.python, self._request.root)

    def _search_path(self) -> str:
        """A PATH on which `python` and `pip` are the tests' own, though no environment was activated."""
        folders = os.get_exec_path()
        try:
            own = os.path.dirname(self.interpreter)
            if self._request.python_first or own not in folders:
                folders.insert(0, own)
        except InputError:  # a machine that only builds may not have it
            if self._request.needs_python:
                raise
        return os.pathsep.join(folders)

    def path_of(self, mount: Mount) -> str:
        return mount.source

    def run(
        self, argv: Sequence[str], env: Variables, *, timeout: float | None, on_output: OnOutput | None = None
    ) -> Completed:
        changes = {**self._changes, **env}
        return run_process(argv, changes, cwd=self._request.root, timeout=timeout, on_output=on_output)

    def start_worker(self, env: Mapping[str, str]) -> Channel:
        return self.start([self.interpreter, str(WORKER_FOLDER / "launch.py")], env)

    def start(self, argv: Sequence[str], env: Variables) -> Channel:
        """Starts a command that becomes a worker."""
        self._workers = self._workers or Workers()
        named = [*self._request.secrets, *filter(None, (each.get(NAMED_SECRETS) for each in (self.env, env)))]
        secrets = {NAMED_SECRETS: ",".join(named)} if named else {}
        return self._workers.start(argv, {**self._changes, **env, **secrets}, self._request.root)

    def explain_kill(self, status: int = KILLED) -> Finding | None:
        if self._workers:
            self._workers.kill_orphans()
        before, self._memory_kills = self._memory_kills, out_of_memory_kills()
        if status != KILLED or before == self._memory_kills:
            return None
        verdict = self._request.oom_verdict
        victim = "the build" if verdict == "build" else "a test process"
        return make_finding(verdict, "oom", f"The kernel killed {victim} for lack of memory")

    def repro(self, command: str) -> str:
        return command

    def close(self) -> None:
        if self._workers:
            self._workers.close()


def open_executor(request: ExecutorRequest) -> closing[HostExecutor]:
    return closing(HostExecutor(request))


def out_of_memory_kills() -> int | None:
    """How many processes the kernel has killed for memory in this control group, or else on this host."""
    counters = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:
                counters.append(Path(f"/sys/fs/cgroup{group}/memory.events"))
            elif controllers == "memory":
                counters.append(Path(f"/sys/fs/cgroup/memory{group}/memory.oom_control"))
    for counter in (*counters, Path("/proc/vmstat")):
        with suppress(OSError):
            for line in counter.read_text().splitlines():
                if line.startswith("oom_kill "):
                    return int(line.split()[1])
    return None
