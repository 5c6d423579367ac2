"""Finds which entries of the quarantine file a test falls under."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from gpulane.model.quarantine import Entry
from gpulane.util.spelling import folded

_BOUNDARY = re.compile(r"::|\[|/")
# What PyTorch takes off a test's name before it looks among its disabled tests. A device alone stays.
_DTYPE_SUFFIX = re.compile(
    r"(?:_(?:cpu|cuda|mps|xpu|hpu))?_(?:bool|uint8|int(?:8|16|32|64)|bfloat16|float(?:16|32|64)|complex(?:64|128))\Z"
)


class Matcher:
    """Matches tests to entries, which name a test, function, class, file or folder. `*` is any text."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._exact: dict[str, list[Entry]] = defaultdict(list)
        self._by_ending: dict[str, list[Entry]] = defaultdict(list)
        self._other: list[Entry] = []
        self._any_dtype = any(entry.any_dtype for entry in entries)
        for entry in entries:
            name = entry.test.rpartition("::")[2]
            if "*" not in entry.test:
                self._exact[entry.test.rstrip("/")].append(entry)
            elif "::" in entry.test and re.fullmatch(r"\w+", name):
                self._by_ending[name].append(entry)
            else:
                self._other.append(entry)

    def entries(self, test: str, target_names: Collection[str]) -> list[Entry]:
        """Finds the entries that cover a test. `target_names` are all the names that its target goes by."""
        found = self._named(test)
        if self._any_dtype and (suffix := _DTYPE_SUFFIX.search(test)):
            found += [entry for entry in self._named(test[: suffix.start()]) if entry.any_dtype]
        if not found:
            return found
        names = set(map(folded, target_names))
        return [
            e for e in dict.fromkeys(found) if not e.targets or not names.isdisjoint(map(folded, e.targets))
        ]

    def _named(self, test: str) -> list[Entry]:
        holders = list(_holders(test))
        found = [entry for holder in holders for entry in self._exact.get(holder, ())]
        for holder in holders if self._by_ending or self._other else ():
            candidates = (*self._by_ending.get(holder.rpartition("::")[2], ()), *self._other)
            found += [entry for entry in candidates if _is_like(holder, entry.test)]
        return found


def spellings(test: str, classname: str | None) -> list[str]:
    """Returns a test's id and, for another tool's JUnit, the node id that pytest would have given it."""
    if not classname:
        return [test]
    parts = classname.split(".")
    first_class = next((n for n, part in enumerate(parts) if part.lstrip("_")[:1].isupper()), len(parts))
    file = "/".join(parts[:first_class]) + ".py"
    return [f"{classname}::{test}", "::".join([file, *parts[first_class:], test])]


def _holders(test: str) -> Iterator[str]:
    """Yields the test and all that holds it. Nothing within the parameters is a boundary."""
    yield test
    end = test.find("[", max(0, test.find("::")))
    for match in _BOUNDARY.finditer(test, 0, len(test) if end < 0 else end + 1):
        yield test[: match.start()]


def _is_like(text: str, pattern: str) -> bool:
    """Matches a pattern in which only `*` is special, since brackets are common in test ids."""
    first, *middle, last = pattern.split("*")
    if not text.startswith(first) or not text.endswith(last):
        return False
    position, end = len(first), len(text) - len(last)
    for part in middle:
        position = text.find(part, position, end)
        if position < 0:
            return False
        position += len(part)
    return position <= end
