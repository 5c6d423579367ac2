"""Describes what a process had run, and chooses the tests that repeat that work."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ProcessRun:
    """The tests that one process ran, in order. They may come from several files."""

    tests: Sequence[str] = ()
    not_passed: Collection[str] = ()
    unreached: Sequence[str] = ()  # it would have gone on to these, had its last test not ended it
    ended_by_test: bool = False  # its last test crashed, hung or poisoned the context
    checks_session: bool = False  # a hook may fail the session, which a failed test's exit status hides

    def passed(self, test: str) -> bool:
        return test in self.tests and test not in self.not_passed

    def up_to(self, test: str) -> Sequence[str]:
        return self.tests[: self.tests.index(test) + 1]

    def replay_for(self, suspects: Collection[str]) -> tuple[str, ...]:
        """Returns the tests up to the last suspect, and the later ones that a suspect may have affected."""
        end = max(map(self.tests.index, suspects)) + 1
        if end == len(self.tests):
            return (*self.tests, *self.unreached)
        # A later test that ended the process has been judged alone, and would only hang or crash again.
        later = self.tests[end : -1 if self.ended_by_test else None]
        return (*self.tests[:end], *(t for t in later if self.checks_session or t in self.not_passed))
