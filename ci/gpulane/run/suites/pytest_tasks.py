"""Says how pytest is started: the worker's task, the variables, and the command that repeats a failure."""

import os

from gpulane.run.context import JobContext
from gpulane.run.protocol import Task
from gpulane.run.scheduler import Assignment


def pytest_task(context: JobContext, assignment: Assignment, preload: tuple[str, ...] | None) -> Task:
    (part,) = assignment.parts  # a worker runs one file in each process
    item, gpus = part.item, assignment.allocation.gpus
    task = Task(
        kind="pytest",
        log=context.new_log(item.file),
        env=context.devices.env(gpus),
        timeout=item.timeout,
        args=context.suite.args,
        file=item.file,
        piece=item.piece,
        pieces=item.pieces,
        named=item.named,
        select=item.select,
        done=() if assignment.repeat else tuple(part.done),
        repeat=assignment.repeat,
        # A retry or a replay also rules out the fork itself as the cause.
        isolation="fresh" if assignment.repeat else item.isolation,
        preload=preload,
        gpus=len(gpus),
        graph_breaks=context.suite.graph_breaks,
    )
    return context.limited(task)


def pytest_env(context: JobContext) -> dict[str, str]:
    """Returns the workers' variables. One hash seed makes sets of strings iterate alike in every piece."""
    seed = os.environ.get("PYTHONHASHSEED", "0")
    safe_path = {"GPULANE_SAFE_PATH": "1"} if context.safe_path else {}
    return {"PYTHONHASHSEED": seed, **safe_path, **context.env}


def pytest_command(context: JobContext, *arguments: str) -> list[str]:
    script = os.path.join(os.path.dirname(context.executor.python), "pytest")
    program = [script] if context.safe_path else [context.executor.python, "-m", "pytest"]
    return [*program, *arguments, *context.suite.args]
