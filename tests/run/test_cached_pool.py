from unittest import mock

import pytest
from msgspec.structs import replace

from gpulane.model.attempts import Failure
from gpulane.run.cached_pool import CachedPool
from gpulane.run.pool import Pool
from gpulane.run.protocol import Ended, Finished, Part, Started, Task

FILE = Task(kind="pytest", log="", file="a.py")
SCRIPT = Task(kind="script", log="", file="train.py")
SESSION = replace(FILE, parts=tuple(Part(file=file, timeout=1, log="") for file in ("a.py", "b.py")))
FAILED = [Finished("a.py::x", "failed", failure=Failure()), Ended(1, pytest_status=1)]
HUNG = [Started("a.py::x"), Ended(-9, limit="timeout")]


@pytest.fixture
def pool(monkeypatch):
    cache = mock.Mock(now=lambda: cache.time, view=lambda moment: f"as at {moment}", time=1)
    cache.variables = lambda view=None: {"CACHE": view}
    pool = CachedPool(None, {}, cache)
    pool.cache, pool.sent = cache, []
    monkeypatch.setattr(Pool, "start", lambda self, *sent: pool.sent.append(sent))
    return pool


def play(pool, task, events):
    pool.cache.time += 10
    pool.start(task, lambda event: None)
    task, listener = pool.sent[-1]
    for event in events:
        listener(event)
    return task


@pytest.mark.parametrize(
    ("first", "events", "second", "again"),
    [
        (FILE, FAILED, replace(FILE, repeat=("a.py::x",)), True),
        (FILE, FAILED, FILE, True),  # alone, after a clash
        (FILE, HUNG, FILE, True),
        (SESSION, FAILED, replace(FILE, file="b.py", repeat=("b.py::y",)), True),
        (SCRIPT, [Ended(1)], SCRIPT, True),
        (FILE, HUNG, replace(FILE, done=("a.py::x",)), False),  # the rest of the file
        (FILE, [], FILE, False),  # a helper
        (FILE, FAILED, replace(FILE, piece=2), False),
    ],
)
def test_only_work_that_is_tried_again_gets_the_cache_of_its_first_try(pool, first, events, second, again):
    assert play(pool, first, events) == first
    expected = replace(second, env={"CACHE": "as at 11"}, isolation="fresh") if again else second
    assert play(pool, second, []) == expected


def test_only_the_time_of_failing_and_unfinished_tests_is_distrusted(pool):
    play(pool, FILE, [Finished("a.py::slow", "passed", seconds=2), *FAILED])
    play(pool, replace(FILE, file="empty.py"), [Ended(5, pytest_status=5)])
    play(pool, replace(FILE, file="lost.py"), [Ended(None)])
    play(pool, replace(FILE, file="running.py"), [])
    pool.close()
    times = [mock.call(2_000_000_011), mock.call(31), mock.call(41, still_running=True)]
    assert pool.cache.distrust.call_args_list == times
    pool.cache.clean_up.assert_called_once_with(31, alone=True)
