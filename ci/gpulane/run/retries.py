"""Decides which failed tests are tried again, and which processes are replayed."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field

EXTRA_RETRIES = 2  # for a test that history knows to be flaky


@dataclass(kw_only=True)
class RetryPolicy:
    per_test: int
    budget: int  # per job, for retries and replays together
    known_flaky: Container[str] = ()
    spent: Counter[str] = field(default_factory=Counter)  # retries, by test
    replays: int = 0
    over_budget: int = 0  # how many failed tests got no retry at all, because the budget was spent
    not_replayed: int = 0  # how many passed alone and got no replay, for the same reason
    after_gpu_fault: set[str] = field(default_factory=set)

    @property
    def has_budget(self) -> bool:
        return self.spent.total() + self.replays < self.budget

    def has_tries(self, test: str) -> bool:
        extra = EXTRA_RETRIES if self.per_test and test in self.known_flaky else 0
        return self.spent[test] < self.per_test + extra

    def grant(self, test: str, *, repeatable: bool = True, gpu_fault: bool = False) -> bool:
        """Says whether a failed test gets a retry, and counts it. One after a GPU fault costs no budget."""
        if gpu_fault:
            is_first = test not in self.after_gpu_fault
            self.after_gpu_fault.add(test)
            return is_first  # once, or a test that wrecks GPUs would go through them all
        if not repeatable or not self.has_tries(test):
            return False
        if not self.has_budget:
            self.over_budget += not self.spent[test]
            return False
        self.spent[test] += 1
        return True

    def grant_replay(self, suspects: list[str]) -> bool:
        """Says whether tests that passed alone get their replay. One after a GPU fault costs no budget."""
        if not self.after_gpu_fault.isdisjoint(suspects):
            return True
        if not self.has_budget:
            self.not_replayed += len(suspects)
            return False
        self.replays += 1
        return True
