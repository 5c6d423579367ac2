"""The adjustments that go by what the log shows of the machine. Healthy output changes nothing."""

from gpulane.triage.decide.errands import GPU_TOOLS
from gpulane.triage.decide.facts import Classification, Facts
from gpulane.triage.decide.relations import WRITE_FAILURE
from gpulane.triage.matches import Match
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.patterns import says
from gpulane.triage.scan.lines import Line

# An idle GPU uses a few percent of its memory.
_HELD = 0.25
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


def asserts_a_gpu(match: Match, facts: Facts) -> Classification | None:
    """A check that there is a GPU failed, after the driver had said why there is none."""
    trouble = (
        facts.step and (match.cause == "assertion" or match.is_generic) and facts.step.machine.driver_trouble
    )
    if not trouble or trouble.number > match.line.number:
        return None
    claim = f"{match.line.body}\n{match.frame.source if match.frame else ''}"
    return (
        _outage("no-gpu", trouble)
        if says(_WANTS_A_GPU, claim) and not says(r"\bnot \S*is_avail", claim)
        else None
    )
