"""The last check before anything is called infra. No root cause becomes a finding without it."""

from gpulane.triage.decide.adjustments import reclassified
from gpulane.triage.decide.by_machine import VENDORS_TOOL
from gpulane.triage.decide.facts import as_rule
from gpulane.triage.decide.simulated_faults import can_be_infra, is_in_library, is_mocked_refusal, names_fault
from gpulane.triage.formats.outline import FailedTest, Step
from gpulane.triage.matches import Match
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.patterns import matches, says

# Programs talk to their own servers with these. Installers and container engines use others.
_ASYNC_CLIENT = r"/(?:httpx|httpcore|openai|aiohttp)/"
_PLAIN_ERRORS = ("RuntimeError", "ValueError", "RecursionError", "NotImplementedError", "MemoryError")
_NO_NVIDIA = r"no NVIDIA driver|lib(?:cuda|nvidia-ml)\.so|NVML|driver version is insuff"
# Programs run out of space, requests and names of their own. An outage also says where it is.
_PLACE_OF_OUTAGE = {
    "disk-full": (
        r"disk|on (?:the )?device|errno|enospc|edquot|os error|quota|file ?system|volume|inode|/\w|te?mp"
        r"|writ|download|nospace|storagefull"
    ),
    "rate-limit": r"429|http|\bapi\b|hub|quota|\brate|ratelimit|throttl|slow ?down|server|pull|retry|later",
    "image-missing": r"docker|podman|container|manifest|repositor|pull|\w/\w|\w:\w|imagenotfound",
    "container-runtime": (
        r"docker|podman|container|\boci\b|runc|crun|shm|shared memory|/torch_|[nr]ccl|\bpods?\b|enroot|pyxis"
        r"|buildkit|daemon|cgroup|ibv_|memlock|locked memory|pidfd|http|\bport\b|overlay|image|sandbox"
    ),
}


def guarded(match: Match, step: Step | None = None, test: FailedTest | None = None) -> Match:
    """The match itself, unless it is an outage that the code may have caused. `test` is the one it failed."""
    if not match.is_outage:
        return match
    objection = (
        _by_exception(match) or (test and _by_test(match, test)) or (step and _by_machine(match, step))
    )
    if not objection:
        return match
    return reclassified(match, as_rule(tagged("provoked")), f"the guard on infra, as {objection}")


def _by_exception(match: Match) -> str | None:
    if match.raised and not match.proof and not can_be_infra(match.raised, match.frame):
        return "no outage raises this"
    if _names_no_place(match):
        return "the program's own error only shares an outage's words"
    if (
        "no-peer" in match.rule.tags
        and match.role == "symptom"
        and match.frame
        and says(_ASYNC_CLIENT, match.frame.file)
    ):
        return "nothing shows that the server was remote"
    return None


def _names_no_place(match: Match) -> bool:
    if match.raised and match.raised.type not in _PLAIN_ERRORS:
        return False
    text = match.raised.text if match.raised else match.line.body.partition("what(): ")[2]
    place = _PLACE_OF_OUTAGE.get(match.cause or "")
    if not (text and place and match.rule.pattern) or match.proof:
        return False
    return matches(match.rule, text.encode(errors="replace")) and not says(place, text)


def _by_test(match: Match, test: FailedTest) -> str | None:
    raised = match.raised
    if raised and match.cause == "credentials" and is_mocked_refusal(raised, match.frame, in_test=True):
        return "no server is named in the refusal"
    if test.summary and match.line is test.summary.line and match.line.body.startswith("java."):
        return "no stack tells it from a mock's"
    if "no-peer" in match.rule.tags and match.role == "symptom":
        return "nothing shows that the server was remote"
    if "Read-only file system" in match.line.body and match.frame and not is_in_library(match.frame):
        return "the project's own code chose where to write"
    if names_fault(test.name, match.cause):
        return "the test's name speaks of this fault"
    if match.cause == "gpu-unavailable" and any("on-device" in other.rule.tags for other in test.output):
        return "the test's own kernel faulted"
    if match.cause == "gpu-unavailable" and test.amid_passes and not match.proof:
        return "tests like it passed before and after"
    return None


def _by_machine(match: Match, step: Step) -> str | None:
    if match.cause != "gpu-unavailable":
        return None
    if step.gpus_hidden and ("no-device" in match.rule.tags or says(r"no_?device", match.line.body)):
        return f"the job hid the GPUs itself, at line {step.gpus_hidden.number}"
    if "occupied" in match.rule.tags and match.raised and step.some_passed:
        return "the job's own tests had used the GPU"
    trouble = step.machine.driver_trouble
    confirmed = trouble and trouble.number > match.line.number and says(VENDORS_TOOL, trouble.body)
    if step.mostly_passed and match.raised and not (match.proof or confirmed):
        return "next to all the other tests passed"
    amd = None if step.machine.has_nvidia_gpu else step.machine.amd_gpu
    if amd and match.raised and says(_NO_NVIDIA, match.line.body):
        return f"the code wants NVIDIA's driver, and line {amd.number} shows an AMD machine"
    if step.machine.gpu_less and not step.machine.has_gpu and match.raised:
        return f"line {step.machine.gpu_less.number} shows that the job is not meant to have a GPU"
    return None
