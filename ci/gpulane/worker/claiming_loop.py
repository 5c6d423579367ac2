"""The pytest plugin that runs only those tests which this process claims before another does."""

import math
from collections.abc import Generator
from time import monotonic, sleep  # bound early: tests mock these
from types import SimpleNamespace
from typing import Any

import pytest

from .claims import Candidate, Claims, Picker, file_claim
from .collection import PART, TEST_ID
from .frames import FrameWriter
from .task import Task, parts_of

# A file that its own process gets through in this time stays whole.
PATIENCE_SECONDS = 1.0
POLL_SECONDS = 0.02


class ClaimingLoop:
    def __init__(self, task: Task, frames: FrameWriter) -> None:
        self._process, self._parts, self._frames = task.process, parts_of(task), frames
        self._claims = Claims(task.claims)
        self._items: dict[str | None, pytest.Item] = {}
        self._picker = Picker(self._claims, self._process, ())
        self._next: pytest.Item | None = None
        self._patient_until = math.inf

    @pytest.hookimpl(hookwrapper=True, tryfirst=True, specname="pytest_runtestloop")
    def pytest_list_candidates(self, session: pytest.Session) -> Generator[None, Any, None]:
        items = [item for item in session.items if TEST_ID in item.stash]
        self._items = {item.stash[TEST_ID]: item for item in items}
        self._picker = Picker(self._claims, self._process, map(self._candidate, items))
        if self._has_rival(session.config):  # its loop runs all that it is given
            session.items[:] = [self._items[test] for test in iter(self._picker.take_own, None)]
        yield
        if error := self._claims.error:
            self._frames.send("exit-facts", facts={"claims_errno": error.errno})

    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.config.option.collectonly or self._has_rival(session.config):
            return None
        # pytest tears down what the next test does not need. Claiming that test any earlier would keep it
        # from idle processes for as long as this one runs. pytest has no public interface for this.
        state: Any = session._setupstate
        tear_down = state.teardown_exact
        state.teardown_exact = lambda nextitem: tear_down(nextitem and self._needed_next())
        try:
            while item := self._wait_for_next():
                waiting = self._picker.ahead or self._picker.of_others
                self._next, likely = None, self._items[waiting[0].test] if waiting else None
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=likely)
                if session.shouldfail:
                    raise session.Failed(session.shouldfail)
                if session.shouldstop:
                    raise session.Interrupted(session.shouldstop)
        finally:
            del state.teardown_exact
        tear_down(None)
        return True

    def _candidate(self, item: pytest.Item) -> Candidate:
        part, mark = self._parts[item.stash[PART]], item.get_closest_marker("xdist_group")
        file = file_claim(part.file, part.piece) if len(self._parts) > 1 or not part.split else None
        group = mark and f"group {mark.args[0] if mark.args else mark.kwargs.get('name')}"
        return Candidate(item.stash[TEST_ID], file, part.split, group if part.split else None)

    def _has_rival(self, config: pytest.Config) -> bool:
        """Whether another plugin brings its own loop over the tests."""
        hooks = config.hook.pytest_runtestloop.get_hookimpls()
        plain = (hook for hook in hooks if not (hook.hookwrapper or getattr(hook, "wrapper", False)))
        packages = {str(hook.function.__module__).partition(".")[0] for hook in plain}
        return not packages <= {"_pytest", __package__}

    def _claim_next(self) -> pytest.Item | None:
        self._next = self._next or self._items.get(self._picker.take_own())
        if self._next is None:
            self._patient_until = min(self._patient_until, monotonic() + PATIENCE_SECONDS)
            if monotonic() >= self._patient_until:
                self._next = self._items.get(self._picker.take_from_others())
        return self._next

    def _wait_for_next(self) -> pytest.Item | None:
        while not self._claim_next() and self._picker.others_have_more():
            sleep(POLL_SECONDS)
        return self._next

    def _needed_next(self) -> object:
        """Returns the next test, or until that is known, a stand-in with what all candidates share."""
        if not self._frames.in_owner:
            return None
        if self._claim_next() or not self._picker.others_have_more():
            return self._next
        chains = [self._items[candidate.test].listchain()[:-1] for candidate in self._picker.of_others]
        common = [nodes[0] for nodes in zip(*chains, strict=False) if all(n is nodes[0] for n in nodes)]
        return SimpleNamespace(listchain=lambda: common)
