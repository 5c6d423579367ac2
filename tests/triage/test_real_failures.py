"""Real tools are made to fail, and their output is triaged."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from gpulane.model.findings import overall_verdict
from gpulane.results.junit.reader import read_junit
from gpulane.triage.explain import findings_for_cases
from gpulane.triage.logs import triage_log
from support.cli import gpulane, write_files

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def triage_of(folder, *command):
    env = {**os.environ, "LC_ALL": "C"}
    done = subprocess.run(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=200
    )
    assert done.returncode != 0
    (folder / "job.log").write_bytes(done.stdout)
    return triage_log([done.stdout], source="job.log")


def test_a_rank_that_raises(tmp_path):
    pytest.importorskip("torch")
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank() == 1:
            raise ValueError("this shard is empty")
        dist.all_reduce(torch.ones(1))
    """
    write_files(tmp_path, {"train.py": script})
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    (found,) = triage_of(tmp_path, sys.executable, *launch, f"--master-port={port}", "train.py")
    assert (found.verdict, found.summary) == ("test", "ValueError: this shard is empty")


def test_a_segfault(tmp_path):
    (found,) = triage_of(
        tmp_path, sys.executable, "-X", "faulthandler", "-c", "import ctypes; ctypes.string_at(0)"
    )
    assert (found.verdict, found.cause) == ("test", "crash")


@needs_compiler
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('int main() { return puts("Connection timed out") + x; }', "compile"),
        ("int f(); int main() { f(); }", "link"),
    ],
)
def test_a_build_that_fails(tmp_path, source, cause):
    write_files(tmp_path, {"a.cc": source})
    (found,) = triage_of(tmp_path, "g++", "a.cc")
    assert (found.verdict, found.cause) == ("build", cause)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk(tmp_path):
    (found,) = triage_of(tmp_path, sys.executable, "-c", "open('/dev/full', 'wb', 0).write(b'x')")
    assert (found.verdict, found.cause, found.retryable) == ("infra", "disk-full", True)


SUITE = """
    import pytest

    def check(name):
        '''Raises:
            OSError: No space left on device
        '''
        raise ValueError(f"unsupported {name}")

    @pytest.mark.parametrize("name", ["half", "float 8"])
    def test_dtype(name):
        check(name)

    def test_one():
        print("curl: (6) Could not resolve host: a.example")
        assert False

    def test_two():
        assert False

    def test_wrapped():
        try:
            {}["k"]
        except KeyError as error:
            raise RuntimeError("lookup") from error
"""


@pytest.mark.parametrize("style", ["long", "short", "native"])
def test_pytest_s_log_and_junit_agree(tmp_path, style):
    write_files(tmp_path, {"test_ops.py": SUITE, "pytest.ini": "[pytest]"})
    from_log = triage_of(
        tmp_path, sys.executable, "-m", "pytest", "-v", f"--tb={style}", "--junitxml=out.xml"
    )
    from_junit = findings_for_cases(read_junit(tmp_path / "out.xml"))
    for findings in (from_log, from_junit):
        assert overall_verdict(findings) == "test"
        assert sorted((found.cause, len(found.tests)) for found in findings) == [
            ("assertion", 1),
            ("assertion", 1),
            ("exception", 1),
            ("exception", 2),
        ]
    together = gpulane("triage", ".", "--json", cwd=tmp_path).json["findings"]
    assert sorted(len(found["tests"]) for found in together) == [1, 1, 1, 2]


@pytest.mark.parametrize("verbosity", ["-q", "-v"])
@pytest.mark.parametrize("folder", ["my tests", "größe"])
def test_a_test_has_one_whole_name_whatever_its_folder(tmp_path, folder, verbosity):
    write_files(tmp_path, {f"{folder}/test_a.py": "def test_x(): raise KeyError(1)"})
    log = subprocess.run(
        [sys.executable, "-m", "pytest", verbosity], cwd=tmp_path, capture_output=True
    ).stdout
    (finding,) = triage_log([log], source="job.log")
    assert finding.tests == (f"{folder}/test_a.py::test_x",)
