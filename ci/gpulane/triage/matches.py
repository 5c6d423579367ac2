"""Defines a match, which is a line that a rule knows, and a signal, which is a match with its repeats."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from gpulane.model.findings import Verdict
from gpulane.model.rules import Role, Rule
from gpulane.triage.scan.lines import Line

# These break whatever is running at the time, so they account for any symptom.
MACHINE_FAULTS = ("disk-full", "gpu-hardware", "agent-lost")


class Frame(NamedTuple):
    file: str
    function: str
    source: str
    line: Line

    @property
    def file_name(self) -> str:
        return self.file.replace("\\", "/").rpartition("/")[2]


class Raised(NamedTuple):
    type: str  # without its module
    message: str
    text: str  # type and message as printed, without wrappers
    wrapped: bool = False  # Dynamo or Inductor caught it, and raised it again as their own

    @property
    def is_assertion(self) -> bool:
        return self.type.endswith(("AssertionError", "AssertionFailedError")) or self.type == "Failed"


class Match(NamedTuple):
    """A line and its classification. Only an adjustment makes one with another classification."""

    rule: Rule
    line: Line
    verdict: Verdict
    cause: str | None
    role: Role
    tentative: bool = False  # a warning or a retry: it counts only if it accounts for something
    raised: Raised | None = None
    frame: Frame | None = None
    message: Line | None = None  # the line below, where this one only introduces it
    during_tests: bool = False
    own: bool = False  # the user's rule
    proof: Line | None = None  # another line, which an adjustment went by
    adjustments: tuple[str, ...] = ()  # what changed its classification, for `--explain`

    @classmethod
    def of(cls, rule: Rule, line: Line, *, own: bool = False) -> Self:
        verdict: Verdict = "unknown" if rule.verdict == "ignore" else rule.verdict
        return cls(rule, line, verdict, rule.cause, rule.role, own=own)

    @property
    def is_code(self) -> bool:
        return self.verdict in ("test", "build")

    @property
    def is_generic(self) -> bool:
        return "generic" in self.rule.tags

    @property
    def is_outage(self) -> bool:
        """Whether a built-in rule calls it infra. The user's rules are not doubted."""
        return self.verdict == "infra" and not self.own

    @property
    def label(self) -> str:
        return "/".join(filter(None, (self.verdict, self.cause)))


@dataclass(slots=True, eq=False)
class Signal:
    """A match, with what the rest of the log adds: its repeats, its consequences and its tests."""

    match: Match
    last_seen: int = 0
    stopped_at: int = 0  # the line, soon after it, at which something stopped
    support: list[Line] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    jobs: list[str] = field(default_factory=list)
    repro: str | None = None
    message: str = ""  # an assertion's line and those below it, which may say what differed

    def __post_init__(self) -> None:
        self.last_seen = self.last_seen or self.match.line.number

    @property
    def rule(self) -> Rule:
        return self.match.rule

    @property
    def line(self) -> Line:
        return self.match.line

    @property
    def verdict(self) -> Verdict:
        return self.match.verdict

    @property
    def cause(self) -> str | None:
        return self.match.cause

    @property
    def role(self) -> Role:
        return self.match.role

    @property
    def tentative(self) -> bool:
        return self.match.tentative

    @property
    def raised(self) -> Raised | None:
        return self.match.raised

    @property
    def frame(self) -> Frame | None:
        return self.match.frame

    @property
    def own(self) -> bool:
        return self.match.own

    @property
    def is_code(self) -> bool:
        return self.match.is_code

    @property
    def is_generic(self) -> bool:
        return self.match.is_generic

    @property
    def followed_by_failure(self) -> bool:
        return self.stopped_at > 0

    def add_support(self, *lines: Line) -> None:
        for line in lines:
            if len(self.support) < 6 and line != self.line and line not in self.support:
                self.support.append(line)
