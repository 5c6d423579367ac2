"""Masks a report, whose text may come from an earlier version or another machine."""

from collections.abc import Iterable
from functools import cache

from msgspec.structs import replace

from gpulane.model.findings import Finding
from gpulane.model.report import Case
from gpulane.util.secrets import redactor


class Masker:
    def __init__(self) -> None:
        self._stored, self._redactor = redactor(), redactor(for_display=True)
        self.text = cache(self._redactor.text)

    def case(self, case: Case) -> Case:
        if not (case.failure or case.earlier or case.tries or case.reason):
            return (
                case if (test := self._stored.test_id(case.test)) == case.test else replace(case, test=test)
            )
        masked = self._redactor.record(replace(case, repro=None))
        return replace(masked, repro=self._repro(case.repro, [masked.id]))

    def finding(self, finding: Finding) -> Finding:
        masked = self._redactor.record(replace(finding, repro=None))
        return replace(masked, repro=self._repro(finding.repro, masked.tests))

    def _repro(self, command: str | None, tests: Iterable[str]) -> str | None:
        """Masks a command, except for the test's id: that is shown anyway, and the command needs it."""
        if not command:
            return command
        command = self._stored.command(command)
        if self.text(command) == command:
            return command
        test = max((test for test in tests if "::" in test and test in command), key=len, default=None)
        return test.join(map(self.text, command.split(test))) if test else self.text(command)
