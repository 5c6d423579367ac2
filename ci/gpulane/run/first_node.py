"""The first node's side: starts gpulane on the other nodes, and gives them every task that has ranks."""

import contextlib
import select
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpulane.clients.slurm import SlurmError, allocated_nodes, step_on
from gpulane.executors.base import Channel
from gpulane.executors.workers import Workers
from gpulane.model.attempts import BodyRecord, Fault
from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.root_causes import make_finding
from gpulane.run.aborts import Listener
from gpulane.run.cancellation import Cancellation
from gpulane.run.node_messages import LOGS_VARIABLE, STOP, decode
from gpulane.run.protocol import Ended, Event, Task, encode_task

POLL_SECONDS = 0.1
ANSWER_SECONDS = 120.0
SIGNAL_SECONDS = 10.0  # Slurm ends the job of a failed node, and says so with a signal
TEARDOWN_SECONDS = 660.0


@dataclass(frozen=True)
class NodeCommand:
    """The command that this job was started with, which the other nodes run too."""

    argv: Sequence[str]
    env: Mapping[str, str]
    root: Path


@dataclass(eq=False)
class _Node:
    name: str
    channel: Channel
    unread: bytes = b""
    busy: bool = True
    gone: bool = False
    has_fault: bool = False
    failed: tuple[float, str] | None = None  # when its torchrun did, and the output


class Nodes:
    def __init__(self, record: Callable[[BodyRecord], None], cancellation: Cancellation) -> None:
        self._record, self._cancellation = record, cancellation
        self._names: list[str] = []
        self._others: list[_Node] = []
        self._ranks = 0  # of the latest task

    @contextlib.contextmanager
    def started(self, command: NodeCommand, logs: Path, *, in_turn: bool) -> Iterator[bool]:
        """Yields whether every node is set up. With `in_turn`, no two do that at once in the checkout."""
        try:
            self._names = allocated_nodes()
        except SlurmError as error:
            raise FindingError(make_finding("infra", "scheduler", str(error))) from None
        with contextlib.closing(Workers()) as steps:
            for name in self._names[1:]:
                env = {**command.env, LOGS_VARIABLE: str(logs / f"{logs.name}-{name}")}
                argv = [*step_on(name), "--export=ALL", *command.argv]
                self._others.append(_Node(name, steps.start(argv, env, command.root)))
                if in_turn and not self._await_set_up():
                    break
            seconds = SIGNAL_SECONDS  # for their tear-down, if the job stops early
            try:
                yield self._await_set_up()
                seconds = TEARDOWN_SECONDS
            finally:
                for node in self._others:
                    node.channel.close()
                self._wait(lambda: all(node.gone for node in self._others), seconds)

    def node_of(self, rank: int) -> str | None:
        return self._names[rank * len(self._names) // self._ranks] if rank < self._ranks else None

    def spread(self, task: Task, listener: Listener) -> tuple[Task, Listener]:
        """Sends the task to the other nodes, and returns this node's share of it."""
        if not task.ranks or task.warming:
            return task, listener
        with socket.create_server(("", 0)) as unused:
            env = {"MASTER_PORT": str(unused.getsockname()[1]), **task.env}
        task = replace(task, nodes=len(self._names), master=socket.gethostname(), env=env)
        self._ranks = task.ranks
        for number, node in enumerate(self._others, 1):
            node.busy = True
            self._send(node, encode_task(replace(task, node=number)))
        return task, partial(self._pass_on, listener)

    def check(self) -> None:
        """Raises FindingError if this node's ranks wait for a node that will not come."""
        self._read(0)
        for node in self._others:
            if node.gone:
                raise FindingError(self._lost(node))
            if node.failed and time.monotonic() > node.failed[0] + ANSWER_SECONDS:
                raise FindingError(_unknown(f"torchrun failed on the node {node.name}", node.failed[1]))

    def _pass_on(self, listener: Listener, event: Event) -> None:
        if isinstance(event, Ended) and not self._cancellation.signal:
            self._stop_task()
        listener(event)

    def _stop_task(self) -> None:
        """Checks that every node is still there, before a test is blamed for the loss of a rank."""
        for node in self._others:
            self._send(node, STOP)
        self._wait(lambda: all(node.gone or not node.busy for node in self._others), ANSWER_SECONDS)
        for node in (node for node in self._others if node.busy):
            if node.gone:
                raise FindingError(self._lost(node))
            summary = f"The node {node.name} has not answered for {ANSWER_SECONDS:g} s"
            raise NodeFaultError(make_finding("infra", "agent-lost", summary, key="silent node"), node.name)

    def _await_set_up(self) -> bool:
        self._wait(lambda: all(node.gone or not node.busy for node in self._others), float("inf"))
        for node in (node for node in self._others if node.gone and not node.has_fault):
            raise FindingError(self._lost(node))
        return not any(node.gone for node in self._others)

    def _lost(self, node: _Node) -> Finding:
        self._wait(lambda: False, SIGNAL_SECONDS)
        return _unknown(f"gpulane stopped on the node {node.name}", node.channel.errors())

    def _wait(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            self._cancellation.check()
            self._read(POLL_SECONDS)

    def _send(self, node: _Node, data: bytes) -> None:
        with contextlib.suppress(OSError):  # the next read finds it gone
            node.channel.send(data)

    def _read(self, seconds: float) -> None:
        nodes = {node.channel.fileno(): node for node in self._others if not node.gone}
        for node in map(nodes.__getitem__, select.select(list(nodes), [], [], seconds)[0]):
            data = node.channel.receive()
            node.gone = data is None
            *lines, node.unread = (node.unread + (data or b"")).split(b"\n")
            for message in filter(None, map(decode, lines)):
                if message.fault:
                    node.has_fault = True
                    self._record(_on_node(message.fault, node.name))
                elif message.kind == "failed":
                    node.failed = (time.monotonic(), message.output)
                else:
                    node.busy, node.failed = False, None


class NodeFaultError(FindingError):
    """A node other than this one is at fault."""

    def __init__(self, finding: Finding, node: str) -> None:
        super().__init__(finding)
        self.node = node


def _on_node(fault: Fault, name: str) -> Fault:
    finding = fault.finding and replace(fault.finding, summary=f"{fault.finding.summary} (on {name})")
    return replace(
        fault, node=name, finding=finding, failure=fault.failure and replace(fault.failure, node=name)
    )


def _unknown(summary: str, output: str) -> Finding:
    evidence = [Evidence("srun", 0, line) for line in output.strip().splitlines()[-5:]]
    return make_finding("unknown", None, summary, evidence=evidence)
