"""Makes one attempt at one job: lease, executor, preflight, set-up, tests and tear-down."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpulane.builds.install import installation_for
from gpulane.caches.job import CompileCache
from gpulane.doctor.preflight import before_job
from gpulane.engines.detect import new_manifest
from gpulane.executors.base import WORKER_MOUNT, Executor, ExecutorRequest
from gpulane.executors.opening import job_request, open_executor, prefetch
from gpulane.gpus.leasing import lease
from gpulane.gpus.sampling import GpuSampler
from gpulane.gpus.survey import usable_gpus
from gpulane.images.in_image import started_image
from gpulane.model.attempts import Attempt, EndStatus, Fault, GpuUse, Manifest, Note
from gpulane.model.findings import Finding, FindingError
from gpulane.model.gpus import Gpu
from gpulane.model.plan import Job, Plan
from gpulane.model.rules import Rule
from gpulane.plan.items import whole_item
from gpulane.results.folder import DiskReserve, is_disk_full
from gpulane.results.listings import listed_job, listings_in
from gpulane.run.cancellation import Cancellation
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.devices import Devices, GpusLostError
from gpulane.run.first_node import NodeCommand, NodeFaultError, Nodes
from gpulane.run.measuring import check_torch
from gpulane.run.more_gpus import skipped_for_gpus, wider_work
from gpulane.run.progress import Progress
from gpulane.run.recording import Recorder, disk_full
from gpulane.run.resuming import EarlierAttempts, ended_cleanly
from gpulane.run.setup_commands import prepared
from gpulane.run.sharing.host import Host
from gpulane.run.suites.runners import Runners
from gpulane.triage.explain import Explainer

LEASE_WAIT_SECONDS = 3600.0


@dataclass(kw_only=True)
class RunState:
    """The state that the jobs of one `gpulane run` share."""

    plan: Plan
    root: Path
    out: Path
    rules: Sequence[Rule]
    progress: Progress
    cancellation: Cancellation
    reserve: DiskReserve
    notes: Sequence[str]
    runners: Runners
    host: Host
    node_command: NodeCommand | None = None
    new_recorder: Callable[[Path, Manifest], Recorder] = Recorder
    unstored: list[Attempt] = field(default_factory=list)  # those that a full disk refused in part


class JobRun:
    def __init__(
        self, state: RunState, job: Job, earlier: Sequence[Attempt], on_faulty_gpu: Sequence[str] = ()
    ) -> None:
        self._state, self.job, self._earlier = state, job, earlier
        self._suite, self._target = state.plan.suites[job.suite], state.plan.targets[job.target]
        self._runner = state.runners[self._suite.kind]
        explainer = Explainer(state.rules)
        self.remaining = self._runner.remaining(
            EarlierAttempts(self._listed(earlier), self._suite, earlier, explainer, on_faulty_gpu)
        )
        manifest = new_manifest("run", state.plan.id, job.id, state.plan.commit)
        follows = earlier[-1].manifest.id if earlier else None
        self._manifest = replace(
            manifest,
            follows=follows,
            anew=tuple(self.remaining.anew),
            allow_all_skipped=self._suite.allow_all_skipped is True,
        )
        self._gpus_had: dict[str, int] = {}  # by file, where that is more than the plan gives it
        self._recorder: Recorder | None = None
        self._lost_a_gpu = False
        self._on_faulty_gpu: list[str] = []

    def run(self, instead: Finding | None = None) -> None:
        """Runs the attempt, or records why not. It records its end whatever happens short of SIGKILL."""
        state = self._state
        self._manifest = replace(self._manifest, started=time.time())
        status: EndStatus = "finished"
        try:
            if instead:
                self._open_recorder().append(Fault(step="run", finding=instead))
            else:
                with state.cancellation.immediate():
                    state.progress.begin_job(
                        self.job, sum(not part.finished for part in self.remaining.parts)
                    )
                    self._attempt()
        except KeyboardInterrupt:
            status = "cancelled"
        except JobTimeoutError:
            status = "timeout"
        except FindingError as error:
            self._record_fault(error.finding, node=error.node if isinstance(error, NodeFaultError) else None)
            self._lost_a_gpu = error.finding.cause == "gpu-hardware"
            self._on_faulty_gpu = error.retries if isinstance(error, GpusLostError) else []
        except OSError as error:
            if not is_disk_full(error):
                raise
            self._record_fault(disk_full(error, state.out))
        finally:
            state.progress.end_job()
        recorder = self._open_recorder()
        if not recorder.end(status, state.reserve):
            state.unstored.append(recorder.attempt())

    def go_beside_others(self) -> None:
        """Prepares to run beside other jobs: a pull would stall them, and their progress is interleaved."""
        self._state = dataclasses.replace(self._state, progress=Progress(beside_others=True))
        if self._target.image:
            with contextlib.suppress(FindingError, KeyboardInterrupt), self._state.cancellation.immediate():
                prefetch(self._request())  # the attempt meets the same error, and records it

    def continuation(self) -> "JobRun":
        """Returns the attempt that runs what remains after this one."""
        attempts = [*self._earlier, self._open_recorder().attempt()]
        return JobRun(self._state, self.job, attempts, self._on_faulty_gpu)

    def with_more_gpus(self) -> "JobRun | None":
        """Returns an attempt at the tests that skipped for want of GPUs, if this host can give them more."""
        if not self._manifest.gpus:
            return None
        attempts = [*self._earlier, self._open_recorder().attempt()]
        items = self._listed(attempts).items
        wanted = skipped_for_gpus(items, self._suite, attempts)
        if not wanted or not ended_cleanly(attempts):
            return None
        try:
            usable = len(usable_gpus(self._target.arch))
        except FindingError:
            return None
        most = min(usable, self._target.gpus or usable)
        work = wider_work(items, attempts, wanted, self._gpus_had, most)
        if not work.needed:
            return None
        widths = dict(sorted((part.item.file, part.item.gpus) for part in work.parts))  # the most of each
        wider = JobRun(self._state, replace(self.job, gpus=max(widths.values())), attempts)
        work.retries = wider.remaining.retries
        wider.remaining, wider._gpus_had = work, self._gpus_had | widths
        wider._manifest = replace(wider._manifest, anew=tuple(work.anew))
        self._state.progress.say(f"Tests that skipped for want of GPUs run again with {wider.job.gpus}")
        return wider

    def _listed(self, attempts: Sequence[Attempt]) -> Job:
        return listed_job(self.job, listings_in(attempts), partial(whole_item, self._suite))

    def _request(self, gpus: Sequence[Gpu] = ()) -> ExecutorRequest:
        return job_request(self._state.plan, self.job, self._state.root, self._state.out, gpus)

    def _attempt(self) -> None:
        state = self._state
        with (
            CompileCache(state.plan, self.job, state.root, state.out, self._note) as self._cache,
            self._lease() as leased,
            self._cache.open_executor(open_executor, self._request(leased)) as executor,
        ):
            self._manifest = replace(
                self._manifest,
                gpus=tuple(gpu.id for gpu in leased),
                image=executor.image or started_image(self._target),
            )
            if self._preflight(executor, leased):
                with state.cancellation.deferred(), self._sampling(leased) as sampler:
                    self._run_in(executor, leased, sampler)

    @contextlib.contextmanager
    def _sampling(self, leased: list[Gpu]) -> Iterator[GpuSampler]:
        """Samples the leased GPUs, or without a target all that the tests can see."""
        sampler = GpuSampler(leased, tuple if self._target.arch else partial(usable_gpus, None))
        try:
            yield sampler
        finally:
            sampler.close()
            if count := len(sampler.gpus):
                use = GpuUse(gpus=count, utilisation=sampler.utilisation, peak_memory=sampler.peak_memory)
                self._open_recorder().append(use)

    def _preflight(self, executor: Executor, leased: list[Gpu]) -> bool:
        state = self._state
        findings = before_job(
            state.plan, self.job, root=state.root, out=state.out, gpus=leased, image=executor.image
        )
        return self._passes(findings)

    def _passes(self, findings: Sequence[Finding]) -> bool:
        """Records the findings of a check, and says whether the job may go on."""
        for finding in findings:
            self._record_fault(finding, "doctor")
        self._lost_a_gpu = any(finding.blocking and finding.cause == "gpu-hardware" for finding in findings)
        return not any(finding.blocking for finding in findings)

    @property
    def can_move(self) -> bool:
        """Whether the attempt ended for a GPU that is now blocklisted, and this host has enough others."""
        try:
            return self._lost_a_gpu and len(usable_gpus(self._target.arch)) >= self.job.gpus
        except FindingError:
            return False

    @contextlib.contextmanager
    def _lease(self) -> Iterator[list[Gpu]]:
        arch, least = self._target.arch, self.job.gpus
        if arch is None or arch.vendor == "cpu" or not least:
            yield []
            return
        if self._target.image and len(usable_gpus(arch)) >= least:  # or else the lease says why not
            prefetch(self._request())
        most = least if self._suite.traits.fixed_gpus else max(least, self._target.gpus or 0)
        request = partial(lease, arch, least=least, most=most)
        host, cancellation = self._state.host, self._state.cancellation
        with contextlib.ExitStack() as held:
            leased = None
            while leased is None and host.others_are_working(self.job.id):  # which a wait here would stall
                try:
                    leased = held.enter_context(request(wait=0))
                except FindingError:
                    with cancellation.deferred():
                        host.wait_for_another(self.job.id, cancellation.check)
            if leased is None:
                leased = held.enter_context(request(wait=self._suite.job_timeout or LEASE_WAIT_SECONDS))
            self._manifest = replace(self._manifest, leased=time.time())
            yield leased

    def _run_in(self, executor: Executor, leased: list[Gpu], sampler: GpuSampler) -> None:
        state, limit = self._state, self._suite.job_timeout
        built = installation_for(state.plan, self.job, root=state.root, out=state.out)
        context = JobContext(
            plan=state.plan,
            job=self.job,
            listings=listings_in(self._earlier),
            suite=self._suite,
            target=self._target,
            root=state.root,
            rules=state.rules,
            executor=executor,
            cache=self._cache,
            safe_path=bool(built.shadowed),
            devices=Devices(
                leased, in_container=executor.renumbers_gpus, hidden=self._target.arch is not None
            ),
            sampler=sampler,
            host=state.host,
            recorder=self._open_recorder(),
            progress=state.progress,
            cancellation=state.cancellation,
            deadline=limit and time.monotonic() + limit,
        )
        install = built.steps(executor.interpreter, executor.path_of(WORKER_MOUNT))
        with prepared(context, install) as ready:
            if ready and leased and (self._target.build or self._suite.setup):
                with state.cancellation.immediate():
                    ready = self._passes(check_torch(executor, context.env, leased))
            if ready:
                with (
                    self._cache.in_use(executor, context.env, state.cancellation.immediate),
                    self._other_nodes(context, in_turn=bool(install or self._suite.setup)) as all_ready,
                ):
                    if all_ready:
                        self._runner.run(context, self.remaining)

    def _other_nodes(self, context: JobContext, *, in_turn: bool) -> AbstractContextManager[bool]:
        if self._suite.nodes and (command := self._state.node_command):
            context.nodes = Nodes(context.record, context.cancellation)
            return context.nodes.started(command, context.recorder.logs, in_turn=in_turn)
        if self._suite.nodes:
            self._note(
                f"All ranks of {self._suite.name} ran on one machine; only `gpulane run` spreads them."
            )
        return contextlib.nullcontext(True)

    def _open_recorder(self) -> Recorder:
        """Opens the recorder on first use: once the GPUs and the image are known, or cannot be had."""
        if self._recorder is None:
            self._recorder = self._state.new_recorder(self._state.out, self._manifest)
            for note in self._state.notes:
                self._recorder.append(Note(text=note))
        return self._recorder

    def _note(self, text: str) -> None:
        self._open_recorder().append(Note(text=text))

    def _record_fault(self, finding: Finding, step: str = "run", node: str | None = None) -> None:
        fault = Fault(step=step, finding=finding, node=node)
        with self._state.cancellation.deferred():
            self._open_recorder().append(fault)
        self._state.progress.saw(fault)
