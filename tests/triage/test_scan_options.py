"""The cache and the second process save time, and change nothing when they fail."""

import os
import signal
import threading

import msgspec
import psutil
import pytest

from gpulane.triage.scan.hyperscan_filter import scan_filter_for
from gpulane.triage.scan.read_ahead import map_ahead
from gpulane.triage.scan.scanner import LARGE_LOG
from gpulane.util.cache import FileCache
from support.cli import gpulane

CHUNKS = [bytes([65 + number % 26]) * number for number in range(60)]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return FileCache("rules")


def test_a_cache_keeps_its_last_values(cache, tmp_path):
    for number in range(20):
        cache.put(b"%d" % number, b"value")
    assert len(list(tmp_path.glob("gpulane/rules/*"))) == 8
    assert (cache.get(b"19"), cache.get(b"20")) == (b"value", None)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"])
def test_a_damaged_value_is_a_miss(cache, tmp_path, damage):
    cache.put(b"key", b"value")
    assert cache.get(b"key") == b"value"
    (path,) = tmp_path.glob("gpulane/rules/*")
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get(b"key") is None


def test_another_user_s_value_is_a_miss(cache, monkeypatch):
    cache.put(b"key", b"value")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.get(b"key") is None


def test_a_cache_that_cannot_be_written_is_empty(cache, tmp_path):
    (tmp_path / "gpulane").write_text("a file")
    cache.put(b"key", b"value")
    assert cache.get(b"key") is None


def test_a_filter_is_compiled_once_for_each_set_of_rules(cache, tmp_path):
    inodes = []
    for word in ("melted", "melted", "frozen"):
        assert scan_filter_for({7: word}, cache).lines(f"it\n{word}".encode()) == [(3, 9, {7})]
        inodes.append({path.stat().st_ino for path in tmp_path.glob("gpulane/rules/*")})
    assert inodes[0] == inodes[1] < inodes[2]


def test_a_filter_that_hyperscan_cannot_load_is_compiled_again(cache, monkeypatch):
    monkeypatch.setattr(cache, "get", lambda key: msgspec.msgpack.encode([b"for another processor" * 9, []]))
    assert scan_filter_for({7: "melted"}, cache).lines(b"melted") == [(0, 6, {7})]


@pytest.fixture
def may_fork(monkeypatch):
    """Whatever the machine, and whichever threads other tests have left."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})
    monkeypatch.setattr(threading, "active_count", lambda: 1)


def lower(chunk):
    return bytes(chunk).lower(), os.getpid()


def ahead(work):
    return map_ahead(work, map(memoryview, CHUNKS), largest=60)


def test_a_child_answers_in_order_and_goes(may_fork):
    texts, pids = zip(*ahead(lower), strict=True)
    assert list(texts) == [chunk.lower() for chunk in CHUNKS]
    (pid,) = set(pids)
    assert not psutil.pid_exists(pid)


def test_a_child_goes_when_the_rest_is_not_wanted(may_fork):
    results = ahead(lower)
    _, pid = next(results)
    results.close()
    assert not psutil.pid_exists(pid)


def test_a_killed_child_loses_nothing(may_fork):
    parent = os.getpid()

    def work(chunk):
        if len(chunk) == 30 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return lower(chunk)

    texts, pids = zip(*ahead(work), strict=True)
    assert list(texts) == [chunk.lower() for chunk in CHUNKS]
    assert pids.count(parent) == 30


def test_an_error_in_a_child_is_raised_here(may_fork):
    with pytest.raises(ZeroDivisionError):
        list(ahead(lambda chunk: (b"", 1 / (len(chunk) - 30))))


def test_work_is_done_here_when_no_process_can_start(may_fork, monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    assert list(ahead(lower)) == [lower(chunk) for chunk in CHUNKS]


def test_the_command_reads_a_large_log_with_and_without_its_cache(cache, tmp_path):
    lines = LARGE_LOG // 64
    log = (b"\x1b[32m" + b"." * 64 + b"\r\n") * lines + b"tar: a: No space left on device\n"
    first, second = (gpulane("triage", "--json", cwd=tmp_path, stdin=log).json for _ in range(2))
    assert first == second
    assert first["findings"][0]["evidence"][0]["line"] == lines + 1
    assert list(tmp_path.glob("gpulane/rules/*"))
