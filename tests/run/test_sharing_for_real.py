"""Files and jobs side by side, as real processes that contend for a modelled GPU memory, a port or a path."""

import json
import socket

import pytest

from support.cli import write_files
from support.runs import run, started
from support.sharing import LEASED, mix, shared_host
from support.waiting import wait_until


def test_eight_small_files_share_one_gpu_that_lists_no_process(tmp_path):
    host = shared_host(tmp_path / "host")
    host.hide_processes()
    source = "import gpu\ndef test_{0}(): gpu.allocate(4000); gpu.mark('{0}'); gpu.wait_for('*', 8)"
    files = {f"tests/test_{name}.py": source.format(name) for name in "abcdefgh"}
    result = run(tmp_path / "project", {**files, "gpulane.toml": LEASED + "timeout = 200"}, env=host.env)
    assert (result.verdict, result.notes, len(result.outcomes)) == ("passed", "", 8)
    usage = result.done.json["usage"]
    assert min(usage["gpu_minutes"], usage["gpu_utilisation"], usage["test_seconds"]) > 0
    assert usage["gpu_peak_memory"] >= 4000 << 20
    assert "GPU-minutes" in (result.out / "summary.md").read_text()


def test_a_clash_is_decided_alone_and_remembered(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # On their first run, these wait until the holder has what they need.
    victim = (
        "import gpu, os, pathlib, pytest, socket\ndef test_{}():\n try:\n  {}\n finally: gpu.mark('end-{}')"
    )
    wait = "gpu.marked('again') or gpu.wait_for('held'); "
    bodies = {
        "large": wait + "gpu.allocate(80000)",
        "skip": wait + "gpu.free() > 80000 or pytest.skip('Insufficient cuda memory')",
        "port": wait + f"socket.create_server(('127.0.0.1', {port})).close()",
        "path": wait + "assert not pathlib.Path('out.txt').exists(), open('out.txt').read()",
    }
    files = {f"tests/test_{name}.py": victim.format(name, body, name) for name, body in bodies.items()}
    files["tests/test_holder.py"] = f"""
        import gpu, os, socket
        def test_holder():
            gpu.allocate(4000)
            with socket.create_server(("127.0.0.1", {port})), open("out.txt", "w"):
                gpu.mark("held")
                gpu.wait_for("end-*", 4)
            os.remove("out.txt")
            gpu.mark("again")
        {"#" * 2000}
    """
    host = shared_host(tmp_path / "host")
    for notes in (4, 0):
        result = run(tmp_path / "project", files, "tests", "--retries", "0", "--timeout", "200", env=host.env)
        assert (set(result.outcomes.values()), result.findings) == ({"passed"}, [])
        assert result.notes.count("ran again alone") == notes
    assert [span["kind"] for span in result.records("span")] == ["tests"] * 5
    assert sum(use["footprint"].get("runs_alone", 0) > 0 for use in result.records("file-use")) == 4


def test_a_clash_of_child_processes_or_over_a_folder_is_no_flake(tmp_path):
    waits = """
        import gpu, multiprocessing, os, subprocess
        def test_shell():
            gpu.wait_for("held")
            try: subprocess.run("test ! -e out", shell=True, check=True)
            finally: gpu.mark("end-shell")
    """
    holds = """
        import gpu, multiprocessing, os
        def hold():
            os.mkdir("out"); gpu.mark("held"); gpu.wait_for("end-*", 2); os.rmdir("out")
        def test_spawned():
            os.mkdir("work")
            child = multiprocessing.get_context("spawn").Process(target=hold)
            child.start(); child.join()
            os.rmdir("work" + os.sep, dir_fd=os.open(".", os.O_RDONLY))  # in a way that is not seen
    """
    makes = """
        import gpu, os
        def test_folder():
            gpu.wait_for("held")
            try: os.mkdir("work")
            finally: gpu.mark("end-folder")
    """
    files = {"test_waits.py": waits, "test_holds.py": holds, "test_makes.py": makes}
    env = shared_host(tmp_path / "host").env
    result = run(tmp_path / "project", files, ".", "--retries", "0", "--workers", "3", env=env)
    assert (list(result.outcomes.values()), result.findings) == (["passed"] * 3, [])
    assert all(f"({sign}), so it ran again alone" in result.notes for sign in ("child processes", "work"))


@pytest.mark.parametrize("seed", [1])
def test_a_mix_of_sizes_has_the_outcomes_of_one_worker(tmp_path, seed):
    files, outcomes = mix(seed, files=6, longest=0.6)
    env = shared_host(tmp_path / "host").env
    result = run(tmp_path / "project", {**files, "gpulane.toml": LEASED}, "--workers", "4", env=env)
    assert result.outcomes == outcomes


def test_jobs_go_side_by_side_and_wait_for_each_other_s_gpus(tmp_path):
    source = "import gpu\ndef test_{0}(): gpu.mark('{0}'); gpu.wait_for('[ab]', 2)"
    files = {f"{name}/test_{name}.py": source.format(name) for name in "abc"}
    suites = "".join(f'[suite.{name}]\npaths = ["{name}"]\ntimeout = 200\n' for name in "abc")
    files["gpulane.toml"] = f"version = 1\n[target.h100]\n{suites}"
    result = run(tmp_path / "project", files, env=shared_host(tmp_path / "host", gpus=2).env)
    assert (result.verdict, result.notes, len(result.outcomes)) == ("passed", "", 3)


def test_sharing_keeps_the_user_s_threads_and_is_invisible_to_dynamo(tmp_path):
    compiles = """
        import os, torch
        from torch._dynamo.utils import counters
        def test_compiles():
            def writes(x):
                x = x + 1
                open("out.txt", "w").close()
                return x * 2
            torch.compile(writes, backend="eager")(torch.ones(2))
            assert counters["frames"]["total"] <= 4  # as under plain pytest; the hook would add a dozen
            assert torch.get_num_threads() == 1
            assert os.environ.get("MAX_JOBS") == ("1" if len(os.sched_getaffinity(0)) > 1 else None)
    """
    chooses = """
        import os
        os.environ.setdefault("OMP_NUM_THREADS", "3")
        def test_chooses(): assert os.environ["OMP_NUM_THREADS"] == "3"
    """
    env = {**shared_host(tmp_path / "host").env, "PYTHONPATH": "", "GPULANE_MAX_WORKERS": "2"}
    files = {"test_compiles.py": compiles, "test_chooses.py": chooses}
    result = run(tmp_path / "project", files, ".", "--retries", "0", env=env)
    assert result.outcomes == {"test_compiles": "passed", "test_chooses": "passed"}


def test_a_signal_cancels_jobs_that_run_or_wait_side_by_side(tmp_path, monkeypatch):
    shared_host(tmp_path / "host", gpus=2).install(monkeypatch)
    source = "import gpu\ndef test_{0}(): gpu.mark('{0}'); gpu.wait_for('never')"
    files = {f"{name}/test_{name}.py": source.format(name) for name in "abc"}
    suites = "".join(f'[suite.{name}]\npaths = ["{name}"]\n' for name in "abc")
    root = write_files(
        tmp_path / "project", {**files, "gpulane.toml": f"version = 1\n[target.h100]\n{suites}"}
    )
    with started(root) as process:
        wait_until(lambda: len(list(tmp_path.glob("host/ledger/marks/*"))) == 2, "two jobs", 240)
        process.terminate()
        report = json.loads(process.communicate()[0])
    assert (process.returncode, [job["verdict"] for job in report["jobs"]]) == (143, ["cancelled"] * 3)


def test_the_next_file_starts_during_an_exit_if_the_memory_allows_and_a_crash_there_still_fails(tmp_path):
    host = shared_host(tmp_path / "host", cores=2)
    source = "import atexit, gpu, os, time\ndef test_{name}(): gpu.mark('{name}'); {body}\n"
    bodies = {  # in the order in which they run
        "slow": "atexit.register(time.sleep, 2)",
        "crash": "atexit.register(os.abort); atexit.register(gpu.wait_for, 'large')",
        "large": "gpu.allocate(80000); atexit.register(time.sleep, 1)",
        "last": "gpu.allocate(80000)",
    }
    files = {
        f"tests/test_file_{name}.py": source.format(name=name, body=body) + "#" * (4000 - 1000 * position)
        for position, (name, body) in enumerate(bodies.items())
    }
    config = LEASED + "workers = 1\ntimeout = 200"
    result = run(tmp_path / "project", {**files, "gpulane.toml": config}, env=host.env)
    (error,) = (record for record in result.records("result") if record["outcome"] != "passed")
    assert (error["test"], result.verdict, result.notes) == ("tests/test_file_crash.py", "test", "")
    assert "SIGABRT" in error["failure"]["message"]
