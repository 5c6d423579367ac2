"""Runs set-up and tear-down. What set-up starts, such as a server, lives until tear-down is done."""

import contextlib
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpulane.engines.trust import missing_secrets
from gpulane.model.attempts import Fault, Note
from gpulane.model.findings import FindingError
from gpulane.run.artifacts import Artifacts
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.exit_status import failure_of
from gpulane.run.pool import Pool
from gpulane.run.protocol import Ended, Task
from gpulane.run.variables import HANDOVER, read_handover

CANCELLED_TEARDOWN_SECONDS = 1.5  # a cancelled run has 5 s in all
TEARDOWN_SECONDS = 600.0


@contextlib.contextmanager
def prepared(context: JobContext, install: Sequence[str]) -> Iterator[bool]:
    """Runs set-up, yields whether it worked, and then runs tear-down in any case."""
    if missing := missing_secrets(context.suite, context.plan.images.values()):
        context.record(Note(text=missing))
    with _keeping_artifacts(context), contextlib.ExitStack() as held:
        handover = held.enter_context(_handover_file(context))
        _open_pool(context, held, handover)
        try:
            yield _set_up_all(context, install, held, handover)
        finally:
            context.spans.stop_all()
            with contextlib.suppress(FindingError):  # the executor is lost, which the job reports
                _tear_down(context, context.setup_pools[-1])
            context.spans.stop_all()


@contextlib.contextmanager
def _keeping_artifacts(context: JobContext) -> Iterator[None]:
    """Afterwards keeps the suite's artifacts, whether it passed or not. A cancelled run has no time to."""
    if not context.suite.artifacts:
        yield
        return
    artifacts = Artifacts(context.root, context.suite.artifacts, context.recorder.out, context.recorder.logs)
    try:
        yield
    finally:
        for record in () if context.cancellation.signal else artifacts.keep():
            context.record(record)
            if context.cancellation.signal:
                break


@contextlib.contextmanager
def _handover_file(context: JobContext) -> Iterator[Path | None]:
    """Makes the file where a container sees it too. It may hold secrets, so it is not among the logs."""
    if not context.suite.setup:
        yield None
        return
    path = _handover_path(context)
    path.touch(0o600)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def _handover_path(context: JobContext) -> Path:
    return context.recorder.out.absolute() / f".{context.recorder.logs.name}.env"


def _open_pool(context: JobContext, held: contextlib.ExitStack, handover: Path | None) -> None:
    env = {**context.env, HANDOVER: str(handover)} if handover else {**context.env}
    context.setup_pools.append(held.enter_context(context.open_pool(env, in_root=True)))


def _set_up_all(
    context: JobContext, install: Sequence[str], held: contextlib.ExitStack, handover: Path | None
) -> bool:
    steps = [("install", command) for command in install]
    steps += [("setup", command) for command in context.suite.setup]
    for step, command in steps:
        worked = _set_up(context, context.setup_pools[-1], step, command)
        # Tear-down may need what a failed step wrote, but that failure is the one to report.
        with contextlib.suppress(*() if worked else (FindingError,)):
            if handover and context.variables.hand_over(read_handover(handover)):
                _open_pool(context, held, handover)  # a worker learns its secrets when it starts
        if not worked:
            return False
    context.variables.end_setup()
    return True


def _task(context: JobContext, step: str, command: str) -> Task:
    return Task(
        kind="command",
        log=context.new_log(step),
        env=context.devices.env(),
        command=command,
        keep_children=True,
    )


def _set_up(context: JobContext, pool: Pool, step: str, command: str) -> bool:
    context.progress.say(f"{step}: {command}")
    task = context.limited(_task(context, step, command))
    ended = context.run_alone(pool, task, "setup", step)
    worked = _check_exit(context, step, task, ended)
    if ended.limit == "job":
        raise JobTimeoutError
    return worked


def _tear_down(context: JobContext, pool: Pool) -> None:
    """Runs tear-down under its own time limit, since it also follows a cancellation or the job's limit."""
    deadline = time.monotonic() + TEARDOWN_SECONDS
    for command in context.suite.teardown:
        context.progress.say(f"teardown: {command}")
        task = _task(context, "teardown", command)
        exits = context.start_alone(pool, task, "teardown", "teardown")
        while not exits and time.monotonic() < deadline:
            if context.cancellation.signal:
                deadline = min(deadline, time.monotonic() + CANCELLED_TEARDOWN_SECONDS)
            pool.poll()
        context.progress.end_echo()
        if not exits:
            if not context.cancellation.signal:
                _check_exit(
                    context, "teardown", task, Ended(None, limit="timeout", step_seconds=TEARDOWN_SECONDS)
                )
            return
        _check_exit(context, "teardown", task, exits[0])


def _check_exit(context: JobContext, step: str, task: Task, ended: Ended) -> bool:
    if ended.status == 0 and not ended.limit:
        return True
    failure = context.with_log(failure_of(ended, task, f"The {step} command"), task.log)
    handover = _handover_path(context)
    hands_over = HANDOVER in task.command or (handover.is_file() and handover.stat().st_size)
    unread = {HANDOVER: os.devnull} if hands_over else None
    context.record(
        Fault(
            step=step,
            failure=failure,
            repro=context.repro(f"bash -c {shlex.quote(task.command)}", unread, in_root=True),
        )
    )
    return False
