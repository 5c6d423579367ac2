"""The second process saves time, and changes nothing when it fails."""

import os
import random
import signal
import threading

import psutil
import pytest

from gpulane.triage.scan import head_start, read_ahead
from gpulane.triage.scan.read_ahead import map_ahead
from gpulane.triage.scan.scanner import LARGE_LOG
from support.cli import gpulane

CHUNKS = [bytes([65 + number % 26]) * number for number in range(60)]


@pytest.fixture
def may_fork(monkeypatch):
    """Whatever the machine, and whichever threads other tests have left. The child is never behind."""
    monkeypatch.setattr(read_ahead._Child, "has_answer", lambda child: True)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})
    monkeypatch.setattr(threading, "active_count", lambda: 1)


def lower(chunk):
    return chunk.lower(), os.getpid()


def ahead(work):
    return (result for _, result in map_ahead(work, CHUNKS, largest=60))


def test_a_child_answers_in_order_and_goes(may_fork):
    texts, pids = zip(*ahead(lower), strict=True)
    assert list(texts) == [chunk.lower() for chunk in CHUNKS]
    (pid,) = set(pids)
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("fatal", [None, 25])
def test_the_parent_works_too_while_the_child_is_behind(may_fork, monkeypatch, seed, fatal):
    parent, chance = os.getpid(), random.Random(seed)
    monkeypatch.setattr(read_ahead._Child, "has_answer", lambda child: chance.random() < seed / 5)

    def work(chunk):
        if fatal and len(chunk) >= fatal and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return lower(chunk)

    texts, pids = zip(*ahead(work), strict=True)
    assert list(texts) == [chunk.lower() for chunk in CHUNKS]
    assert len(set(pids)) == 2


def test_a_child_goes_when_the_rest_is_not_wanted(may_fork):
    results = map_ahead(lower, CHUNKS, largest=60)
    _, (_, pid) = next(results)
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


@pytest.mark.parametrize(
    ("size", "work", "expected"),
    [
        (11, lambda: ({1: "a"}, "compiled"), "compiled"),
        (10, lambda: ({1: "a"}, "compiled"), None),
        (11, lambda: ({1: "other"}, "compiled"), None),
        (11, lambda: 1 / 0, None),
    ],
)
def test_a_head_start_counts_only_for_a_large_file_and_the_same_rules(
    may_fork, monkeypatch, tmp_path, size, work, expected
):
    monkeypatch.setattr(head_start, "LARGE_LOG", 10)
    (tmp_path / "log").write_bytes(b"." * size)
    head_start.compile_ahead(work, ["--json", "a\0b", str(tmp_path), str(tmp_path / "log")])
    assert head_start.compiled_ahead({1: "a"}) == expected


def test_the_command_reads_a_large_log_in_two_processes(tmp_path):
    lines = LARGE_LOG // 64
    log = (b"\x1b[32m" + b"." * 64 + b"\r\n") * lines + b"tar: a: No space left on device\n"
    (tmp_path / "job.log").write_bytes(log)
    report = gpulane("triage", "job.log", "--json", cwd=tmp_path).json
    assert report["findings"][0]["evidence"][0]["line"] == lines + 1
    report = gpulane("triage", "--json", cwd=tmp_path, stdin=log).json
    assert report["findings"][0]["evidence"][0]["line"] == lines + 1
