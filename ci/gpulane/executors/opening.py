"""Opens the place where a job runs."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import chdir, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpulane.engines.trust import withheld_variables
from gpulane.executors.base import Channel, Executor
from gpulane.executors.python import find_python
from gpulane.executors.workers import WORKER_FOLDER, Workers, out_of_memory_kills
from gpulane.model.findings import Finding
from gpulane.model.gpus import Gpu
from gpulane.model.plan import Job, Plan
from gpulane.model.root_causes import make_finding


class HostExecutor:
    def __init__(self, python: str, root: Path, withheld: Collection[str]) -> None:
        self._python, self._withheld = python, withheld
        self._workers = Workers(python, root)
        self._memory_kills = out_of_memory_kills()

    def start_worker(self, env: Mapping[str, str]) -> Channel:
        inherited = {name: value for name, value in os.environ.items() if name not in self._withheld}
        # So that `python` in a command is the tests' own, though no environment was activated.
        folders = inherited.get("PATH", os.defpath).split(os.pathsep)
        if (own := os.path.dirname(self._python)) not in folders:
            inherited["PATH"] = os.pathsep.join([own, *folders])
        return self._workers.start({**inherited, **env})

    def explain_kill(self) -> Finding | None:
        self._workers.kill_orphans()
        before, self._memory_kills = self._memory_kills, out_of_memory_kills()
        if before == self._memory_kills:
            return None
        return make_finding("test", "oom", "The kernel killed a test process for lack of memory")

    def repro(self, command: str) -> str:
        return command

    def close(self) -> None:
        self._workers.close()


@dataclass(frozen=True)
class OpenExecutor:
    executor: Executor
    python: str  # as repro commands name it
    interpreter: str
    worker_folder: str
    image: str | None = None


@contextmanager
def open_executor(plan: Plan, job: Job, root: Path, out: Path, gpus: Sequence[Gpu]) -> Iterator[OpenExecutor]:
    """The Docker client takes long to import, so jobs without an image do without it."""
    target = plan.targets[job.target]
    if target.image:
        from gpulane.executors.docker import WORKER_MOUNT, open_container

        with open_container(plan, job, root=root, out=out, gpus=gpus) as container:
            yield OpenExecutor(
                container, container.python, container.python, WORKER_MOUNT.target, container.image
            )
        return
    with chdir(root):
        python = find_python(target.python)
    with closing(HostExecutor(python, root, withheld_variables(plan.images.values()))) as host:
        yield OpenExecutor(host, target.python or "python", python, str(WORKER_FOLDER))
