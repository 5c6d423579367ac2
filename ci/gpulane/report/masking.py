"""Masks secrets in all the text that a report takes from tests and logs."""

from collections.abc import Iterable
from functools import cache

from msgspec.structs import replace

from gpulane.model.attempts import Failure
from gpulane.model.findings import Finding
from gpulane.model.report import Case
from gpulane.util.secrets import mask


class Masker:
    """Masks each distinct text once: thousands of tests may share a reason."""

    def __init__(self) -> None:
        self.text = cache(mask)
        self._failure = cache(self._mask_failure)

    def case(self, case: Case) -> Case:
        if not (case.failure or case.earlier or case.reason):
            return case
        return replace(
            case,
            failure=self._failure(case.failure) if case.failure else None,
            earlier=tuple(map(self._failure, case.earlier)),
            reason=self.text(case.reason),
            repro=self._repro(case.repro, [case.id]),
        )

    def finding(self, finding: Finding) -> Finding:
        return replace(
            finding,
            summary=self.text(finding.summary),
            action=self.text(finding.action),
            evidence=tuple(replace(line, text=self.text(line.text)) for line in finding.evidence),
            repro=self._repro(finding.repro, finding.tests),
        )

    def _repro(self, command: str | None, tests: Iterable[str]) -> str | None:
        """Masks a command, except for the test's id: that is shown anyway, and the command needs it."""
        if not command or self.text(command) == command:
            return command
        test = max((test for test in tests if "::" in test and test in command), key=len, default=None)
        return test.join(map(self.text, command.split(test))) if test else self.text(command)

    def _mask_failure(self, failure: Failure) -> Failure:
        return replace(
            failure,
            message=self.text(failure.message),
            details=self.text(failure.details),
            output=self.text(failure.output),
        )
