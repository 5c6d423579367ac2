"""Gathers what a run is compared with: history, its base branch, and what the change touches."""

from functools import cached_property

from gpulane.history.analysis.flakes import Flakes
from gpulane.history.analysis.suspects import find_suspects
from gpulane.history.context import Checkout, changed_paths, find_base, find_origin, is_on, wanted_branch
from gpulane.history.observing import Observer
from gpulane.history.sources import load_history, warnings_of


class BaseComparison:
    """One run against its base branch."""

    def __init__(self, location: str, wanted: str | None, checkout: Checkout, observer: Observer) -> None:
        self.checkout = checkout
        self._location = location
        self.origin = find_origin(checkout.root, observer.commits[0] if observer.commits else None)
        self.history = load_history(location, checkout.policy, wanted_branch(checkout.policy, wanted))
        own = set(observer.attempt_ids(self.origin.commit))
        runs = [run for run in self.history.runs if own.isdisjoint(run.summary.attempts)]
        self.base = find_base(checkout, runs, self.origin, wanted)
        self.on_own_branch = is_on(self.base, self.origin)
        self.suspects = find_suspects(runs)
        self.flakes = Flakes(self.base.runs if self.base else [], self.suspects)

    def warnings(self) -> list[str]:
        return warnings_of(self.history, self._location)

    @cached_property
    def changed(self) -> frozenset[str]:
        return changed_paths(self.checkout.root, self.base, self.origin) if self.base else frozenset()
