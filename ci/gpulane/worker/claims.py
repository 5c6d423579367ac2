"""Lets processes that run side by side agree on which of them runs each file and each test.

They append to one file, and the first line that names something wins. No process waits for another, so a
kill at any moment blocks nobody. gpulane releases what a process that has ended left undone.
"""

import os
from collections import deque
from collections.abc import Iterable
from hashlib import sha256
from os import pread, write  # bound early: tests mock these
from typing import NamedTuple

_NOBODY = 0
_KEY_LENGTH = 32


def file_claim(file: str, piece: int) -> str:
    return f"piece {piece} of {file}"


def _key(name: str) -> bytes:
    return sha256(name.encode(errors="backslashreplace")).hexdigest()[:_KEY_LENGTH].encode()


class Claims:
    def __init__(self, path: str) -> None:
        self.path = path
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        self._owners: dict[bytes, int] = {}
        self._read = 0
        self.error: OSError | None = None  # why this process can claim no more

    def take(self, name: str, process: int) -> bool:
        """Claims something for a process, and says whether it now has it."""
        key = _key(name)
        if key not in self._owners and not self.error:
            try:
                self._append([key], process)
            except OSError as error:  # raised inside pytest, it would count against a test
                self.error = error
        return self._owners.get(key) == process

    def is_free(self, name: str) -> bool:
        """Answers as of the latest `refresh`."""
        return not self.error and _key(name) not in self._owners

    def release(self, process: int, done: Iterable[str]) -> None:
        """Frees all that a process had claimed, except for the tests that are done."""
        self.refresh()
        kept = set(map(_key, done))
        own = [key for key, owner in self._owners.items() if owner == process and key not in kept]
        self._append(own, _NOBODY)

    def refresh(self) -> None:
        while length := (data := pread(self._file, 1 << 16, self._read)).rfind(b"\n") + 1:
            self._read += length
            for key, _, owner in (line.partition(b" ") for line in data[:length].splitlines()):
                if len(key) != _KEY_LENGTH or not owner.endswith(b"."):
                    continue
                if process := int(owner[:-1]):
                    self._owners.setdefault(key, process)
                else:
                    self._owners.pop(key, None)

    def close(self) -> None:
        os.close(self._file)

    def _append(self, keys: Iterable[bytes], process: int) -> None:
        # A line that a full disk cuts short lacks its full stop, and does not spoil the next.
        lines = b"".join(b"\n%s %d.\n" % (key, process) for key in keys)
        while lines and write(self._file, lines) < len(lines):
            pass
        self.refresh()


class Candidate(NamedTuple):
    """A test that a process may come to run."""

    test: str
    file: str | None  # the claim on its file; None if all processes take from that file alike
    split: bool  # whether a process may take it from another's file
    group: str | None = None  # the claim on the tests that must stay in one process with it


class Picker:
    """Picks one process's tests in their order: from files that it claims, and then from those of others."""

    def __init__(self, claims: Claims, process: int, candidates: Iterable[Candidate]) -> None:
        self._claims, self._process = claims, process
        self.ahead = deque(candidates)
        self.of_others: deque[Candidate] = deque()
        self._refused: set[str] = set()  # for good, or this process would join a file in its middle

    def take_own(self) -> str | None:
        while self.ahead:
            candidate = self.ahead.popleft()
            if not self._has(candidate.file):
                self.of_others += [candidate] * candidate.split
            elif self._take(candidate):
                return candidate.test
        return None

    def others_have_more(self) -> bool:
        self._claims.refresh()
        while self.of_others and not self._claims.is_free(self.of_others[0].test):
            self.of_others.popleft()
        return bool(self.of_others)

    def take_from_others(self) -> str | None:
        while self.of_others:
            if self._take(candidate := self.of_others.popleft()):
                return candidate.test
        return None

    def _take(self, candidate: Candidate) -> bool:
        return self._has(candidate.group) and self._claims.take(candidate.test, self._process)

    def _has(self, name: str | None) -> bool:
        if name is None or (name not in self._refused and self._claims.take(name, self._process)):
            return True
        self._refused.add(name)
        return False
