"""Runs a script under torchrun, as one test."""

from gpulane.model.attempts import Fault, Result, SpanKind
from gpulane.model.phrases import listing
from gpulane.model.root_causes import make_finding
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.exit_status import script_failure
from gpulane.run.pool import Pool
from gpulane.run.protocol import Task
from gpulane.run.resuming import RemainingWork
from gpulane.run.suites.unrun_tests import dropped_result, unrun_tests
from gpulane.run.torchrun import rank_log, torchrun


def run_script(context: JobContext, work: RemainingWork) -> None:
    suite = context.suite
    with context.open_pool(context.env) as pool:
        for tried in range(1 + min(suite.retries, suite.retry_budget)):
            if _try_script(context, pool, "retry" if tried else "tests") or context.seconds_left() == 0:
                break


def script_command(context: JobContext, task: Task) -> list[str]:
    program = torchrun(context.python, task.ranks) if task.ranks else [context.python]
    if task.file.endswith(".sh"):
        program = [*program, "--no-python", "bash"] if task.ranks else ["bash"]
    return [*program, context.from_workdir(task.file), *task.args]


def ran_no_test(context: JobContext, script: str) -> Fault | None:
    path = context.root / script
    source = path.read_bytes() if path.is_file() and path.suffix != ".sh" else b""
    if call := dropped_result(source):
        summary = f"{script} passes whatever its tests say, since it drops the result of {call}"
    elif tests := unrun_tests(source):
        summary = f"No test ran: {script} defines {listing(tests, 3)}, but calls none"
    else:
        return None
    action = (
        f"Run it with pytest, by `paths` in place of `script` in [suite.{context.suite.name}]; "
        "or end it with `unittest.main()` or `sys.exit(pytest.main([__file__]))`."
    )
    return Fault(step="script", finding=make_finding("unknown", None, summary, action=action))


def _try_script(context: JobContext, pool: Pool, kind: SpanKind) -> bool:
    suite = context.suite
    assert suite.script is not None
    task = Task(
        kind="script",
        log=context.new_log(suite.script),
        env=context.devices.env(),
        timeout=suite.timeout,
        file=suite.script,
        args=suite.args,
        ranks=suite.ranks,
    )
    task = context.limited(task)
    context.progress.running(pool, suite.script)
    ended = context.run_alone(pool, task, kind, suite.script)
    context.progress.running(pool, None)
    seconds = round(ended.seconds, 3)
    if ended.status == 0 and not ended.limit:
        passed = Result(test=suite.script, outcome="passed", seconds=seconds)
        context.record(ran_no_test(context, suite.script) or passed)
        return True
    failure, rank = script_failure(ended, task)
    log = task.log if rank is None else rank_log(task.log, rank)
    command = script_command(context, task)
    result = Result(test=suite.script, outcome="failed", seconds=seconds, failure=failure)
    context.record(context.failed_result(result, log, command, context.devices.healthy or ()))
    if ended.limit == "job":
        raise JobTimeoutError
    return False
