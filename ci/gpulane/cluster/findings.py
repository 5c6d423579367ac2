"""Words the findings about Slurm's jobs. Each says who must act."""

import re
from collections.abc import Sequence

from gpulane.cluster.work import Work
from gpulane.model.cluster import QueueEntry
from gpulane.model.findings import Evidence, Finding, Verdict
from gpulane.model.root_causes import make_finding

_RESUME = "`gpulane run --resume DIR` runs only what has no result."
_OF_RIGHTS = re.compile(r"account|qos|assoc|permission|not permitted", re.IGNORECASE)
_OF_SIZE = re.compile(r"node|memory|\bMem|time.?limit|gres|processors|cpu|PartitionConfig", re.IGNORECASE)


def _about(entry: QueueEntry) -> list[Evidence]:
    reason = f" ({entry.reason})" if entry.reason else ""
    nodes = f" on {entry.nodes}" if entry.nodes else ""
    return [Evidence("slurm", 0, f"job {entry.id}, {entry.name}{nodes}: {entry.state}{reason}")]


def _table(work: Work) -> str:
    return f"the `slurm` table of target {work.jobs[0].target}"


def _whose(work: Work) -> Verdict:
    return "build" if work.prepares else "test"


def refused(work: Work, why: str) -> Finding:
    if "cannot be run" in why:
        action = "CI owner: give the target the `runner` label of a login node, or put sbatch on the PATH."
    elif _OF_RIGHTS.search(why):
        action = f"CI owner: correct {_table(work)}, or ask the cluster's owner for that account or QOS."
    elif _OF_SIZE.search(why):
        action = (
            f"CI owner: the job asks for {work.nodes} node(s) with {work.gpus} GPU(s) each. Lower the "
            f"suite's `nodes`, `gpus` or `job_timeout`, or correct {_table(work)}."
        )
    else:
        action = f"CI owner: correct {_table(work)}; `sinfo` lists the partitions and their nodes."
    summary = f"Slurm refused a job for the partition {work.options.partition}: {why}"
    evidence = [Evidence("slurm", 0, why)]
    return make_finding("infra", "scheduler", summary, evidence=evidence, action=action, retryable=False)


def waited_too_long(work: Work, reason: str) -> Finding:
    summary = f"A job waited too long in the queue of the partition {work.options.partition}"
    return make_finding(
        "infra",
        "scheduler",
        f"{summary}: {reason or 'Slurm gives no reason'}",
        action="Retry. If it recurs, CI owner: raise `queue_timeout`, or ask the cluster's owner for room.",
        key=summary,
    )


def controller_away(message: str) -> Finding:
    return make_finding(
        "infra",
        "scheduler",
        "Slurm's controller does not answer",
        evidence=[Evidence("slurm", 0, message)],
        action="Cluster owner: check slurmctld. Then `gpulane run --resume DIR` finds the jobs again.",
    )


def preempted(entry: QueueEntry) -> Finding:
    return make_finding("infra", "scheduler", "Slurm pre-empted the job", evidence=_about(entry))


def node_failed(entry: QueueEntry) -> Finding:
    return make_finding("infra", "agent-lost", "A node failed under the job", evidence=_about(entry))


def not_launched(entry: QueueEntry) -> Finding:
    return make_finding("infra", "scheduler", "Slurm could not start the job", evidence=_about(entry))


def cancelled(entry: QueueEntry) -> Finding:
    summary = "Somebody cancelled the job in Slurm"
    return make_finding("cancelled", None, summary, evidence=_about(entry), action=_RESUME)


def timed_out(work: Work, entry: QueueEntry) -> Finding:
    action = f"Look for what became slow, or give it more shards or a longer `job_timeout`. {_RESUME}"
    summary = "A job reached its time limit in Slurm"
    return make_finding(_whose(work), "timeout", summary, evidence=_about(entry), action=action)


def out_of_memory(work: Work, entry: QueueEntry) -> Finding:
    action = f'Author: see what uses more memory, or add "--mem=..." to the `args` in {_table(work)}.'
    summary = "Slurm killed the job for using more memory than it had asked for"
    return make_finding(_whose(work), "oom", summary, evidence=_about(entry), action=action)


def not_shared(path: str, entry: QueueEntry) -> Finding:
    return make_finding(
        "infra",
        "workspace",
        f"The node {entry.nodes} cannot use {path}, which must be on a shared file system",
        evidence=_about(entry),
        action="CI owner: keep the checkout, the results and gpulane at paths that all nodes share.",
        retryable=False,
        key="no shared file system",
    )


def stopped_early(entry: QueueEntry, log: Sequence[str]) -> Finding:
    how = f"signal {entry.signal}" if entry.signal else f"status {entry.status}"
    error = next((line for line in reversed(log) if line.startswith("gpulane: ") and entry.status), "")
    summary = f"A Slurm job ended with {how} before its work was done{error.removeprefix('gpulane')}"
    return _unknown(summary, [*_about(entry), *(Evidence("slurm", 0, line) for line in log)])


def forgotten(log: Sequence[str]) -> Finding:
    summary = "A job ended before its work was done, and Slurm no longer knows why"
    return _unknown(summary, [Evidence("slurm", 0, line) for line in log])


def _unknown(summary: str, evidence: Sequence[Evidence]) -> Finding:
    action = f"Read the job's log in slurm/, in the results folder. {_RESUME}"
    return make_finding("unknown", None, summary, evidence=evidence, action=action)
