"""Says how pytest is started: the worker's task, the variables, and the command that repeats a failure."""

import hashlib
import os
import shlex
from collections.abc import Container

from gpulane.plan.suite_files import start_of
from gpulane.run.context import JobContext
from gpulane.run.protocol import Part, Task
from gpulane.run.scheduler import Assignment, FilePart
from gpulane.run.suites.pytest_root import pinning_options
from gpulane.run.torchrun import torchrun

HASH_SEED = "PYTHONHASHSEED"


def pytest_task(context: JobContext, assignment: Assignment, splittable: Container[str] = ()) -> Task:
    parts = assignment.parts_to_collect
    part, gpus, is_session = parts[0], assignment.allocation.gpus, len(assignment.parts) > 1
    item = part.item
    # A retry or a replay also rules out the fork itself as the cause.
    is_fresh = assignment.repeat or any(other.item.isolation == "fresh" for other in parts)
    task = Task(
        kind="pytest",
        log=context.new_log("session" if is_session else item.file),
        env=context.devices.env(gpus),
        timeout=item.timeout,
        args=context.suite.args,
        file=item.file,
        roots=pytest_roots(context),
        piece=item.piece,
        pieces=item.pieces,
        named=item.named,
        select=item.select,
        done=() if assignment.repeat else tuple(part.done),
        repeat=assignment.repeat,
        expected=assignment.expected,
        parts=tuple(_session_part(context, other, splittable) for other in parts if is_session),
        isolation="fresh" if is_fresh else "fork",
        preload=() if item.isolation == "none" else context.preload,
        gpus=len(gpus),
        graph_breaks=context.suite.graph_breaks,
        ranks=item.ranks or 0,
    )
    return context.limited(task)


def _session_part(context: JobContext, part: FilePart, splittable: Container[str]) -> Part:
    item = part.item
    return Part(
        file=item.file,
        piece=item.piece,
        pieces=item.pieces,
        named=item.named,
        select=item.select,
        done=() if part.finished else tuple(part.done),
        finished=part.finished,
        split=item.file in splittable,
        timeout=item.timeout,
        log=context.new_log(item.file),
    )


def listing_task(context: JobContext) -> Task:
    """Makes the task that asks pytest for the suite's files. It sees all the job's GPUs."""
    suite, items, gpus = context.suite, context.job.items, len(context.devices.healthy or ())
    preloads = any(item.isolation == "fork" for item in items)
    task = Task(
        kind="pytest",
        log=context.new_log("collection"),
        env=context.devices.env(),
        timeout=suite.timeout,
        args=suite.args,
        file=items[0].file if items else "",
        roots=pytest_roots(context),
        listing=True,
        preload=context.preload if preloads else (),
        gpus=gpus,
        ranks=min((item.ranks or 1 for item in items), default=1)
        if suite.torchrun
        else 0,  # a conftest may need them
    )
    return context.limited(task)


def pytest_roots(context: JobContext) -> tuple[str, ...]:
    return tuple(dict.fromkeys(start_of(path, context.root) for path in context.suite.paths))


def hash_seed(source: str) -> str:
    """Returns the user's own seed, or else one that all hosts derive alike from `source`. It is never 0."""
    derived = int.from_bytes(hashlib.sha256(source.encode()).digest()) % (2**32 - 1) + 1
    return os.environ.get(HASH_SEED) or str(derived)


def pytest_env(context: JobContext) -> dict[str, str]:
    """Returns the workers' variables. One hash seed makes sets of strings iterate alike in every piece."""
    seed = hash_seed(context.plan.commit or context.plan.id)
    safe_path = {"_GPULANE_SAFE_PATH": "1"} if context.safe_path else {}
    return {HASH_SEED: seed, **safe_path, **context.env}


def pytest_command(context: JobContext, *arguments: str, ranks: int = 0) -> list[str]:
    script = os.path.join(os.path.dirname(context.python), "pytest")
    program = [script] if context.safe_path else [context.python, "-m", "pytest"]
    if ranks:
        program = [
            *torchrun(context.python, ranks),
            *(["--no-python", script] if context.safe_path else program[1:]),
        ]
    seed = [] if HASH_SEED in context.env else [f"{HASH_SEED}={pytest_env(context)[HASH_SEED]}"]
    pinning = pinning_options(context.listed, arguments, context.root) if context.listed else []
    ours = [_from_workdir(context, argument) for argument in (*arguments, *pinning)]
    return [*seed, *program, *ours, *_inherited_options(context), *context.suite.args]


def _from_workdir(context: JobContext, argument: str) -> str:
    option, equals, path = argument.partition("=")
    if option in ("--rootdir", "--confcutdir", "--ignore-glob"):
        return option + equals + context.from_workdir(path)
    return argument if argument.startswith("-") else context.from_workdir(argument)


def _inherited_options(context: JobContext) -> list[str]:
    """Returns what pytest read from gpulane's own environment, which the user's shell may lack."""
    if context.executor.image or "PYTEST_ADDOPTS" in context.env:
        return []
    try:
        return shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    except ValueError:  # pytest has failed on it too
        return []
