"""Defines signals, the lines that say that something went wrong, and how one explains another."""

from dataclasses import dataclass, field

from gpulane.model.findings import Verdict
from gpulane.model.rules import Role, Rule
from gpulane.triage.lines import Line
from gpulane.triage.simulated_faults import is_raised_by_a_test, is_simulated
from gpulane.triage.tracebacks import Frame, Raised

# These break whatever is running at the time, so they account for any symptom.
MACHINE_FAULTS = ("disk-full", "gpu-hardware", "agent-lost")

# No outage raises these: they are mistakes in code, whatever their message quotes.
_MISTAKES = frozenset(
    ("AttributeError", "IndexError", "KeyError", "NameError", "SyntaxError", "TypeError", "UnboundLocalError")
)


@dataclass(slots=True, eq=False)
class Signal:
    rule: Rule
    line: Line
    verdict: Verdict
    cause: str | None
    role: Role
    raised: Raised | None = None
    frame: Frame | None = None
    message: Line | None = None  # the line below, where this one only introduces it
    tentative: bool = False  # a warning or a retry: it counts only if it accounts for something
    during_tests: bool = False
    own: bool = False  # the user's rule
    last_seen: int = 0
    stopped_at: int = 0  # the line, soon after it, at which something stopped
    support: list[Line] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    jobs: list[str] = field(default_factory=list)
    repro: str | None = None

    @property
    def followed_by_failure(self) -> bool:
        return self.stopped_at > 0

    @property
    def is_code(self) -> bool:
        return self.verdict in ("test", "build")

    @property
    def is_generic(self) -> bool:
        return self.rule.name == "exception"

    def add_support(self, *lines: Line) -> None:
        for line in lines:
            if len(self.support) < 6 and line != self.line and line not in self.support:
                self.support.append(line)


def can_be_infra(raised: Raised, frame: Frame | None) -> bool:
    """Whether an exception can be a real outage, not an assertion about one or a simulated one."""
    if raised.is_assertion or raised.type in _MISTAKES or is_simulated(raised.message):
        return False
    return frame is None or not is_raised_by_a_test(frame)


def explains(cause: Signal, effect: Signal) -> bool:
    if cause is effect or cause.role != "cause":
        return False
    if cause.verdict == "infra" and cause.cause in effect.rule.explained_by:
        return not (cause.tentative and cause.cause == "gpu-unavailable" and effect.cause == "crash")
    if effect.role != "symptom":
        return False
    if cause.cause == "gpu-unavailable" and effect.verdict == "build":
        return False  # builds probe for a GPU, and do without
    if cause.tentative:
        return cause.cause in ("crash", "oom") and effect.is_code and effect.cause != "assertion"
    if cause.is_code or not effect.is_code or "anything" in effect.rule.explained_by:
        return True
    return cause.cause in MACHINE_FAULTS or cause.own


def chained(earlier: Signal, later: Signal, *, direct: bool) -> Signal:
    """The one of two linked exceptions that explains both. `direct`: linked by `raise ... from`."""
    root, other = (earlier, later) if _earlier_decides(earlier, later, direct) else (later, earlier)
    root.support = [other.line, *other.support[-1:], *root.support][:4]
    root.last_seen = later.last_seen
    return root


def _earlier_decides(earlier: Signal, later: Signal, direct: bool) -> bool:
    if earlier.role != "cause" or earlier.tentative:
        return False
    if later.role != "cause":
        return earlier.verdict == "infra" or direct or not earlier.is_generic
    if later.verdict == "infra":
        return earlier.cause == "assertion"
    if earlier.verdict == "infra":
        return later.is_generic and later.raised is not None and can_be_infra(later.raised, later.frame)
    return later.is_generic and (direct or not earlier.is_generic)
