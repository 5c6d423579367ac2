"""Shows the state of each Slurm job, and why it waits."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping

from gpulane.model.phrases import listing
from gpulane.util.console import say

REMINDER_SECONDS = 300.0  # CI engines end a step that stays silent

_REASONS = {
    "Resources": "no node is free",
    "Priority": "other jobs are ahead",
    "ReqNodeNotAvail": "nodes are down, drained or reserved",
    "PartitionDown": "the partition is down",
    "JobHeldUser": "a user holds it",
    "JobHeldAdmin": "the cluster's owner holds it",
}


def waiting_for(reason: str) -> str:
    meaning = _REASONS.get(reason.partition(",")[0])
    return f"waiting: {meaning} ({reason})" if meaning else f"waiting: {reason or 'just submitted'}"


class QueueProgress:
    def __init__(self) -> None:
        self._shown: dict[str, str] = {}
        self._shown_at = time.monotonic()

    def show(self, states: Mapping[str, str]) -> None:
        """Prints one line for all the jobs that have come into the same state."""
        changed = defaultdict(list)
        for name, state in states.items():
            if self._shown.get(name) != state:
                changed[state].append(name)
        lines = [f"{listing(names, 6)}: {state}" for state, names in changed.items()]
        if not lines and time.monotonic() > self._shown_at + REMINDER_SECONDS:
            counts = Counter(state.partition(" on ")[0] for state in states.values())
            lines = ["; ".join(f"{count} {state}" for state, count in counts.items())]
        for line in lines:
            self._shown_at = time.monotonic()
            say(line)
        self._shown = dict(states)
