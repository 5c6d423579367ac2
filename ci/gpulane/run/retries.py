"""Decides which failed tests are tried again."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(kw_only=True)
class RetryPolicy:
    per_test: int
    budget: int  # per job
    spent: Counter[str] = field(default_factory=Counter)  # retries, by test
    over_budget: int = 0  # how many failed tests got no retry at all, because the budget was spent
    _after_gpu_fault: set[str] = field(default_factory=set)

    def grant(self, test: str, *, repeatable: bool = True, gpu_fault: bool = False) -> bool:
        """Says whether a failed test gets a retry, and counts it. One after a GPU fault costs no budget."""
        if gpu_fault:
            is_first = test not in self._after_gpu_fault
            self._after_gpu_fault.add(test)
            return is_first  # once, or a test that wrecks GPUs would go through them all
        if not repeatable or self.spent[test] >= self.per_test:
            return False
        if self.spent.total() >= self.budget:
            self.over_budget += not self.spent[test]
            return False
        self.spent[test] += 1
        return True
