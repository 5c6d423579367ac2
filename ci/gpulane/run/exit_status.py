"""Turns the way that a process ended into a failure."""

import re
import signal

from msgspec.structs import replace

from gpulane.model.attempts import WORKER_LOST, Failure
from gpulane.run.protocol import Ended, RankExit, Task
from gpulane.run.torchrun import PEER_SYMPTOM

NO_TESTS = 5  # pytest's exit status
LAST_ERROR = re.compile(r"Traceback \(most recent call last\)|terminate called")
# Its thread method prints the stacks between two such lines, and exits.
PYTEST_TIMEOUT = re.compile(r"\+{3} Timeout \+{3,}\n")
RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)


def failure_of(ended: Ended, task: Task, subject: str, moment: str = "") -> Failure:
    """Describes a process that was stopped, was killed, or exited where it should not have."""
    moment = f" {moment}" if moment else ""
    failure = Failure(kind="exit", details=ended.stack, output=ended.output, measured=ended.measured)
    if ended.rank is not None:
        moment += f" (rank {ended.rank})"
        failure = replace(failure, rank=ended.rank)
    if ended.limit:
        return replace(
            failure,
            kind="timeout",
            type="Timeout",
            message=f"{subject} {_limit_message(ended, task)}{moment}",
        )
    if ended.out_of_memory:
        return replace(
            failure, kind="oom", type="SIGKILL", message=f"{subject} was killed for lack of memory{moment}"
        )
    if ended.status is None:
        return replace(
            failure, kind="crash", type=WORKER_LOST, message=f"{subject} died with its worker{moment}"
        )
    if ended.status < 0:
        name = signal_name(-ended.status)
        message = f"{subject} was killed by {name}{moment}"
        return replace(failure, kind="crash", type=name, message=message, details=_fatal_error(ended.output))
    return replace(failure, message=f"{subject} exited with status {ended.status}{moment}")


def running_test_failure(ended: Ended, task: Task) -> Failure:
    """Describes the failure of the test that was running when its process ended."""
    if ended.limit:
        return failure_of(ended, task, "The test")
    if ended.interruption:
        return replace(ended.interruption, output=ended.output, measured=ended.measured)
    failure = failure_of(ended, task, "The test's process")
    if failure.kind != "exit":
        return failure
    if banner := PYTEST_TIMEOUT.search(ended.output):
        message, stacks = "pytest-timeout stopped the test", ended.output[banner.start() :]
        return replace(failure, kind="timeout", type="Timeout", message=message, details=stacks)
    return replace(failure, kind="crash")


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _limit_message(ended: Ended, task: Task) -> str:
    if ended.limit == "silence":
        return f"printed nothing for {task.silence:g} s"
    if ended.limit == "job":
        return "was still running at the job's time limit"
    return f"timed out after {ended.step_seconds:.0f} s"


def _fatal_error(output: str) -> str:
    start = output.rfind("Fatal Python error")
    return output[start:].partition("\nExtension modules:")[0] if start >= 0 else ""


def script_failure(ended: Ended, task: Task) -> tuple[Failure, int | None]:
    """Returns the failure of the rank that failed first, and that rank."""
    failed = [rank for rank in ended.ranks if _failed_by_itself(rank)]
    causes = [rank for rank in failed if not (task.ranks and _lost_a_peer(rank))]
    if causes:
        first = min(causes, key=lambda rank: rank.failed_at)
        output = RANK_PREFIX.sub("", first.output)
        own = Ended(first.status, output=output, out_of_memory=ended.out_of_memory, measured=ended.measured)
        return failure_of(own, task, f"Rank {first.rank}" if task.ranks else "The script"), first.rank
    if ended.limit:
        stacks = [f"Rank {rank.rank}:\n{_stack(rank.output)}" for rank in ended.ranks if rank.hung]
        return replace(failure_of(ended, task, "The script"), details="\n".join(stacks)), None
    if failed:
        failure, rank = _early_exit_failure(ended, min(failed, key=lambda rank: rank.failed_at))
        return replace(failure, measured=ended.measured), rank
    return failure_of(ended, task, "torchrun" if task.ranks else "The script"), None


def _stack(output: str) -> str:
    """Returns a hung rank's stack. The rank was aborted only to make it print this."""
    return _fatal_error(output).partition("\n")[2].strip()


def _failed_by_itself(rank: RankExit) -> bool:
    ended_by_torchrun = rank.stopped and rank.status in (-signal.SIGTERM, -signal.SIGKILL)
    was_raising = LAST_ERROR.search(rank.output) is not None
    # A rank that has raised can still be stopped while it shuts down, after its peers have noticed.
    return rank.status != 0 and not rank.hung and (was_raising or not ended_by_torchrun)


def _lost_a_peer(rank: RankExit) -> bool:
    errors = LAST_ERROR.split(rank.output)
    return len(errors) > 1 and PEER_SYMPTOM.search(errors[-1]) is not None


def _early_exit_failure(ended: Ended, first: RankExit) -> tuple[Failure, int]:
    """Blames the rank that exited early. Ranks share one host, so a lost connection is no network fault."""
    silent = [rank for rank in ended.ranks if not _lost_a_peer(rank)]
    gone = [rank for rank in silent if rank.status == 0] or silent
    if not gone:
        message = f"Rank {first.rank} lost its connection to another rank"
        return Failure(kind="crash", message=message, output=first.output), first.rank
    exited = min(gone, key=lambda rank: rank.failed_at)
    message = f"Rank {exited.rank} left while rank {first.rank} still needed it"
    return Failure(kind="crash", message=message, output=exited.output), exited.rank
