"""Compiles the built-in rules and the user's, so that all are tried at once."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import re2

from gpulane.model.rules import Rule
from gpulane.triage.rules.library import built_in_rules, markers
from gpulane.triage.rules.patterns import LineFinder, compiled_set, matcher, matches
from gpulane.triage.scan.hyperscan_filter import HyperscanFilter, scan_filter_for
from gpulane.triage.scan.prefilter import fragments
from gpulane.util.errors import InputError

# The marker that a line is, if any, and the rules that it matches, in order.
Meaning = tuple[Rule | None, tuple[Rule, ...]]


@cache
def _any_fragment(pattern: str) -> Any:
    return matcher("|".join(fragments(pattern)))


class Rulebook:
    def __init__(self, own: tuple[Rule, ...]) -> None:
        for rule in own:
            try:
                matcher(rule.pattern)
            except re2.error:
                raise InputError(f"rule {rule.name}: its pattern is not an RE2 expression") from None
        self.own = frozenset(rule.name for rule in own)
        self._markers = len(markers())
        self._all = (*markers(), *own, *(rule for rule in built_in_rules() if rule.name not in self.own))
        self._ignoring = [index for index, rule in enumerate(self._all) if rule.verdict == "ignore"]
        self._filters: list[HyperscanFilter | None] = []
        # Ranks and reruns repeat their lines.
        self.match = lru_cache(maxsize=128)(self._match)
        self.match_among = lru_cache(maxsize=128)(self._match_among)
        self.meaning = lru_cache(maxsize=1024)(self._meaning)

    def look_up(self, body: str) -> Meaning:
        return self.meaning(self.match(body))

    @property
    def wanted(self) -> dict[int, str]:
        """The patterns whose lines a scan must find, by their rules' numbers."""
        return {index: rule.pattern for index, rule in enumerate(self._all) if rule.verdict != "ignore"}

    def scan_filter(self) -> HyperscanFilter | None:
        if not self._filters:
            self._filters.append(scan_filter_for(self.wanted))
        return self._filters[0]

    def is_wanted(self, line: bytes) -> bool:
        """Whether `finder` would select this line."""
        candidates = self._candidates(line).difference(self._ignoring)
        return any(_any_fragment(self._all[index].pattern).Match(line) for index in candidates)

    @cached_property
    def finder(self) -> LineFinder:
        # A line that could only be ignored is not worth finding.
        return LineFinder(
            fragment for fragment, owners in self._owners if not owners.issubset(self._ignoring)
        )

    def _match(self, body: str) -> tuple[int, ...]:
        """The numbers of the markers and rules that a line matches, in order."""
        encoded = body.encode("utf-8", "replace")
        return tuple(sorted(self._matching(encoded, self._candidates(encoded))))

    def _match_among(self, body: str, candidates: frozenset[int]) -> tuple[int, ...]:
        """Like `match`, for a line that Hyperscan found. One that could only be ignored matches nothing."""
        encoded = body.encode("utf-8", "replace")
        found = self._matching(encoded, candidates)
        if found and (noise := self._noise.Match(encoded)):
            found += self._matching(encoded, [self._ignoring[place] for place in noise])
        return tuple(sorted(found))

    @cached_property
    def _owners(self) -> list[tuple[str, set[int]]]:
        """Each fragment, and the rules that it was cut from."""
        owners: dict[str, set[int]] = {}
        for index, rule in enumerate(self._all):
            for fragment in fragments(rule.pattern):
                owners.setdefault(fragment, set()).add(index)
        return list(owners.items())

    @cached_property
    def _fragments(self) -> Any:
        # An entry for each fragment, not each rule, lets RE2 merge their common starts across rules.
        return compiled_set(fragment for fragment, _ in self._owners)

    @cached_property
    def _noise(self) -> Any:
        return compiled_set(self._all[index].pattern for index in self._ignoring)

    def _candidates(self, text: bytes) -> set[int]:
        # A Hyperscan filter that exists already saves building a large automaton.
        known = self._filters[0].rules_for(text) if self._filters and self._filters[0] else None
        if known is not None:
            return {*known, *(self._ignoring[place] for place in self._noise.Match(text) or ())}
        return {index for place in self._fragments.Match(text) or () for index in self._owners[place][1]}

    def _matching(self, body: bytes, candidates: Iterable[int]) -> list[int]:
        return [index for index in candidates if matches(self._all[index], body)]

    def _meaning(self, found: tuple[int, ...]) -> Meaning:
        marker = self._all[found[0]] if found and found[0] < self._markers else None
        return marker, tuple(self._all[index] for index in found if index >= self._markers)


@lru_cache(maxsize=4)
def _rulebook(own: tuple[Rule, ...]) -> Rulebook:
    return Rulebook(own)


def rulebook(own: Sequence[Rule] = ()) -> Rulebook:
    return _rulebook(tuple(own))
