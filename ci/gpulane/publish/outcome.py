"""The result of publishing, as text and as JSON."""

from dataclasses import asdict, dataclass
from typing import Literal

from gpulane.model.findings import EXIT_CODES, Verdict
from gpulane.util.data import SCHEMA_VERSION
from gpulane.util.documents import json_text
from gpulane.util.escape import one_line


@dataclass(frozen=True)
class PublishStep:
    result: Literal["created", "updated", "unchanged", "started", "skipped", "failed"]
    detail: str = ""  # where it is, or why not


@dataclass(frozen=True)
class PublishResult:
    verdict: Verdict
    repo: str | None
    pr: int | None
    commit: str | None
    body: str
    comment: PublishStep
    check: PublishStep
    rerun: PublishStep = PublishStep("skipped")

    @property
    def exit_code(self) -> int:
        """Tells how publishing went, whatever the verdict."""
        failed = any(step.result == "failed" for step in (self.comment, self.check, self.rerun))
        return EXIT_CODES["infra"] if failed else 0

    def as_json(self) -> str:
        return json_text({"schema_version": SCHEMA_VERSION, **asdict(self)})

    def as_text(self) -> str:
        steps = {"Comment": self.comment, "Check": self.check, "Rerun": self.rerun}
        lines = (f"{name} {step.result}: {step.detail}" for name, step in steps.items() if step.detail)
        return "".join(f"{one_line(line, 1000)}\n" for line in lines)
