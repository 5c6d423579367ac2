"""Checks a verdict of `infra` against what gpulane measured on the machine, and has the last word."""

import ipaddress
import re
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from gpulane.model.attempts import Failure
from gpulane.model.findings import Evidence, Finding, Verdict
from gpulane.model.machine import MachineState
from gpulane.model.root_causes import make_finding
from gpulane.triage.own_errors import without_own_errors

SHM = "/dev/shm"
GPU_CAUSES = ("gpu-unavailable", "gpu-hardware")
_SERVICE_CAUSES = ("network", "rate-limit", "credentials", "registry-auth", "image-missing")

_ABOUT_SHM = re.compile(r"(?i)shared memory|\bshm|/torch_|sem_open|posix_fallocate")
_NO_SPACE = re.compile(r"No space left|\(28\)")
_FULL_FILE = re.compile(r"No space left on device: '(/[^']+)'$", re.MULTILINE)
_QUOTA = re.compile(r"(?i)quota|\[Errno 122\]|EDQUOT")
_CRASH = re.compile(r"(?i)bus error|SIGBUS")
_HOST = re.compile(
    r"://(?:[^/@\s]*@)?(\[[\da-f:]+\]|[\w.-]+)|host='([\w.:-]+)'|connect to (?:host )?([\w.-]+)(?: port |:)\d"
    r"|\b(localhost|\d{1,3}(?:\.\d{1,3}){3})\b['\",:\] ]+(?:port )?\d",
    re.IGNORECASE,
)
# No server on the same machine causes these.
_FAR_AWAY = re.compile(
    r"(?i)resol(?:ve|ution)|getaddrinfo|gaierror|service not known|no such host|no address associated"
    r"|EAI_AGAIN|unreachable|no route to|urlopen error timed out|connect\w* ?time(?:d )?out|\[Errno 110\]"
    r"|toomanyrequests|pull rate limit|API rate limit"
)


class _Objection(NamedTuple):
    verdict: Verdict
    measurement: str


def confirm(finding: Finding, failure: Failure, is_outage: Callable[[Failure], bool]) -> Finding:
    """Returns the finding if it stands, or else a real or unknown failure that says what was measured.

    `is_outage` tells whether the words of a failure, taken alone, are those of an outage.
    """
    state = failure.measured
    if state is None or finding.verdict != "infra":
        return finding
    if finding.cause in GPU_CAUSES and (state.gpu_faults or state.gpu == "fails"):
        return finding
    if _is_own(failure, state, is_outage):
        objection: _Objection | None = _Objection("test", "the project's own code raised this")
    else:
        objection = _objection(finding, failure, state)
    return _overruled(finding, failure, objection) if objection else finding


def _is_own(failure: Failure, state: MachineState, is_outage: Callable[[Failure], bool]) -> bool:
    """Whether nothing of the outage is left without the words that the project's code chose."""
    if state.outside_errors is not None:
        return not (state.outside_errors and is_outage(Failure(kind="exit", output=state.outside_errors)))
    details, output = (without_own_errors(text, state.packages) for text in (failure.details, failure.output))
    if (details, output) == (failure.details, failure.output):
        return False
    told = failure if details == failure.details else replace(failure, type="", message="")
    return not is_outage(replace(told, details=details, output=output))


def _objection(finding: Finding, failure: Failure, state: MachineState) -> _Objection | None:
    words = "\n".join([finding.summary, *(line.text for line in finding.evidence)])
    if finding.cause in GPU_CAUSES:
        return _about_gpu(finding, failure, state)
    if finding.cause in ("container-runtime", "disk-full") and _ABOUT_SHM.search(finding.summary):
        return _about_shm(words, state)
    if finding.cause == "disk-full":
        return _about_disks(words, state)
    if finding.cause in _SERVICE_CAUSES:
        return _about_peer(finding, words, failure, state)
    if finding.cause == "agent-lost":
        return _Objection("unknown" if failure.kind == "exit" else "test", "this machine was still there")
    return None


def _about_gpu(finding: Finding, failure: Failure, state: MachineState) -> _Objection | None:
    is_missing = finding.cause == "gpu-unavailable"
    if state.gpu == "absent":
        return None if is_missing else _Objection("test", "this machine has no GPU")
    if state.gpu == "withheld":
        return _Objection("test", "the config gives this test no GPU")
    if state.gpu == "unmeasured":
        return _Objection("unknown", "the driver reports no fault, and no torch could try the GPU")
    # A fault of the hardware may pass, and leave no trace.
    verdict: Verdict = "test" if is_missing or failure.kind in ("crash", "timeout") else "unknown"
    return _Objection(verdict, "a new process could use the GPU, and the driver reports no fault")


def _about_shm(words: str, state: MachineState) -> _Objection | None:
    shm = next((disk for disk in state.short_disks if disk.path == SHM), None)
    # The kernel refuses a request that is too large at once, so /dev/shm is then never seen full.
    if (shm and shm.short_before) or (state.small_shm and (shm or _NO_SPACE.search(words))):
        return None
    return _Objection("test", f"{SHM} is large, and the tests filled it" if shm else f"{SHM} had room")


def _about_disks(words: str, state: MachineState) -> _Objection | None:
    disks = list(state.short_disks)
    if file := _FULL_FILE.search(words):
        holding = (disk for disk in disks if file[1].startswith(f"{disk.path.rstrip('/')}/"))
        disks = sorted(holding, key=lambda disk: len(disk.path))[-1:]
    if filled := [disk.path for disk in disks if not disk.short_before]:
        return _Objection("test", f"{filled[0]} had room before the tests wrote to it")
    if disks:
        return None
    if _QUOTA.search(words):
        return _Objection("unknown", "no disk was short before, and what used up the quota is not known")
    return _Objection("test", "no disk was short before the tests wrote to it")


def _about_peer(finding: Finding, words: str, failure: Failure, state: MachineState) -> _Objection | None:
    everything = f"{failure.details}\n{failure.output}"
    certain = [peer.lower() for peer in state.peers] or _hosts(finding.summary) or _hosts(words)
    hosts = certain or _hosts(everything)
    local = [host for host in hosts if _is_local(host, state)]
    if hosts and local == hosts:
        return _Objection("test", f"the peer, {local[0]}, is this machine")
    # A proxy on this machine stands beside the real peer.
    if certain or (hosts and not local) or _FAR_AWAY.search(words):
        return None
    if finding.cause not in ("network", "rate-limit"):
        return None
    return _Objection("unknown", "nothing shows that the peer was another machine")


def _hosts(text: str) -> list[str]:
    return list(dict.fromkeys("".join(groups).strip("[].").lower() for groups in _HOST.findall(text)))


def _is_local(host: str, state: MachineState) -> bool:
    if host in state.addresses or host == "localhost" or host.endswith(".localhost"):
        return True
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _overruled(finding: Finding, failure: Failure, objection: _Objection) -> Finding:
    cause: str | None = None
    if objection.verdict == "test":
        cause = "crash" if _CRASH.search(finding.summary) else "exception"
        cause = failure.kind if failure.kind in ("crash", "timeout", "oom") else cause
    source = finding.evidence[0].source if finding.evidence else ""
    measured = Evidence(source, 0, f"Not counted as infrastructure: {objection.measurement}.")
    evidence = [*finding.evidence[:1], measured, *finding.evidence[1:]]
    return make_finding(objection.verdict, cause, finding.summary, evidence=evidence)
