import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from gpulane.gpus.faults import set_aside
from gpulane.gpus.leases import SILENCE_LIMIT, holder
from gpulane.gpus.leasing import lease
from gpulane.gpus.locks import lock_folder
from gpulane.gpus.survey import usable_gpus
from gpulane.model.findings import FindingError
from support.gpus import B200, CPU, GFX942, AmdHost

PRELUDE = """
import json, os, random, subprocess, sys, time
from gpulane.gpus.leasing import lease
"""
HOLD = """
with lease(None, least={least}, most={most}, wait=120) as gpus:
    {inside}
    print(json.dumps([gpu.id for gpu in gpus]), flush=True)
    sys.stdin.read()
"""


class Rival:
    """Another process that wants GPUs."""

    def __init__(self, code):
        pipe = subprocess.PIPE
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)

    def _line(self, stream):
        assert select.select([stream], [], [], 60)[0]
        return stream.readline()

    def gpus(self):
        return json.loads(self._line(self.process.stdout) or pytest.fail(self.process.stderr.read()))

    def complaint(self):
        return self._line(self.process.stderr)

    def finish(self):
        errors = self.process.communicate(timeout=120)[1]
        assert self.process.returncode == 0, errors

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def host(tmp_path, monkeypatch):
    return AmdHost(tmp_path / "host", 4).install(monkeypatch)


@pytest.fixture
def rival(host):
    started = []

    def start(least=1, *, before="", inside="pass", code=None):
        started.append(Rival(code or before + HOLD.format(least=least, most=least, inside=inside)))
        return started[-1]

    yield start
    for each in started:
        with each.process:
            each.process.kill()


def take(least, most=0, wait=0):
    with lease(GFX942, least=least, most=most, wait=wait) as gpus:
        return [gpu.id for gpu in gpus]


def refusal(least, wait=0):
    with pytest.raises(FindingError) as caught:
        take(least, wait=wait)
    return caught.value.finding


def test_a_lease_takes_what_is_free_up_to_its_most(host, rival):
    assert rival(1).gpus() == host.ids[:1]
    assert take(1, 2) == host.ids[1:3]
    assert take(2, 8) == host.ids[1:]


def test_no_gpu_is_needed_for_a_cpu_target(host):
    with lease(CPU, least=4, most=4, wait=0) as gpus:
        assert gpus == []


def test_an_optional_lease_does_not_wait(host, rival):
    rival(4).gpus()
    assert take(0, 2, wait=600) == []


def test_an_optional_lease_that_got_nothing_keeps_nobody_waiting(host, rival):
    holder = rival(4)
    holder.gpus()
    with lease(GFX942, least=0, most=1, wait=0):
        holder.kill()
        assert take(1) == host.ids[:1]


def test_a_request_that_can_never_be_served_fails_at_once(host, monkeypatch):
    with (
        pytest.raises(FindingError, match=r"1 b200 GPU is needed, but none"),
        lease(B200, least=1, most=1, wait=600),
    ):
        pass
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "2,3")
    finding = refusal(3, wait=600)
    assert finding.cause == "gpu-unavailable"
    assert "ROCR_VISIBLE_DEVICES is '2,3'" in finding.summary


def test_waiting_names_the_holder_and_holds_nothing(host, rival, capsys, monkeypatch):
    monkeypatch.setenv("BUILD_TAG", "jenkins-nightly-7\x1b[2J")
    first = rival(2)
    first.gpus()
    finding = refusal(3, wait=0.3)
    assert (finding.cause, finding.retryable) == ("gpu-unavailable", True)
    for text in (finding.summary, capsys.readouterr().err):
        assert f"pid {first.process.pid} " in text
        assert "jenkins-nightly-7" in text
        assert "\x1b" not in text
    assert [holder(gpu) is not None for gpu in host.ids] == [True, True, False, False]
    assert take(2) == host.ids[2:]


def test_jobs_with_different_numberings_exclude_each_other(host, rival, monkeypatch):
    assert rival(before="os.environ['ROCR_VISIBLE_DEVICES'] = '2'").gpus() == [host.ids[2]]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", f"{host.ids[2]},1")
    assert take(1, 2) == [host.ids[1]]


@pytest.mark.parametrize(
    "child",
    [
        "subprocess.Popen(['cat'], close_fds=False)",
        "os.fork() or (os.read(0, 1), os._exit(0))",
    ],
)
def test_sigkill_frees_the_gpus_though_a_child_lives_on(host, rival, child):
    first = rival(4, inside=child)
    first.gpus()
    first.kill()
    assert take(4, wait=10) == host.ids


def test_a_forked_child_that_leaves_the_block_frees_nothing(host, rival):
    rival(4, inside="os.wait() if os.fork() else sys.exit()").gpus()
    assert refusal(1).cause == "gpu-unavailable"


def test_small_requests_do_not_overtake_a_large_one(host, rival):
    first = rival(1)
    first.gpus()
    large = rival(4)
    assert "waiting for 4" in large.complaint()
    assert f"pid {large.process.pid} " in refusal(1).summary
    first.finish()
    assert large.gpus() == host.ids


def test_a_queue_for_other_gpus_is_no_obstacle(host, rival):
    narrow = "os.environ['ROCR_VISIBLE_DEVICES'] = '0,1'"
    rival(1, before=narrow).gpus()
    assert "waiting" in rival(2, before=narrow).complaint()
    assert take(1, 4) == host.ids[2:]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_waiter_that_is_stopped_leaves_the_queue(host, rival, number):
    rival(1).gpus()
    waiter = rival(4, before="import signal; signal.signal(signal.SIGINT, signal.default_int_handler)")
    waiter.complaint()
    waiter.process.send_signal(number)
    assert waiter.process.wait(60) == -number
    assert take(3) == host.ids[1:]
    assert not list(host.root.glob("locks/*.ticket"))


def test_a_suspended_waiter_is_passed_over(host, rival):
    rival(1).gpus()
    waiter = rival(4, before="time.sleep = lambda seconds: sys.stdin.read()")
    waiter.complaint()
    [ticket] = host.root.glob("locks/*.ticket")
    long_ago = ticket.stat().st_mtime - SILENCE_LIMIT
    os.utime(ticket, (long_ago, long_ago))
    assert take(3) == host.ids[1:]


def test_a_waiter_gives_up_once_a_gpu_that_it_needs_is_set_aside(host, rival):
    rival(1).gpus()
    waiter = rival(4)
    waiter.complaint()
    set_aside(usable_gpus(None)[0], "wrong sums")
    assert "wrong sums" in waiter.process.communicate(timeout=60)[1]


def test_gpus_that_others_use_without_a_lease_come_last(host):
    host.use_memory(0, 60000)
    assert take(3) == host.ids[1:]


def test_competing_processes_never_share_a_gpu_and_all_finish(host, rival, tmp_path):
    code = """
        random.seed({seed})
        for _ in range(6):
            least = random.randint(1, 4)
            with lease(None, least=least, most=least + 1, wait=100) as gpus:
                assert least <= len(gpus) <= least + 1
                marks = [os.path.join({folder!r}, gpu.id) for gpu in gpus]
                for mark in marks:
                    os.mkdir(mark)
                time.sleep(0.03)
                for mark in marks:
                    os.rmdir(mark)
    """
    for each in [rival(code=code.format(seed=seed, folder=str(tmp_path))) for seed in range(6)]:
        each.finish()
    assert take(4) == host.ids


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_users_share_the_locks_whatever_their_umask(rival, monkeypatch):
    def become(user):
        return f"import encodings.utf_8_sig; os.setgid({user}); os.setuid({user}); os.umask(0o077)"

    with tempfile.TemporaryDirectory() as folder:
        host = AmdHost(Path(folder), 4).install(monkeypatch)
        for path in [host.root, *host.root.rglob("*")]:
            path.chmod(0o777)
        first = rival(3, before=become(60001))
        assert first.gpus() == host.ids[:3]
        killed = rival(4, before=become(60002))
        assert f"pid {first.process.pid} " in killed.complaint()
        killed.kill()
        assert rival(1, before=become(60003)).gpus() == host.ids[3:]


def test_the_default_folder_does_not_follow_a_jobs_own_variables(monkeypatch, tmp_path):
    for name in ("HOME", "TMPDIR", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("GPULANE_LOCK_DIR")
    assert str(lock_folder()) in ("/run/lock/gpulane", "/tmp/gpulane-locks")


def test_an_unusable_lock_folder_is_explained(host, monkeypatch):
    monkeypatch.setenv("GPULANE_LOCK_DIR", str(host.write("a file", "")))
    finding = refusal(1)
    assert (finding.cause, "GPULANE_LOCK_DIR" in finding.action) == ("workspace", True)


def test_a_link_in_the_lock_folder_is_not_written_through(host):
    precious = host.write("precious", "keep")
    (host.root / "locks").mkdir()
    (host.root / "locks" / f"{host.ids[0]}.lock").symlink_to(precious)
    assert refusal(1).cause == "workspace"
    assert precious.read_text() == "keep"


def test_the_jobs_own_errors_pass_through_and_free_the_gpus(host):
    with pytest.raises(OSError, match="mine"), lease(GFX942, least=4, most=4, wait=0):
        raise OSError("mine")
    assert take(4) == host.ids
