"""The services that every kind of suite uses while its job runs."""

import itertools
import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from gpulane.caches.job import CompileCache
from gpulane.executors.base import Executor
from gpulane.gpus.sampling import GpuSampler
from gpulane.model.attempts import BodyRecord, Environment, Failure, Listing, Note, Result, SpanKind
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Suite, Target
from gpulane.model.rules import Rule
from gpulane.run.cached_pool import new_pool
from gpulane.run.cancellation import Cancellation
from gpulane.run.devices import Devices
from gpulane.run.first_node import Nodes
from gpulane.run.measuring import GpuMeter
from gpulane.run.pool import POLL_SECONDS, Pool
from gpulane.run.progress import Progress
from gpulane.run.protocol import Described, Ended, Event, Listed, Options, Output, Task
from gpulane.run.recording import Recorder
from gpulane.run.refusals import check_accepted
from gpulane.run.sharing.host import Host
from gpulane.run.sharing.limits import slurm_threads
from gpulane.run.spans import Spans
from gpulane.run.torchrun import rank_log
from gpulane.run.variables import JobVariables, command_variables
from gpulane.triage.explain import Explainer
from gpulane.util.secrets import reading_references, told_secrets
from gpulane.util.spelling import as_argument

LOG_NAME_LENGTH = 120
REPORTING_SECONDS = 1.0  # from the end of a test until its result is here
OVERTIME_SECONDS = 15.0  # for workers to fetch stacks once the job's time is up


class JobTimeoutError(Exception):
    pass


@dataclass(kw_only=True)
class JobContext:
    plan: Plan
    job: Job
    suite: Suite
    target: Target
    root: Path
    rules: Sequence[Rule]
    executor: Executor
    cache: CompileCache
    safe_path: bool = False  # keeps the project's root off sys.path, as `pytest` does
    devices: Devices
    sampler: GpuSampler
    host: Host
    recorder: Recorder
    progress: Progress
    cancellation: Cancellation
    deadline: float | None  # on the monotonic clock
    listings: Sequence[Listing] = ()  # of the earlier attempts
    options: Options | None = None  # pytest's, once it has said them
    listed: Listed | None = None  # once pytest has been asked
    _preload_problems: set[str] = field(default_factory=set)
    _described: bool = False
    _log_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    setup_pools: list[Pool] = field(default_factory=list)
    nodes: Nodes | None = None  # the others of its allocation, once they are set up
    variables: JobVariables = field(init=False)
    spans: Spans = field(init=False)

    def __post_init__(self) -> None:
        self.spans = Spans(self.recorder)
        given = {**self.devices.env(), **command_variables(self.suite, self.job)}
        files = (item.file for item in self.job.items)
        self.variables = JobVariables(self.executor, self.target, self.suite, given, files)
        self._gpu_meter = GpuMeter(self.executor, self.devices, self.env, Explainer(self.rules))

    @property
    def env(self) -> dict[str, str]:
        return self.variables.env

    @property
    def preload(self) -> tuple[str, ...] | None:
        return () if self._preload_problems else self.suite.preload

    def stop_preloading(self, problem: str) -> None:
        if problem not in self._preload_problems:
            self._preload_problems.add(problem)
            self.record(Note(text=f"Files run in fresh processes, which is slower: {problem}."))

    def open_pool(self, env: dict[str, str], *, in_root: bool = False) -> closing[Pool]:
        """Opens a pool of workers, which start in the suite's working folder unless `in_root`."""
        suite = self.suite
        folder = {"_GPULANE_WORKDIR": suite.workdir} if suite.workdir and not in_root else {}
        selected = (name for item in self.job.items for name in item.select)
        args = (*suite.args, *(arg for override in suite.overrides for arg in override.args or ()))
        given = (*env.values(), *args, suite.command or "", *suite.setup, *suite.teardown, *selected)
        told = told_secrets((*given, *self.variables.values))
        pool = new_pool(self.executor, {**env, **folder, **told}, self.cache)
        pool.spread = self.nodes.spread if self.nodes else None
        return closing(pool)

    def record(self, record: BodyRecord) -> None:
        self.recorder.append(record)
        self.progress.saw(record)

    def describe(self, event: Described) -> None:
        if not self._described:
            self._described = True
            self.record(Environment(python=event.python, packages=event.packages, driver=self.devices.driver))

    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def limited(self, task: Task) -> Task:
        """Adds to a task the job's limits, its file's variables, and the user's MASTER_PORT, if any."""
        own = self.variables.of_process(None if task.listing else task.file, task.env)
        port = {name: value for name, value in self.env.items() if name == "MASTER_PORT"}
        # The worker limits pytest, and torchrun limits the ranks that share a node.
        is_limited = self.suite.traits.needs_pytest or task.ranks > (self.suite.nodes or 1)
        threads = {name: n for name, n in slurm_threads().items() if not (is_limited or name in self.env)}
        return replace(
            task,
            env={**threads, **port, **own, **task.env},
            gpus_marker=self.suite.gpus_marker or (),
            silence=self.suite.silence_timeout,
            job_seconds_left=self.seconds_left(),
            limit_file=str(self._limit_file) if self.cancellation.expects_time_limit else "",
        )

    @property
    def _limit_file(self) -> Path:
        return self.recorder.logs / "time-is-up"

    def new_log(self, subject: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", subject)[-LOG_NAME_LENGTH:]
        return str(self.recorder.logs / f"{next(self._log_numbers):04}-{name}.log")

    def measured(self, failure: Failure, log: str, gpus: Sequence[int] | None = None) -> Failure:
        """Adds the state of the process's GPUs (by default, all the job's) if the failure blames them."""
        return self._gpu_meter.measured(failure, log, self.devices.healthy or () if gpus is None else gpus)

    def with_log(
        self, failure: Failure, log: str, gpus: Sequence[int] | None = None, seconds: float | None = None
    ) -> Failure:
        """Adds the log and the measurements. The work took `seconds`; by default, all the job's time."""
        positions = self.devices.healthy or () if gpus is None else gpus
        failure = self._gpu_meter.with_kernel_log(self.measured(failure, log, gpus), positions, seconds)
        log = log if failure.rank is None else rank_log(log, failure.rank)
        if self.nodes and (rank := re.search(r"/rank-(\d+)\.log$", log)):
            failure = replace(failure, rank=int(rank[1]), node=self.nodes.node_of(int(rank[1])))
        return replace(failure, log=Path(log).relative_to(self.recorder.out).as_posix())

    def failed_result(self, result: Result, log: str, command: Sequence[str], gpus: Sequence[int]) -> Result:
        assert result.failure is not None
        return replace(
            result,
            failure=self.with_log(result.failure, log, gpus, result.seconds + REPORTING_SECONDS),
            repro=self.repro(shlex.join(command), test=result.test),
            gpus=self.devices.ids(gpus),
        )

    def repro(
        self, command: str, env: dict[str, str] | None = None, *, in_root: bool = False, test: str = ""
    ) -> str:
        """Spells a command with the job's variables, and with those of the file of `test`."""
        own = {**(env or {}), **self.variables.for_repro(test.partition("::")[0])}
        variables = [f"{name}={reading_references(shlex.quote(value))}" for name, value in own.items()]
        if (name := command.partition("=")[0]) in own:  # an override's hash seed beats gpulane's own
            command = re.sub(rf"^{name}=\S* ", "", command)
        line = " ".join([*variables, command])
        if self.suite.workdir and not in_root:
            line = f"(cd {shlex.quote(as_argument(self.suite.workdir))} && {line})"
        return self.executor.repro(line)

    def from_workdir(self, name: str) -> str:
        """Spells a file or node id of the project as a command in the suite's working folder must."""
        path, colons, test = name.partition("::")
        if not self.suite.workdir or os.path.isabs(path):
            return name
        start = os.path.realpath(self.root / self.suite.workdir)
        return as_argument(os.path.relpath(self.root.resolve() / path, start)) + colons + test

    @property
    def python(self) -> str:
        """The tests' Python, as a command in the suite's working folder names it."""
        python = self.executor.python
        return (
            os.path.join(".", self.from_workdir(python)) if self.suite.workdir and "/" in python else python
        )

    def poll(self, pool: Pool) -> None:
        pool.poll(POLL_SECONDS / self.host.jobs**2)
        self.host.take_turns()
        for setup_pool in self.setup_pools:
            setup_pool.poll(0)  # an aborting Jenkins waits until its dead worker is reaped
        self.progress.tick()
        self.devices.follow_kernel_log()
        self.cancellation.check()
        self.recorder.check()
        if self.nodes:
            self.nodes.check()
        if self.cancellation.time_is_up and self.seconds_left() != 0:
            self.deadline = time.monotonic()
            self._limit_file.touch()
        if self.deadline is not None and time.monotonic() > self.deadline + OVERTIME_SECONDS:
            raise JobTimeoutError

    def start_alone(self, pool: Pool, task: Task, kind: SpanKind, subject: str) -> list[Ended]:
        """Starts a task on all the job's GPUs, and shows its output. The list gets its `Ended` event."""
        exits: list[Ended] = []

        def listen(event: Event) -> None:
            if isinstance(event, Output):
                self.progress.echo(event.text)
            elif isinstance(event, Ended):
                exits.append(event)
            elif isinstance(event, Described) and not task.keep_children:  # set-up may yet install more
                self.describe(event)

        gpus = self.devices.ids(self.devices.healthy or ())
        pool.start(task, self.spans.timing(listen, kind, subject, gpus))
        return exits

    def run_alone(self, pool: Pool, task: Task, kind: SpanKind, subject: str) -> Ended:
        exits = self.start_alone(pool, task, kind, subject)
        while not exits:
            self.poll(pool)
        self.progress.end_echo()
        check_accepted(exits[0])
        return exits[0]
