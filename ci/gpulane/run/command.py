"""`gpulane run`: chooses jobs, runs them one after another, and reports on them."""

import contextlib
import os
import signal
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpulane.config.project import load_rules
from gpulane.doctor.preflight import before_build
from gpulane.engines.detect import new_manifest
from gpulane.executors.python import find_python
from gpulane.history.hooks import make_hooks
from gpulane.model.attempts import Attempt
from gpulane.model.findings import EXIT_CODES
from gpulane.model.plan import Job
from gpulane.model.report import Report
from gpulane.model.rules import Rule
from gpulane.model.runs import BaselineOptions, RunRequest
from gpulane.report.command import report_run
from gpulane.results.folder import DiskReserve, is_disk_full
from gpulane.run.cancellation import Cancellation
from gpulane.run.folder import prepare_folder
from gpulane.run.job import JobRun, Session
from gpulane.run.progress import Progress
from gpulane.run.recording import unstored_attempt
from gpulane.run.refusals import is_misuse
from gpulane.run.selection import RunSelection, choose, with_settings
from gpulane.run.suites.runners import RUNNERS, Runners
from gpulane.util.errors import InputError

__all__ = ["run", "run_jobs"]

MOST_MOVES = 3  # of one job, away from faulty GPUs


def run(request: RunRequest) -> tuple[Report, int]:
    """The report, and the exit code."""
    cancellation = Cancellation()
    cancellation.listen()
    try:
        return _run(request, cancellation)
    except KeyboardInterrupt:  # while planning, when there is nothing to report yet
        raise SystemExit(128 + (cancellation.signal or signal.SIGINT)) from None


def _run(request: RunRequest, cancellation: Cancellation) -> tuple[Report, int]:
    rules = load_rules(request.planning.config)
    planning = request.planning
    choice = choose(request)
    given = msgspec.to_builtins(BaselineOptions(history=planning.history, base=planning.base))
    against = choice.against = replace(choice.against, **given)
    hooks = make_hooks(planning.config, rules, history=against.history, base=against.base)
    _check_interpreters(choice)
    out = Path(os.path.abspath(request.out))
    plan, jobs = choice.plan, tuple(job.id for job in choice.jobs)
    with cancellation.deferred():
        try:
            earlier = prepare_folder(out, choice, resume=request.resume)
            unstored = run_jobs(choice, out, earlier, rules, cancellation)
        except OSError as error:  # before any job began
            if not is_disk_full(error):
                raise
            manifest = replace(new_manifest("doctor", plan.id, "disk", plan.commit), serves=jobs)
            unstored = [unstored_attempt(manifest, error, out)]
        if cancellation.signal:  # the kill follows within seconds, which leaves no time to fetch history
            hooks = make_hooks(planning.config, rules, history=None, base=None)
        report = report_run(plan, jobs, out, rules, hooks, unstored)
    return report, 128 + cancellation.signal if cancellation.signal else _exit_code(report)


def _exit_code(report: Report) -> int:
    """Only pytest can judge its arguments, so that mistake is found late, and has a report."""
    return InputError.exit_code if any(map(is_misuse, report.findings[:1])) else EXIT_CODES[report.verdict]


def _check_interpreters(choice: RunSelection) -> None:
    """Before anything is written, since this is a mistake in the call."""
    targets = with_settings(choice.plan, choice.settings).targets
    with contextlib.chdir(choice.root):
        for name in {job.target for job in choice.jobs}:
            if targets[name].image is None:
                find_python(targets[name].python)


def run_jobs(
    choice: RunSelection,
    out: Path,
    earlier: dict[str, list[Attempt]],
    rules: Sequence[Rule],
    cancellation: Cancellation,
    runners: Runners = RUNNERS,
) -> list[Attempt]:
    """Returns the attempts that a full disk refused in part."""
    plan, chosen = with_settings(choice.plan, choice.settings), {job.id for job in choice.jobs}
    progress = Progress()
    for line in (*choice.notes, *plan.warnings):
        progress.say(line)
    with contextlib.closing(DiskReserve(out)) as reserve:
        session = Session(
            plan=plan,
            root=choice.root,
            out=out,
            rules=rules,
            progress=progress,
            cancellation=cancellation,
            reserve=reserve,
            notes=choice.notes,
            runners=runners,
        )
        runs = (JobRun(session, job, earlier.get(job.id, [])) for job in plan.jobs if job.id in chosen)
        needed = {job_run.job.id: job_run for job_run in runs if job_run.remaining.needed}
        jobs = [job_run.job for job_run in needed.values()]
        for job in _made_ready(session, jobs, recheck=choice.just_planned):
            _run_on_sound_gpus(needed.pop(job.id))
    return session.unstored


def _run_on_sound_gpus(job_run: JobRun) -> None:
    job_run.run()
    for _ in range(MOST_MOVES):
        if not job_run.can_move:
            return
        job_run = job_run.continuation()
        job_run.run()


def _made_ready(session: Session, jobs: list[Job], *, recheck: bool) -> list[Job]:
    """Checks this host, and gets the images and builds. A step that fails has recorded why."""
    plan, root, out = session.plan, session.root, session.out
    with contextlib.suppress(KeyboardInterrupt), session.cancellation.immediate():
        jobs = _without(jobs, before_build(plan, jobs, root=root, out=out))
        if plan.images or plan.builds:
            from gpulane.builds.stage import ensure_builds
            from gpulane.images.stage import ensure_images

            jobs = _without(jobs, ensure_images(plan, jobs, root=root, out=out, recheck=recheck))
            jobs = _without(jobs, ensure_builds(plan, jobs, root=root, out=out, recheck=recheck))
    return jobs  # after a signal too, so that each is recorded as cancelled


def _without(jobs: list[Job], blocked: set[str]) -> list[Job]:
    return [job for job in jobs if job.id not in blocked]
