"""The adjustments that go by what the log shows of the machine. Healthy output changes nothing."""

import re

from gpulane.triage.decide.errands import GPU_TOOLS
from gpulane.triage.decide.facts import Classification, Facts
from gpulane.triage.decide.relations import WRITE_FAILURE
from gpulane.triage.matches import Match
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.patterns import contains, says
from gpulane.triage.scan.lines import Line

# An idle GPU uses a few percent of its memory.
_HELD = 0.25
_TAKEN = 0.85
_REACH = 20_000  # bytes
_SIZE = r"(\d{1,6}(?:\.\d{1,6})?)"
_FREE_AT_START = re.compile(rf"Free memory on device[^(]{{0,20}}\({_SIZE}/{_SIZE} GiB\) on startup")
_CAPACITY = re.compile(rf"total capac\w+ of {_SIZE} GiB")
_PROCESS_USE = re.compile(rf"rocess(?: \d+)? has {_SIZE} ([GM])iB memory in use")
_OWN_GIGABYTES = re.compile(rf"(?:this process has|allocated memory|, and) {_SIZE} GiB")
_OWN_GPU_WORK = (
    r"PASSED|\b[1-9]\d* passed|\[ +OK +\]|\.\.\. ok\b|\.py [sxF]*\.|\bgw\d|\[rank[1-9]|nohup|(?m: &$)"
    r"|(?i:\b(?:start|launch)\w* (?:\S+ ){0,2}(?:server|engine|worker)|subprocess|\bray\b|retry|attempt"
    r"|loading (?:\w+ )?(?:weights|took)|checkpoint shards|server (?:is )?(?:up|ready|started)|uvicorn"
    r"|\b(?:epoch|step|iteration) \d)"
)
_NEW_SERVER = r"\(APIServer pid=|\bvllm serve\b"
# What `nvidia-smi` or `rocminfo` prints, in a process that no test can have upset.
VENDORS_TOOL = (
    r"^(?:NVIDIA-SMI has failed|Failed to initialize NVML|No devices were found"
    r"|Unable to determine the device|Unable to open /dev/kfd|ROCk module is NOT"
    r"|\S*Driver not initialized \(amdgpu)"
)
_GPU_STATUS = r"^(?:(?:hip|cuda)Success|CUDA_SUCCESS)$|(?:cuda|hip)\w* ?error.*(?:initializ|unknown)"
_CHECK_REPORT = 6  # lines
_WANTS_A_GPU = (
    r"(?:cuda|gpu|hip)\w*[._]is_available|is_(?:cuda|gpu)_available|(?:device_count|num_gpus|gpus)\(\) *>"
    r"|\b(?:cuda|rocm|gpus?) (?:is |are )?(?:not available|unavailable|required)|\bno (?:cuda "
    r"|hip )?(?:gpus?|devices?) (?:found|available)"
    rf"|{GPU_TOOLS}\W+(?:\w+ )?failed|invalid device id"
)


def _outage(tag: str, proof: Line) -> Classification:
    rule = tagged(tag)
    return Classification("infra", rule.cause, "cause", rule, proof=proof)


def full_shared_memory(match: Match, facts: Facts) -> Classification | None:
    """Touching a page that a full /dev/shm cannot back is a bus error."""
    full = facts.step and facts.step.machine.full_shared_memory
    return _outage("full-shm", full) if full and "unbacked-page" in match.rule.tags else None


def full_disk(match: Match, facts: Facts) -> Classification | None:
    """Many tools say that a write failed, and not why."""
    full = facts.step and facts.step.machine.full_disk
    if not full or match.verdict == "infra" or match.cause == "assertion" or "in-source" in match.rule.tags:
        return None
    failed = "unbacked-page" in match.rule.tags or says(WRITE_FAILURE, match.line.body)
    return _outage("full-disk", full) if failed else None


def held_by_another_job(match: Match, facts: Facts) -> Classification | None:
    """GPU memory ran out, and every GPU was in use before the job had started anything."""
    gpus = facts.step.machine.gpus_at_start if facts.step and "out-of-gpu-memory" in match.rule.tags else []
    if not gpus or gpus[0].line.number > match.line.number:
        return None
    held = [gpu for gpu in gpus if gpu.share >= _HELD]
    # Where some are free, the error must name a held one.
    named = [gpu for index, gpu in enumerate(gpus) if gpu in held and f"GPU {index} " in match.line.body]
    blamed = held if len(held) == len(gpus) else named
    return _outage("held-gpu", blamed[0].line) if blamed else None


def taken_before_the_start(match: Match, facts: Facts) -> Classification | None:
    """An allocator's own figures show a GPU that others filled, and this job had run nothing else yet."""
    cursor = facts.cursor
    if not (cursor and "out-of-gpu-memory" in match.rule.tags) or match.own:
        return None
    if _share_of_others(match.line.body) < _TAKEN:
        return None
    before = cursor.text_before(_REACH)
    # The whole step must be in sight, since any earlier work of its own may have left the memory taken.
    if b"##[group]Run " not in before and before.count(b"\n") < match.line.number - 1:
        return None
    around = before + cursor.text_after(_REACH)
    # A process that is told only what is free may hold the rest itself, unless it is a server on its own.
    alone = _PROCESS_USE.search(match.line.body) or (contains(_NEW_SERVER, around) and b"____" not in before)
    return _outage("held-gpu", match.line) if alone and not contains(_OWN_GPU_WORK, around) else None


def _share_of_others(message: str) -> float:
    """How much of a GPU's memory an allocator's message shows to be in one other process's hands."""
    if found := _FREE_AT_START.search(message):
        return 1 - float(found[1]) / max(1, float(found[2]))
    total = _CAPACITY.search(message)
    uses = [float(size) / (1024 if unit == "M" else 1) for size, unit in _PROCESS_USE.findall(message)]
    own = [float(size) for size in _OWN_GIGABYTES.findall(message)]
    # In a container, the process lists itself as a stranger. Many small ones are the job's own ranks.
    if total is None or len(uses) < 2 or sum(own) > float(total[1]) * (1 - _TAKEN):
        return 0
    return max(uses) / max(1, float(total[1]))


def asserts_a_gpu(match: Match, facts: Facts) -> Classification | None:
    """A check that there is a GPU failed, and the driver said why there is none."""
    trouble = (
        facts.step and (match.cause == "assertion" or match.is_generic) and facts.step.machine.driver_trouble
    )
    if not (trouble and facts.step):
        return None
    measured = says(VENDORS_TOOL, trouble.body)
    if trouble.number > match.line.number and not measured:
        return None
    claim = f"{match.line.body}\n{match.frame.source if match.frame else ''}"
    # C++ tests print the call that they checked below the failure's line.
    below = (line.body for line in facts.step.tail if 0 < line.number - match.line.number <= _CHECK_REPORT)
    reported = [match.line.body] if match.raised else below
    called = measured and any(says(_GPU_STATUS, text) for text in reported)
    if match.frame and match.frame.file == "<string>":
        # The source of `python -c` is only in its traced command.
        claim += "".join(line.body for line in facts.step.tail if line.number == match.frame.line.number - 2)
    wanted = says(_WANTS_A_GPU, claim) and not says(r"\bnot \S*is_avail", claim)
    return _outage("no-gpu", trouble) if called or wanted else None
