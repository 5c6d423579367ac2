"""`gpulane run`: chooses jobs, runs them, and reports on them."""

import contextlib
import os
import signal
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec
from msgspec.structs import replace

from gpulane.caches.settings import read_settings
from gpulane.cluster.records import attempts_at
from gpulane.cluster.submissions import VARIABLE as SUBMISSION
from gpulane.cluster.submissions import Submissions
from gpulane.config.project import load_rules
from gpulane.doctor.preflight import before_build
from gpulane.engines.detect import new_manifest
from gpulane.executors.python import find_python
from gpulane.history.hooks import make_hooks
from gpulane.images.in_image import enter
from gpulane.model.attempts import Attempt
from gpulane.model.findings import EXIT_CODES
from gpulane.model.plan import Job, Plan
from gpulane.model.report import Report
from gpulane.model.rules import Rule
from gpulane.model.runs import BaselineOptions, RunRequest
from gpulane.report.builder import ReportHook
from gpulane.report.command import read_run, report_in_folder
from gpulane.results.folder import DiskReserve, is_disk_full, open_lock
from gpulane.run.cancellation import Cancellation
from gpulane.run.flags.arguments import check_arguments, junit_paths
from gpulane.run.flags.listing import listing, scratch_folder
from gpulane.run.flags.run import RunFlags, remove_earlier_junit
from gpulane.run.folder import prepare_folder
from gpulane.run.job import JobRun, RunState
from gpulane.run.node_messages import LOGS_VARIABLE
from gpulane.run.progress import Progress
from gpulane.run.recording import unstored_attempt
from gpulane.run.refusals import is_misuse
from gpulane.run.selection import RunSelection, select_jobs, with_settings
from gpulane.run.sharing.batches import batches
from gpulane.run.sharing.host import Host
from gpulane.run.sharing.limits import max_workers
from gpulane.run.submitted import ending_of, prepare_on_node, serve_first_node, take_submission
from gpulane.run.submitting import find_submitted, submit_jobs
from gpulane.run.suites.runners import RUNNERS, Runners, with_flags
from gpulane.util.errors import InputError

MOST_MOVES = 3  # of one job, away from faulty GPUs


class Ran(NamedTuple):
    report: Report
    exit_code: int
    text: str  # what pytest's options print besides the report
    root: Path  # of the project


def run(request: RunRequest) -> Ran:
    """Runs the request."""
    cancellation = Cancellation()
    cancellation.listen()
    try:
        return _run(request, cancellation)
    except KeyboardInterrupt:  # while planning, when there is nothing to report yet
        raise SystemExit(128 + (cancellation.signal or signal.SIGINT)) from None


def _run(request: RunRequest, cancellation: Cancellation) -> Ran:
    rules = load_rules(request.planning.config)
    planning = request.planning
    selection = select_jobs(request)
    given = msgspec.to_builtins(BaselineOptions(history=planning.history, base=planning.base))
    baseline = selection.baseline = replace(selection.baseline, **given)
    new_hooks = partial(make_hooks, planning.config, rules, history=baseline.history, base=baseline.base)
    new_hooks()  # a mistake in the quarantine file or in --history must show before any test runs
    _check_interpreters(selection)
    read_settings()
    max_workers()
    out = Path(os.path.abspath(request.out))
    if SUBMISSION in os.environ:
        _run_submitted(
            request, selection, out, rules, cancellation, partial(new_hooks, history=None, base=None)
        )
    plan, jobs = selection.plan, tuple(job.id for job in selection.jobs)
    check_arguments(selection, request.paths)
    flags = RunFlags(
        jobs=selection.jobs,
        typed=selection.settings.args or (),
        blocking=partial(_blocking, plan, out, rules, partial(new_hooks, history=None, base=None)),
    )
    if request.list_only:
        return _list_tests(selection, out, rules, cancellation, flags)
    junit = junit_paths(selection)
    with open_lock(out) as lock, cancellation.deferred():
        try:
            with lock.changing():
                shared = lock.claim(plan.id, jobs)
                shared |= find_submitted(out, selection, resume=request.resume)
                earlier = prepare_folder(out, selection, resume=request.resume, shared=shared)
                remove_earlier_junit(junit.values())
            here = submit_jobs(selection, out, planning.config, earlier, rules, cancellation)
            unstored = run_jobs(here, out, earlier, rules, cancellation, RUNNERS, lock.building, flags)
        except OSError as error:  # before any job began
            if not is_disk_full(error):
                raise
            manifest = replace(new_manifest("doctor", plan.id, "disk", plan.commit), serves=jobs)
            unstored = [unstored_attempt(manifest, error, out)]
        if cancellation.signal:  # the kill follows within seconds, which leaves no time to fetch history
            new_hooks = partial(new_hooks, history=None, base=None)
        report = report_in_folder(plan, jobs, out, lock, rules, new_hooks, unstored, junit)
        flags.update_caches(report)
    return Ran(report, _exit_code(report, cancellation), flags.summary(report), selection.root)


def _run_submitted(
    request: RunRequest,
    selection: RunSelection,
    out: Path,
    rules: Sequence[Rule],
    cancellation: Cancellation,
    new_hooks: Callable[[], Sequence[ReportHook]],
) -> NoReturn:
    """Runs inside a Slurm job. The gpulane that submitted it holds the folder, and writes the reports."""
    submission = take_submission(out, request.planning.config, selection, cancellation)
    if not submission.prepares:
        _check_interpreters(selection)
    plan, (job,) = selection.plan, selection.jobs
    blocking = partial(_blocking, plan, out, rules, new_hooks)
    flags = RunFlags(jobs=[job], typed=selection.settings.args or (), blocking=blocking)
    with cancellation.deferred():
        if logs := os.environ.pop(LOGS_VARIABLE, None):
            serve_first_node(selection, out, Path(logs), rules, cancellation)
            raise SystemExit(0)
        if submission.prepares:
            ending = prepare_on_node(selection, submission, out, cancellation)
        else:
            earlier = {job.id: attempts_at(out, plan.id, job.id)}
            unstored = run_jobs(selection, out, earlier, rules, cancellation, flags=flags)
            ending = ending_of([*attempts_at(out, plan.id, job.id), *unstored])
        if not cancellation.signal:
            Submissions(out).end(submission.name, ending)
    raise SystemExit(128 + cancellation.signal if cancellation.signal else 0)


def _list_tests(
    selection: RunSelection, out: Path, rules: Sequence[Rule], cancellation: Cancellation, flags: RunFlags
) -> Ran:
    plan, flags.listed = selection.plan, []
    selection.jobs = [job for job in selection.jobs if plan.suites[job.suite].traits.needs_pytest]
    with scratch_folder(out) as scratch, cancellation.deferred():
        unstored = run_jobs(selection, scratch, {}, rules, cancellation, flags=flags)
        report = read_run(plan, [job.id for job in selection.jobs], scratch, rules, (), unstored)
    report, text = listing(report, flags.listed)
    return Ran(report, _exit_code(report, cancellation), text, selection.root)


def _blocking(
    plan: Plan,
    out: Path,
    rules: Sequence[Rule],
    new_hooks: Callable[[], Sequence[ReportHook]],
    job: Job,
    failed: Collection[str],
) -> set[str]:
    """Returns those of a running job's failed tests that block, by the rules of the final report."""
    findings = read_run(plan, [job.id], out, rules, new_hooks()).findings
    return {test for finding in findings if finding.blocking for test in finding.tests} & set(failed)


def _exit_code(report: Report, cancellation: Cancellation) -> int:
    """Returns the verdict's exit code, or that of wrong usage if pytest refused its arguments."""
    if cancellation.signal:
        return 128 + cancellation.signal
    refused = report.verdict == "unknown" and any(map(is_misuse, report.findings[:1]))
    return InputError.exit_code if refused else EXIT_CODES[report.verdict]


def _check_interpreters(selection: RunSelection) -> None:
    """Checks that each target's Python exists, before anything is written."""
    targets = with_settings(selection.plan, selection.settings).targets
    with contextlib.chdir(selection.root):
        for name in {job.target for job in selection.jobs}:
            if targets[name].image is None and (selection.node_command or not targets[name].slurm):
                find_python(targets[name].python)


def run_jobs(
    selection: RunSelection,
    out: Path,
    earlier: dict[str, list[Attempt]],
    rules: Sequence[Rule],
    cancellation: Cancellation,
    runners: Runners = RUNNERS,
    building: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext,
    flags: RunFlags | None = None,
) -> list[Attempt]:
    """Runs the selected jobs. Returns the attempts that a full disk kept from being stored whole."""
    plan, chosen = with_settings(selection.plan, selection.settings), {job.id for job in selection.jobs}
    plan, misplaced = enter(plan, selection.jobs, out)
    chosen -= misplaced
    progress = Progress()
    if flags:
        runners = with_flags(runners, flags)
    for line in (*selection.notes, *plan.warnings):
        progress.say(line)
    with contextlib.closing(DiskReserve(out)) as reserve:
        state = RunState(
            plan=plan,
            root=selection.root,
            out=out,
            rules=rules,
            progress=progress,
            cancellation=cancellation,
            reserve=reserve,
            notes=selection.notes,
            runners=runners,
            host=Host(),
            node_command=selection.node_command,
        )
        runs = (JobRun(state, job, earlier.get(job.id, [])) for job in plan.jobs if job.id in chosen)
        needed = {job_run.job.id: job_run for job_run in runs if job_run.remaining.needed}
        jobs = [job_run.job for job_run in needed.values()]

        def run_job(job: Job) -> None:
            if flags and job.id in flags.stops:
                needed.pop(job.id).run(instead=flags.stops[job.id])
            else:
                _run_on_healthy_gpus(needed.pop(job.id))

        if jobs and not selection.node_command:  # or else the gpulane that submitted them has seen to it
            jobs = _prepare_jobs(state, jobs, building(), recheck=selection.just_planned)
        for batch in batches(plan, jobs):
            if len(batch) > 1 and flags and state.host.max_workers != 1:
                for job in batch:
                    needed[job.id].go_beside_others()
                state.host.run_side_by_side([(job.id, partial(run_job, job)) for job in batch])
            else:
                for job in batch:
                    run_job(job)
    return state.unstored


def _run_on_healthy_gpus(job_run: JobRun) -> None:
    job_run.run()
    for _ in range(MOST_MOVES):
        if not job_run.can_move:
            break
        job_run = job_run.continuation()
        job_run.run()
    while wider := job_run.with_more_gpus():
        job_run = wider
        job_run.run()


def _prepare_jobs(
    state: RunState, jobs: list[Job], turn: AbstractContextManager[None], *, recheck: bool
) -> list[Job]:
    """Checks this host, gets images and builds, records what fails, and returns the other jobs."""
    plan, root, out = state.plan, state.root, state.out
    with contextlib.suppress(KeyboardInterrupt), state.cancellation.immediate():
        jobs = _without(jobs, before_build(plan, jobs, root=root, out=out))
        if plan.images or plan.builds:
            from gpulane.builds.stage import ensure_builds
            from gpulane.images.stage import ensure_images

            with turn:
                jobs = _without(jobs, ensure_images(plan, jobs, root=root, out=out, recheck=recheck))
                jobs = _without(jobs, ensure_builds(plan, jobs, root=root, out=out, recheck=recheck))
    return jobs  # after a signal too, so that each is recorded as cancelled


def _without(jobs: list[Job], blocked: set[str]) -> list[Job]:
    return [job for job in jobs if job.id not in blocked]
