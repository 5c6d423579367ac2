"""Decides whether a node may be taken offline. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpulane.model.findings import Finding
from gpulane.model.remote import Node

# Faults of the machine, whatever job meets them.
_OWN_FAULTS = ("gpu-hardware", "disk-full")
# A wrong image or setting gives these too, so the same job must have got past them on another node.
_LIKELY_FAULTS = ("gpu-unavailable", "container-runtime")
_MAX_AGE_HOURS = 24


@dataclass(frozen=True, kw_only=True)
class NodeAttempt:
    """What one attempt met on its node."""

    node: str
    stage: str
    job: str
    started: float
    finished: bool
    findings: tuple[Finding, ...]

    def met(self, cause: str | None) -> bool:
        return any(finding.cause == cause for finding in self.findings)

    @property
    def got_through(self) -> bool:
        return self.finished and all(finding.verdict in ("test", "build") for finding in self.findings)


@dataclass(frozen=True)
class NodeFault:
    visit: NodeAttempt
    finding: Finding


def suspects(visits: Sequence[NodeAttempt]) -> list[NodeFault]:
    """Returns the latest sighting of each infrastructure cause on each node."""
    latest = {
        (visit.node, finding.cause): NodeFault(visit, finding)
        for visit in sorted(visits, key=lambda visit: visit.started)
        for finding in visit.findings
        if finding.verdict == "infra"
    }
    return sorted(latest.values(), key=lambda suspect: (suspect.visit.node, _gravity(suspect.finding.cause)))


def _gravity(cause: str | None) -> int:
    return (*_OWN_FAULTS, *_LIKELY_FAULTS, cause).index(cause)


def doubt_about_fault(suspect: NodeFault, visits: Sequence[NodeAttempt], now: float) -> str | None:
    """Says why the results do not show that the node itself is faulty, or None if they do."""
    visit, cause = suspect.visit, suspect.finding.cause
    if cause not in (*_OWN_FAULTS, *_LIKELY_FAULTS):
        return f"{cause} is not a fault that taking a node offline would help"
    if others := sorted({other.node for other in visits if other.met(cause)} - {visit.node}):
        return f"{cause} also shows on {', '.join(others)}, so the cause may be shared"
    if now - visit.started > _MAX_AGE_HOURS * 3600:
        return f"the result is more than {_MAX_AGE_HOURS} hours old"
    sound = [other for other in visits if other.got_through]
    repeats = [other for other in sound if (other.stage, other.job) == (visit.stage, visit.job)]
    # A failing GPU can pass a retry, which may not even have used it.
    if cause != "gpu-hardware" and any(o.node == visit.node and o.started > visit.started for o in repeats):
        return f"{visit.job} has since run there without it"
    if cause in _LIKELY_FAULTS and not any(other.node != visit.node for other in repeats):
        return f"{visit.job} has run on no other node, so its image or settings may be the cause"
    return None


def need_for_node(name: str, nodes: Sequence[Node]) -> str | None:
    """Says why the node cannot be spared, or None if it can."""
    node = next((node for node in nodes if node.name == name), None)
    if node is None:
        return "Jenkins has no agent of that name"
    if node.taken_offline:
        return "it is marked offline already"
    if not node.labels:
        return "it has no label that another node could serve"
    served = {label for other in nodes if other is not node and other.takes_jobs for label in other.labels}
    if alone := [label for label in node.labels if label not in served]:
        return f"no other online node has the label {', '.join(alone)}"
    return None
