"""Runs a command that shards and retries by itself, and gathers its JUnit."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.attempts import Failure, Fault, Result
from gpulane.model.report import Case
from gpulane.model.root_causes import make_finding
from gpulane.results.junit.reader import read_junit
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.exit_status import failure_of
from gpulane.run.protocol import Ended, Task
from gpulane.run.resuming import RemainingWork
from gpulane.run.suites.junit_results import results_from_reports
from gpulane.run.suites.metrics import record_metrics
from gpulane.run.variables import command_variables
from gpulane.triage.failures import explain_failure
from gpulane.triage.outside_junit import failures_outside_junit
from gpulane.util.errors import InputError

KILLED_IN_A_SHELL = range(129, 160)
PLAIN_COMMAND = re.compile(r"""(?!(exit|cd|source|time|\.) )([\w@%+=:,./*? -]|"[^"$`\\\n]*"|'[^'\n]*')+""")

Stamp = tuple[int, int, int]


def run_command(context: JobContext, work: RemainingWork) -> None:
    suite, job = context.suite, context.job
    assert suite.command is not None
    env = command_variables(suite, job)
    metrics = [glob.escape(suite.metrics)] if suite.metrics else []
    stale = _stamps(context, [*suite.junit, *metrics])
    ended, failure = _run_once(context, env)
    repro = context.repro(as_one_command(suite.command), env)
    if suite.junit:
        _record_junit(context, stale, ended, failure, repro)
    else:
        whole = Result(test=f"{suite.name} {job.shard}/{job.shards}", outcome="passed", seconds=ended.seconds)
        context.record(replace(whole, outcome="failed", failure=failure, repro=repro) if failure else whole)
    if metrics and not failure:
        record_metrics(context, _written(context, metrics, stale), partial(_run_again, context, env, metrics))
    if ended.limit == "job":
        raise JobTimeoutError


def as_one_command(command: str) -> str:
    """Spells a suite's command so that variables can be put before it. Only shell syntax needs a shell."""
    command = command.strip()
    return command if PLAIN_COMMAND.fullmatch(command) else f"bash -eo pipefail -c {shlex.quote(command)}"


def _run_once(context: JobContext, env: dict[str, str]) -> tuple[Ended, Failure | None]:
    suite, log = context.suite, context.new_log("command")
    assert suite.command is not None
    task = context.limited(Task(kind="command", log=log, env=context.devices.env(), command=suite.command))
    with context.open_pool({**env, **context.env}) as pool:
        ended = context.run_alone(pool, task, "tests", suite.name)
    if ended.status == 0 and not ended.limit:
        return ended, None
    return ended, context.with_log(failure_of(ended, task, "The command"), log)


def _run_again(context: JobContext, env: dict[str, str], patterns: Sequence[str]) -> list[Path]:
    stale = _stamps(context, patterns)
    _, failure = _run_once(context, env)
    if failure:
        raise InputError(f"{failure.message} (see {failure.log})")
    return _written(context, patterns, stale)


def _record_junit(
    context: JobContext, stale: dict[Path, Stamp], ended: Ended, failure: Failure | None, repro: str
) -> None:
    written = _written(context, context.suite.junit, stale)
    last: dict[tuple[str | None, str], Result] = {}
    failed_tries = []
    for result in results_from_reports(_read(context, written)):
        if result.failure:
            measured = context.measured(replace(result.failure, measured=ended.measured), repro)
            result = replace(result, failure=measured)
            failed_tries.append(result)
        last[result.classname, result.test] = result
        context.record(replace(result, repro=repro) if result.failure else result)
    failures = [result.failure for result in last.values() if result.failure]
    if failure and not _tests_explain_exit(context, ended, failure, failures):
        context.record(Fault(step="command", failure=failure, repro=repro))
    elif not written:
        summary = f"The command wrote no JUnit file that matches {', '.join(context.suite.junit)}"
        action = f"Correct `junit` in [suite.{context.suite.name}], or find out why the command ran no tests."
        context.record(Fault(step="command", finding=make_finding("unknown", None, summary, action=action)))
    elif failure:
        for finding in failures_outside_junit(failure, failed_tries, context.rules):
            context.record(Fault(step="command", finding=finding, repro=repro))


def _tests_explain_exit(context: JobContext, ended: Ended, failure: Failure, failures: list[Failure]) -> bool:
    """Says whether failed tests explain the exit status. Infrastructure faults alone may hide a real one."""
    if failure.kind != "exit" or ended.status in KILLED_IN_A_SHELL:
        return False
    return any(
        explain_failure(failed, source="", rules=context.rules).verdict != "infra" for failed in failures
    )


def _written(context: JobContext, patterns: Sequence[str], stale: dict[Path, Stamp]) -> list[Path]:
    current = _stamps(context, patterns)
    return sorted((path for path in current if current[path] != stale.get(path)), key=current.__getitem__)


def _stamps(context: JobContext, patterns: Sequence[str]) -> dict[Path, Stamp]:
    stamps = {}
    for pattern in patterns:
        for name in glob.iglob(pattern, root_dir=context.root, recursive=True, include_hidden=True):
            path = context.root / name
            if path.is_file() and path != context.recorder.out / "junit.xml":
                status = path.stat()
                stamps[path] = (status.st_mtime_ns, status.st_ctime_ns, status.st_size)
    return stamps


def _read(context: JobContext, paths: list[Path]) -> Iterator[tuple[str, list[Case]]]:
    for path in paths:
        try:
            yield os.path.relpath(path, context.root), read_junit(path)
        except InputError as error:
            action = "Find out why the command left this file unfinished; its tests are not counted."
            context.record(
                Fault(step="command", finding=make_finding("unknown", None, str(error), action=action))
            )
