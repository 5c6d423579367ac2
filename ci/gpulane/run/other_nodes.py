"""The side of every node but the first: it is set up like any job, and runs the tasks that it is sent."""

import os
import select
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpulane.model.attempts import BodyRecord, EndStatus, Fault
from gpulane.results.folder import DiskReserve
from gpulane.run.context import JobContext
from gpulane.run.node_messages import Message, encode
from gpulane.run.protocol import Ended, Event, Task
from gpulane.run.recording import Recorder
from gpulane.run.resuming import RemainingWork
from gpulane.util.secrets import redactor

POLL_SECONDS = 0.1
_OUTPUT_TAIL = 2000


class FaultSender(Recorder):
    """Stores nothing, since a job has one attempt, which the first node writes."""

    def __init__(self, out: Path, logs: Path) -> None:
        self.out, self.logs = out, logs
        logs.mkdir(parents=True, exist_ok=True)

    def append(self, record: BodyRecord) -> None:
        if isinstance(record, Fault):
            _tell(Message("fault", redactor().record(record)))

    def check(self) -> None:
        pass

    def end(self, status: EndStatus, reserve: DiskReserve) -> bool:
        return True


def serve(context: JobContext, work: RemainingWork) -> None:
    _tell(Message("ready"))
    lines = _lines()
    for line in lines:
        context.cancellation.check()
        if line:
            with context.open_pool(context.env) as pool:
                pool.start(_own_share(context, msgspec.json.decode(line, type=Task)), _tell_failure)
                while next(lines, b"") is None:
                    context.poll(pool)
            _tell(Message("stopped"))


def _own_share(context: JobContext, task: Task) -> Task:
    """Gives the task this node's GPUs. The first node keeps the time."""
    return replace(
        task,
        env={**task.env, **context.devices.env()},
        log=str(Path(task.log).with_suffix(f".node-{task.node}")),
        timeout=None,
        silence=None,
        job_seconds_left=None,
        limit_file="",
    )


def _lines() -> Iterator[bytes | None]:
    """Yields each line of the input, and None whenever none has come for a moment."""
    unread = b""
    while True:
        if not select.select([0], [], [], POLL_SECONDS)[0]:
            yield None
        elif data := os.read(0, 1 << 16):
            *lines, unread = (unread + data).split(b"\n")
            yield from lines
        else:
            return


def _tell_failure(event: Event) -> None:
    if isinstance(event, Ended) and event.status != 0:
        _tell(Message("failed", output=event.refusal or event.output[-_OUTPUT_TAIL:]))


def _tell(message: Message) -> None:
    with open(1, "wb", closefd=False) as output:
        output.write(encode(message))
