"""Recognises the failures that mean corrupt memory or state, which no later pass makes harmless."""

import re

from gpulane.model.attempts import Failure
from gpulane.model.findings import Finding

# The signals by name, by a shell's description, by number, and as a shell's exit status.
_FATAL_SIGNAL = re.compile(
    r"\bSIG(SEGV|ABRT|BUS|ILL|FPE|TRAP|SYS)\b|seg(mentation )?fault|bus error|illegal instruction"
    r"|floating point exception|core dumped|(error:|signal:|subprocess|child) aborted"
    r"|\bsignal:? (4|6|7|8|11)\b|\b(status|code):? (132|134|135|136|139|-4|-6|-7|-8|-11)\b",
    re.IGNORECASE,
)
# For results that no worker has judged: those of scripts, commands and other tools.
_GPU_FAULT = re.compile(
    r"illegal[ _]?(memory access|address)|device-side assert|launch[ _]?fail|misaligned[ _]?address"
    r"|memory access fault|hardware stack error|invalid program counter",
    re.IGNORECASE,
)


def is_fatal(failure: Failure, finding: Finding) -> bool:
    """Whether a failure, which `finding` explains, is a fatal signal or a poisoned GPU context."""
    if finding.verdict == "infra" or failure.is_kill or failure.kind in ("timeout", "oom"):
        return False
    if failure.poisoned:
        return True
    if failure.kind == "crash" and failure.type:
        return bool(_FATAL_SIGNAL.search(failure.type))
    return shows_fatal(finding) or (finding.cause == "crash" and says_fatal(failure.message))


def shows_fatal(finding: Finding) -> bool:
    texts = (finding.summary, *(line.text for line in finding.evidence))
    return finding.cause == "crash" and any(map(says_fatal, texts))


def says_fatal(text: str) -> bool:
    return bool(_FATAL_SIGNAL.search(text) or _GPU_FAULT.search(text))
