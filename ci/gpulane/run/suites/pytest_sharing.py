"""Shares the machine among the files of one pytest job, and runs a file again alone after a clash."""

import copy
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.engines.detect import is_untrusted
from gpulane.model.attempts import BodyRecord, FileUse, Note, Result
from gpulane.model.usage import Footprint
from gpulane.run.context import JobContext
from gpulane.run.protocol import Ended, Event, Finished, Started, Task, Touched, Used
from gpulane.run.resources import Resources
from gpulane.run.scheduler import Assignment, FilePart, Scheduler
from gpulane.run.sharing.contention import CHILDREN, sign_in_skip, sign_of_contention
from gpulane.run.sharing.exits import ExitOverlap
from gpulane.run.sharing.footprints import FootprintCache, never_shares
from gpulane.run.sharing.processes import FIRST_MEMORY_GUESS, RunningProcess
from gpulane.run.sharing.skips import SkipsAlone
from gpulane.run.suites.pytest_room import RoomMeter
from gpulane.triage.explain import Explainer

LOOK_SECONDS = 0.25  # between looks for room while no process ends
RUNS_ALONE = 20  # after a clash; a file then gets another chance
MANY_CLASHES, MANY_CLASHES_SHARE = 4, 1 / 3  # of the processes that shared


@dataclass
class _Try:
    process: RunningProcess
    before: list[tuple[FilePart, FilePart]]  # each of its parts, and a copy from its start
    tests: set[str] = field(default_factory=set)  # that it has run
    sign: str | None = None
    set_aside: list[Result] = field(default_factory=list)  # the failures and skips from that sign on
    is_watched: bool = False  # it reports the paths and ports that it uses
    exiting_since: float | None = None


class JobSharing:
    def __init__(self, context: JobContext, parts: Sequence[FilePart], *, beside_jobs: bool) -> None:
        """Applies to `parts` what is known of their files. `beside_jobs` lets later jobs start meanwhile."""
        self._context, self._host, self._job = context, context.host, context.job.id
        self._beside_jobs, self._explainer = beside_jobs, Explainer(context.rules)
        self._cache = FootprintCache(context.root, context.job, context.suite)
        self._known = {**(context.job.footprints or {}), **self._cache.read()}
        self._measured: dict[str, Footprint] = {}
        self._skips_alone = SkipsAlone(context.root, self._known, context.sampler)
        self._meter = RoomMeter(context, self._known)
        self._workers = context.suite.workers or self._meter.most_workers()
        self._tries: dict[Assignment, _Try] = {}
        self._doubted: dict[str, tuple[str, set[str]]] = {}  # by file: the sign, and the tests in doubt
        self._shared = self._clashes = self._queued = 0
        self._overlap = ExitOverlap(functools.cache(self._needs_quiet))
        self._looked = time.monotonic()
        self.resources = Resources(workers=0)  # as last measured
        # A shared session keeps its files, and their order.
        self._unchecked = [part for part in parts if self._workers > 1 and part.item.isolation != "none"]
        self._runs_alone = {file: one.runs_alone - 1 for file, one in self._known.items() if one.runs_alone}
        for part in self._unchecked:
            item, known = part.item, self._known.get(part.item.file, Footprint())
            seconds = item.seconds if context.job.timed else known.seconds / item.pieces or item.seconds
            alone = item.file in self._runs_alone or self._never_shares(item.file, several_gpus=False)
            # With no leases to keep them apart, the ranks of two files would meet on every GPU.
            alone |= bool(item.ranks) and context.devices.healthy is None and not context.suite.workers
            part.item = replace(item, seconds=seconds, exclusive=item.exclusive or alone)

    @property
    def likely_workers(self) -> int:
        """How many files run at once if each keeps a core busy."""
        by_cores = max(min(self._workers, int(self._host.cores)), len(self._context.devices.healthy or ()))
        return self._context.suite.workers or by_cores

    def next(self, scheduler: Scheduler) -> Assignment | None:
        """Takes from the scheduler what there is room for now."""
        context, host = self._context, self._host
        self._looked = time.monotonic()
        self._meter.read_sample()
        self._check_for_wide_files()
        healthy = context.devices.healthy
        is_packed = not context.suite.workers and (self._workers > len(healthy or [0]) or host.jobs > 1)
        room = self._meter.room() if is_packed else None
        others = [process for process in host.processes if process.job != self._job]
        yields = any(process.exclusive for process in others) or (
            host.waiting_alone and self._job not in host.waiting_alone
        )
        workers = 0 if yields else self._workers
        self.resources = Resources(workers=workers, gpus=healthy, room=room, beside=bool(others))
        assignment = scheduler.next(self.resources) or self._next_beside_exits(scheduler)
        is_stuck = not assignment and scheduler.queue and not scheduler.running and others
        _keep(host.waiting_alone, self._job, bool(is_stuck) and not yields)
        is_alone = any(process.exclusive for process in host.processes) or host.waiting_alone
        has_room = room and room.has_a_core and room.memory >= FIRST_MEMORY_GUESS and self._workers > 1
        _keep(
            host.with_room, self._job, bool(self._beside_jobs and has_room and not (assignment or is_alone))
        )
        return assignment

    def wait(self, scheduler: Scheduler, poll: Callable[[], None]) -> bool:
        """Waits until more may fit. Returns False if nothing that is running could make room."""
        busy = len(scheduler.running)
        may_start = scheduler.queue and self._context.seconds_left() != 0
        if not busy and not (may_start and (self._host.processes or self._host.waiting_alone - {self._job})):
            return False
        poll()
        while busy and len(scheduler.running) == busy and time.monotonic() - self._looked < LOOK_SECONDS:
            poll()
        return True

    def start(self, assignment: Assignment, task: Task, queued: int) -> Task:
        """Counts a process as running, and gives its task a share of the cores."""
        context, host, allocation = self._context, self._host, assignment.allocation
        known = self._known.get(task.file)
        unleased = tuple(gpu.id for gpu in context.sampler.gpus if context.devices.healthy is None)
        process = RunningProcess(
            job=self._job,
            gpus=context.devices.ids(allocation.gpus) or unleased,
            exclusive=allocation.exclusive,
            known=known,
            cores=min(known.cores, 1.0) if known else 1.0,
        )
        before = [(part, copy.copy(part)) for part in assignment.parts]
        self._tries[assignment] = _Try(process, before)
        host.add(process)
        testing = sum(not other.used.exiting for other in host.processes)
        sharers = 1 if allocation.exclusive else min(testing + queued, max(self._workers, testing))
        may_share = not allocation.exclusive and (self._workers > 1 or self._overlap.is_on)
        self._tries[assignment].is_watched, self._queued = may_share, queued
        return replace(task, threads=max(1, int(host.cores / sharers)), shares=may_share)

    def saw(self, assignment: Assignment, event: Event) -> None:
        process = self._tries[assignment].process
        if isinstance(event, Used | Touched):
            process.saw(event)
            if process.used.exiting and self._tries[assignment].exiting_since is None:
                self._tries[assignment].exiting_since = time.monotonic()
                self._looked -= LOOK_SECONDS * self._overlap.is_on
        elif isinstance(event, Started) and process.testing_since is None:
            process.testing_since = time.monotonic()
        elif isinstance(event, Finished):
            process.poisoned |= event.poisoned

    def had_neighbours(self, assignment: Assignment) -> bool:
        return bool(self._tries[assignment].process.neighbours)

    def screened(
        self, assignment: Assignment, records: Iterable[BodyRecord], withhold: Callable[[Result], None]
    ) -> Iterator[BodyRecord]:
        """Passes on a process's records up to the first sign of contention, and then only fatal errors."""
        own = self._tries.get(assignment)
        for record in records:
            if own is None or not (own.sign or isinstance(record, Result)):
                yield record
            elif isinstance(record, Result) and self._counts(record, own):
                self._clear_doubt(record, own)
                yield record
            elif isinstance(record, Result):
                withhold(record)

    def end(self, assignment: Assignment, ended: Ended) -> bool:
        """Counts a process as ended. Returns True if it clashed; its parts are then as it found them."""
        own = self._tries.pop(assignment)
        self._host.processes.remove(own.process)
        self._meter.last_end = time.monotonic()
        self._shared += bool(own.process.neighbours)
        own.process.neighbours.clear()
        if own.exiting_since is not None and self._context.suite.workers:  # `auto` goes by what is free
            self._overlap.saw_exit(time.monotonic() - own.exiting_since, self._queued)
        if own.sign:
            self._run_again_alone(own, own.sign)
        elif not assignment.purpose and len(assignment.parts) == 1 and ended.seconds:
            self._learn(assignment.parts[0], own.process.footprint(ended.seconds, ended.cpu_seconds))
        return own.sign is not None

    def close(self) -> None:
        self._host.processes[:] = [process for process in self._host.processes if process.job != self._job]
        self._host.with_room.discard(self._job)
        self._host.waiting_alone.discard(self._job)
        if self._measured and not is_untrusted():
            self._cache.add(self._measured)

    def _next_beside_exits(self, scheduler: Scheduler) -> Assignment | None:
        if not (self._overlap.is_on and scheduler.queue) or self._clashes:
            return None
        exiting = [
            assignment.allocation
            for assignment, own in self._tries.items()
            if own.is_watched
            and own.exiting_since is not None
            and self._is_measured(own.process, own.exiting_since)
        ]
        if not exiting:
            return None
        self._meter.read_sample()
        return scheduler.next(self._overlap.widened(self.resources, exiting, self._meter.room()))

    def _is_measured(self, process: RunningProcess, since: float) -> bool:
        """Whether the GPU memory that a process has held since then is known."""
        sample = self._context.sampler.latest
        is_told = not process.gpus or process.used.torch_memory is not None
        return is_told or bool(sample and sample.began > since)

    def _needs_quiet(self, file: str) -> bool:
        return file in self._runs_alone or never_shares(self._context.root, file, sees_several_gpus=True)

    def _never_shares(self, file: str, *, several_gpus: bool) -> bool:
        is_auto = not self._context.suite.workers
        return is_auto and never_shares(self._context.root, file, sees_several_gpus=several_gpus)

    def _check_for_wide_files(self) -> None:
        """Finds files that use several GPUs where none are leased, once the sampler has counted them."""
        context = self._context
        if context.devices.healthy is None and len(context.sampler.gpus) > 1:
            while self._unchecked:
                if self._never_shares((part := self._unchecked.pop()).item.file, several_gpus=True):
                    part.item = replace(part.item, exclusive=True)

    def _counts(self, result: Result, own: _Try) -> bool:
        own.tests.add(result.test)
        if not own.process.neighbours and sign_in_skip(result):
            self._skips_alone.add(result.test)
        is_usual = result.outcome == "skipped" and result.test in self._skips_alone
        if result.outcome == "passed" or is_usual or not own.process.neighbours:
            return not own.sign
        if self._context.seconds_left() == 0:  # no run alone could follow
            return True
        fatal = result.failure is not None and self._explainer.is_fatal(result.failure)
        sign = sign_of_contention(result, own.process, fatal=fatal)
        if not sign and (fatal or not own.sign):
            return True
        own.sign = own.sign or sign
        own.set_aside += [result] if sign else []
        return False

    def _run_again_alone(self, own: _Try, sign: str) -> None:
        for part, old in own.before:
            part.done -= own.tests
            part.seconds, part.finished, part.broken = old.seconds, old.finished, old.broken
            part.item = replace(part.item, exclusive=True)
        first = own.set_aside[0]
        file = first.test.partition("::")[0]
        self._doubted[file] = (sign, {result.test for result in own.set_aside})
        what = "failed" if first.failure else "skipped"
        self._context.progress.say(
            f"{first.test} {what} beside other files ({sign}); its file will run alone"
        )
        self._clashes += first.failure is not None and sign != CHILDREN  # that sign alone is too weak
        if self._workers > 1 and self._clashes >= max(MANY_CLASHES, self._shared * MANY_CLASHES_SHARE):
            self._workers = 1
            text = f"{self._clashes} files clashed with others, so the rest of {self._job} ran one at a time."
            self._context.record(Note(text=text))

    def _clear_doubt(self, result: Result, own: _Try) -> None:
        """Notes the first sign that a file's trouble was only its neighbours."""
        file = result.test.partition("::")[0]
        if own.process.exclusive and result.outcome == "passed" and file in self._doubted:
            sign, tests = self._doubted[file]
            if not tests.isdisjoint((result.test, file)):
                del self._doubted[file]
                self._runs_alone[file] = RUNS_ALONE
                text = f"{file} clashed with other files ({sign}), so it ran again alone, and that counts."
                text += f" {result.test} had not passed beside them." if result.test in tests else ""
                self._context.record(Note(text=text))

    def _learn(self, part: FilePart, new: Footprint) -> None:
        file = part.item.file
        old = self._measured.get(file, new)
        footprint = Footprint(
            seconds=round(part.seconds * part.item.pieces, 3),
            cores=max(old.cores, new.cores),
            memory=max(old.memory, new.memory),
            gpu_memory=max(old.gpu_memory, new.gpu_memory),
            runs_alone=self._runs_alone.get(file, 0),
        )
        self._known[file] = self._measured[file] = footprint = self._skips_alone.applied(file, footprint)
        if part.finished:
            self._context.record(FileUse(file=file, footprint=footprint))


def _keep(names: set[str], name: str, wanted: bool) -> None:
    (names.add if wanted else names.discard)(name)
