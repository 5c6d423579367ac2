"""Gives idle workers the files of a shared session, or the tests of a long file, that nobody has begun.

A helper is one more process for the same parts. The processes then divide the work through their claims.
"""

import contextlib
import math
import os
import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from gpulane.run.protocol import Event, Finished, Started
from gpulane.run.resources import Resources
from gpulane.run.scheduler import Assignment, FilePart, Scheduler
from gpulane.worker.claims import Claims, file_claim

LEAST_WATCHED_SECONDS = 0.25  # a file's first moments say little about its pace
LEAST_GAIN_SECONDS = 2.0
LOOK_SECONDS = 0.05


@dataclass
class _Member:
    """A running process."""

    number: int
    began: float
    startup: float | None = None  # until its first test
    part: FilePart | None = None
    part_began: float = 0.0
    test_began: float = 0.0
    tests: int = 0  # that it has finished since `part_began`

    def pace(self, now: float) -> float:
        """Estimates the seconds of a test of its part."""
        return max((now - self.part_began) / (self.tests + 1), now - self.test_began)


@dataclass
class _Group:
    """The processes that run the same parts."""

    parts: Sequence[FilePart]
    claims: Claims
    members: dict[Assignment, _Member] = field(default_factory=dict)
    stalled: bool = False  # the last process to end ran nothing, and another would do no better


class Helpers:
    def __init__(self, folder: Path, splittable: Container[str], sessions: int) -> None:
        """`splittable` holds the files whose tests may be divided. So many `sessions` may run at once."""
        self._folder, self.splittable, self._sessions = folder, splittable, sessions
        self._groups: list[_Group] = []
        self._looked = -math.inf  # when no helper was last found due

    def join(self, assignment: Assignment, number: int) -> str:
        """Notes that a process starts. Returns the file of its claims, or "" if it will have no company."""
        parts = assignment.parts
        may_have_company = self._sessions > 1 if len(parts) > 1 else parts[0].item.file in self.splittable
        if assignment.purpose or parts[0].item.exclusive or parts[0].item.ranks or not may_have_company:
            return ""
        if (group := self._group_of(assignment)) is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._groups.append(group := _Group(parts, Claims(str(self._folder / f"{number:04}.claims"))))
        group.members[assignment], self._looked = _Member(number, time.monotonic()), -math.inf
        for member in group.members:
            member.had_company |= len(group.members) > 1
        return group.claims.path

    def saw(self, assignment: Assignment, part: FilePart, event: Event) -> None:
        if not (group := self._group_of(assignment)):
            return
        member, now = group.members[assignment], time.monotonic()
        if isinstance(event, Started):
            member.startup = now - member.began if member.startup is None else member.startup
            if part is not member.part:
                member.part, member.part_began, member.tests = part, now, 0
            member.test_began = now
        elif isinstance(event, Finished):
            member.tests += 1

    def leave(self, assignment: Assignment, *, made_progress: bool) -> None:
        """Notes that a process has ended, and frees what it had claimed and not done."""
        if not (group := self._group_of(assignment)):
            return
        number, group.stalled = group.members.pop(assignment).number, not made_progress
        if group.members:
            group.claims.release(number, (test for part in group.parts for test in part.done))
        else:  # the next process will be told what is done
            self._remove(group)

    def next(self, scheduler: Scheduler, resources: Resources) -> Assignment | None:
        """Returns a helper, if one would gain time and the scheduler has room. Call it when nothing fits."""
        now = time.monotonic()
        if len(scheduler.running) >= resources.workers or now - self._looked < LOOK_SECONDS:
            return None
        gains = [(self._gain(group, now), group.parts) for group in self._groups]
        for gain, parts in sorted(gains, key=lambda pair: -pair[0]):
            if gain > LEAST_GAIN_SECONDS and (helper := scheduler.next_or(Assignment(parts), resources)):
                return helper
        self._looked = now
        return None

    def close(self) -> None:
        for group in list(self._groups):
            self._remove(group)

    def _group_of(self, assignment: Assignment) -> _Group | None:
        same = (group for group in self._groups if group.parts is assignment.parts)
        return None if assignment.purpose else next(same, None)

    def _remove(self, group: _Group) -> None:
        self._groups.remove(group)
        group.claims.close()
        with contextlib.suppress(OSError):
            os.unlink(group.claims.path)

    def _gain(self, group: _Group, now: float) -> float:
        """Estimates for how long a helper would have work, once it has started."""
        members, is_session = group.members.values(), len(group.parts) > 1
        if group.stalled or (is_session and len(members) >= self._sessions):
            return 0.0
        group.claims.refresh()
        starting = sum(member.startup is None for member in members)
        if is_session and any(islice(_unclaimed_parts(group), starting, None)):
            return math.inf
        gains = [0.0]
        for member in members:
            part, is_known = member.part, now - member.part_began >= LEAST_WATCHED_SECONDS
            if part and is_known and part.item.file in self.splittable:
                free = _unclaimed_tests(group, part) - starting
                gains.append(free * member.pace(now) / len(members) - (member.startup or 0.0))
        return max(gains)


def _unclaimed_tests(group: _Group, part: FilePart) -> int:
    """Counts a part's free tests quickly. They are claimed in order, so the last says if any is left."""
    tests = part.collection.tests if part.collection else ()
    last = next((test for test in reversed(tests) if test not in part.done), None)
    running = sum(member.part is part for member in group.members.values())
    return len(tests) - len(part.done) - running if last and group.claims.is_free(last) else 0


def _unclaimed_parts(group: _Group) -> Iterator[FilePart]:
    is_free = group.claims.is_free
    for part in group.parts:
        is_open = not (part.finished or part.broken) and is_free(file_claim(part.item.file, part.item.piece))
        if is_open and (part.collection is None or any(map(is_free, part.remaining))):
            yield part
