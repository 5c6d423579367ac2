"""Runs set-up and tear-down. What set-up starts, such as a server, lives until tear-down is done."""

import contextlib
import shlex
import time
from collections.abc import Iterator, Sequence

from gpulane.model.attempts import Fault
from gpulane.model.findings import FindingError
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.exit_status import failure_of
from gpulane.run.pool import Pool
from gpulane.run.protocol import Ended, Task

CANCELLED_TEARDOWN_SECONDS = 1.5  # a cancelled run has 5 s in all
TEARDOWN_SECONDS = 600.0


@contextlib.contextmanager
def prepared(context: JobContext, install: Sequence[str]) -> Iterator[bool]:
    """Runs set-up, yields whether it worked, and then runs tear-down in any case."""
    with context.open_pool(context.env, in_root=True) as pool:
        context.setup_pool = pool
        try:
            steps = [("install", command) for command in install]
            steps += [("setup", command) for command in context.suite.setup]
            yield all(_set_up(context, pool, step, command) for step, command in steps)
        finally:
            context.spans.stop_all()
            with contextlib.suppress(FindingError):  # the executor is lost, which the job reports
                _tear_down(context, pool)
            context.spans.stop_all()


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
    context.record(
        Fault(
            step=step,
            failure=failure,
            repro=context.repro(f"bash -c {shlex.quote(task.command)}", in_root=True),
        )
    )
    return False
