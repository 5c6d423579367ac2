"""Decides what to do about a job, from what Slurm and the job's own files say. It is pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gpulane.cluster import findings
from gpulane.cluster.batch_script import DUPLICATE, Checkout, unseen_path
from gpulane.cluster.submissions import Ending
from gpulane.cluster.work import Work
from gpulane.model.cluster import QueueEntry
from gpulane.model.findings import Finding

COMPLETING_SECONDS = 120.0  # a process that is stuck in a driver keeps its job in that state
FILE_SECONDS = 60.0  # for which NFS may hide what a node has written

ENDED_STATES = frozenset(
    {
        *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"),
        *("NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "REVOKED"),
    }
)
WAITING_STATES = frozenset(
    {"PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
)
# Reasons that no wait will cure. InvalidAccount is not one: without accounting, Slurm gives it to sound jobs.
_NEVER = re.compile(
    r"InvalidQOS|(Account|QOS)NotAllowed|Partition(NodeLimit|TimeLimit|Config)|BadConstraints|MaxMemPerLimit"
    r"|DependencyNeverSatisfied|Reservation(Deleted|Invalid)|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+"
)
_HELD_AFTER_FAILURE = re.compile(r"launch.failed|JobHoldMaxRequeue|user.env.retrieval.failed", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Observation:
    entry: QueueEntry | None  # None: the controller does not know the job
    accepted: bool = True  # sbatch is known to have taken it
    started: bool = False  # its script got past the checks
    shared: bool = False  # that of any job on its partition did
    ending: Ending | None = None
    queued: float = 0.0  # seconds since it was first submitted
    in_state: float = 0.0  # seconds since its state last changed
    log: Sequence[str] = ()  # the last lines


@dataclass(frozen=True)
class Decision:
    # "stop" also ends all other work on the partition.
    action: Literal["wait", "submit", "done", "resubmit", "fail", "stop"]
    finding: Finding | None = None
    avoid: str = ""  # nodes


def is_live(entry: QueueEntry) -> bool:
    return entry.state not in ENDED_STATES


def chief_entry(entries: Sequence[QueueEntry]) -> QueueEntry | None:
    """Picks the job that did the work, where an sbatch that timed out had been accepted after all."""

    def rank(entry: QueueEntry) -> tuple[bool, bool, bool]:
        return (entry.status == DUPLICATE, entry.state in WAITING_STATES, not is_live(entry))

    return min(entries, key=rank, default=None)


def decide(work: Work, seen: Observation, checkout: Checkout) -> Decision:
    entry = seen.entry
    if entry and entry.state in WAITING_STATES and not seen.ending:
        return _while_waiting(work, entry, seen.queued)
    if entry and is_live(entry) and entry.state not in WAITING_STATES:
        is_stuck = (entry.state == "COMPLETING" or seen.ending) and seen.in_state > COMPLETING_SECONDS
        if not is_stuck:
            return Decision("wait")
    if seen.ending:  # its records are whole, whatever became of the job afterwards
        fault = seen.ending.fault
        return Decision("resubmit", fault, seen.ending.node) if fault else Decision("done")
    if entry:
        return _after_early_end(work, entry, seen, checkout)
    if not (seen.accepted or seen.started):
        return Decision("submit")
    if seen.started and seen.in_state < FILE_SECONDS:
        return Decision("wait")
    return Decision("fail", findings.forgotten(seen.log))


def _while_waiting(work: Work, entry: QueueEntry, queued: float) -> Decision:
    if _NEVER.fullmatch(entry.reason):
        return Decision("fail", findings.refused(work, f"it would wait for ever, for {entry.reason}"))
    if _HELD_AFTER_FAILURE.search(entry.reason):
        return Decision("resubmit", findings.not_launched(entry))
    if queued > work.options.queue_timeout:
        return Decision("fail", findings.waited_too_long(work, entry.reason))
    return Decision("wait")


def _after_early_end(work: Work, entry: QueueEntry, seen: Observation, checkout: Checkout) -> Decision:
    """Explains a job that ended before it had recorded all its work."""
    state, reason = entry.state, entry.reason
    if state == "TIMEOUT" or (reason == "TimeLimit" and not entry.preempted and state != "PREEMPTED"):
        return Decision("fail", findings.timed_out(work, entry))
    if state == "PREEMPTED" or entry.preempted:
        return Decision("resubmit", findings.preempted(entry), entry.nodes)
    if state in ("NODE_FAIL", "BOOT_FAIL") or reason == "NodeDown":
        return Decision("resubmit", findings.node_failed(entry), entry.nodes)
    if state in ("CANCELLED", "REVOKED"):
        return Decision("fail", findings.cancelled(entry))
    if state == "OUT_OF_MEMORY":
        return Decision("fail", findings.out_of_memory(work, entry))
    if state == "DEADLINE" and not seen.started:
        return Decision("fail", findings.waited_too_long(work, reason))
    if not seen.started and (path := unseen_path(checkout, entry.status)):
        # If other nodes see the path, this one has lost its mount.
        finding = findings.not_shared(path, entry)
        return Decision("resubmit", finding, entry.nodes) if seen.shared else Decision("stop", finding)
    if not seen.started and (reason in ("JobLaunchFailure", "SystemFailure") or entry.signal):
        return Decision("resubmit", findings.not_launched(entry), entry.nodes)
    # A job exits with 0 only once it has written its ending, which NFS may show later than its log.
    if not (entry.signal or (entry.status and seen.log)) and seen.in_state < FILE_SECONDS:
        return Decision("wait")
    return Decision("fail", findings.stopped_early(entry, seen.log))
