"""pytest under real torchrun. Only one test pays for importing torch in its ranks."""

import subprocess

from support.cli import write_files
from support.clock import LIMIT, clock_env
from support.runs import processes_in, run, started
from support.waiting import wait_until


def run_ranks(root, files, *args, retries=0):
    config = f"""
        version = 1
        [target.cpu]
        [suite.dist]
        paths = "tests"
        ranks = 2
        retries = {retries}
        timeout = {LIMIT}
        env = {{ GLOO_SOCKET_IFNAME = "lo" }}
    """
    # As many conftests do, it cannot even be loaded outside torchrun.
    conftest = "import os\nRANK = int(os.environ['RANK'])"
    files = {f"tests/{name}": text for name, text in {"conftest.py": conftest, **files}.items()}
    return run(root, {"gpulane.toml": config, **files}, *args, env=clock_env(root))


def test_with_gloo_the_first_rank_to_fail_is_blamed_and_the_file_goes_on(tmp_path):
    file = """
        import ctypes, unittest, pytest, torch, torch.distributed as dist
        from conftest import RANK
        @pytest.fixture(scope="module", autouse=True)
        def group():
            dist.init_process_group("gloo")
            yield
            dist.destroy_process_group()
        def total():
            x = torch.ones(1)
            dist.all_reduce(x)
            return x.item()
        @pytest.mark.skipif(RANK == 1, reason="rank 1 joins the group in the next test")
        def test_first_rank_only(): print("only on", RANK)
        def test_sum(): assert total() == 2
        class TestCase(unittest.TestCase):
            def tearDown(self): dist.recv(torch.ones(1), 1 - RANK)
            def test_raises(self):
                if RANK == 1: raise KeyError("shard")
                total()
        def test_after(): assert total() == 2
        def test_crashes():
            if RANK == 1: ctypes.string_at(0)
            total()
    """
    result = run_ranks(tmp_path, {"test_d.py": file})
    assert result.outcomes == {
        "test_first_rank_only": "passed",
        "test_sum": "passed",
        "test_raises": "failure",
        "test_after": "passed",
        "test_crashes": "failure",
    }
    assert sorted((one["verdict"], one["cause"]) for one in result.findings) == [
        ("test", "crash"),
        ("test", "exception"),
    ]
    assert all("rank 1" in one["summary"] for one in result.findings)
    assert all(
        "torch.distributed.run --standalone --nproc-per-node=2 -m pytest" in f["repro"]
        for f in result.findings
    )
    assert result.failure("test_crashes")["type"] == "SIGSEGV"
    log = result.out / result.failure("test_raises")["log"]
    assert log.name == "rank-1.log"
    assert "only on 0" in log.with_name("rank-0.log").read_text()
    assert sorted(path.name for path in log.parent.iterdir()) == ["rank-0.log", "rank-1.log"]
    assert processes_in(tmp_path) == []


def test_hangs_tear_downs_exits_and_uneven_collection(tmp_path):
    files = {
        "test_hang.py": f"""
            import os, time
            from conftest import RANK
            def stuck():
                while not os.path.exists("ahead"): time.sleep(0.01)
                time.skip({LIMIT})
                time.sleep(600)
            def test_hangs():
                if RANK == 0: stuck()
            def test_ahead():
                if not os.path.exists("ahead"):
                    open("ahead", "w")
                    time.sleep(600)
            def test_exit():
                import atexit
                if RANK == 1: atexit.register(os.abort)
        """,
        "test_teardown.py": """
            import pytest
            from conftest import RANK
            @pytest.fixture(scope="module", autouse=True)
            def shared():
                yield
                assert RANK == 0, "leaked"
            def test_one(): pass
            def test_last(): pass
        """,
        "test_waits.py": """
            import time, pytest
            from conftest import RANK
            @pytest.fixture(scope="module", autouse=True)
            def shared():
                yield
                assert RANK == 0, "leaked"
            def test_finally():
                try: assert RANK == 0
                finally: time.sleep(600)
            def test_hides(): assert RANK == 0
        """,
        "test_uneven.py": """
            from conftest import RANK
            def test_all(): pass
            if RANK == 1:
                def test_extra(): pass
        """,
    }
    result = run_ranks(tmp_path, files)
    assert result.outcomes == {
        "test_hangs": "failure",
        "test_ahead": "passed",
        "test_exit": "passed",
        "tests.test_hang": "error",
        "test_one": "passed",
        "test_last": "error",
        "tests.test_uneven": "error",
        "test_finally": "failure",
        "test_hides": "failure",
    }
    first, _, second = result.failure("test_hangs")["details"].partition("Rank 1")
    assert ("in stuck" in first, "in test_ahead" in second) == (True, True)
    assert "SIGABRT while exiting, after its last test (rank 1)" in result.failure("test_hang.py")["message"]
    assert result.failure("test_last")["shared_fixture"]
    assert result.failure("test_finally")["message"] == "assert 1 == 0 (rank 1)"
    assert result.failure("test_hides")["shared_fixture"]
    assert "leaked" in result.failure("test_hides")["details"]
    assert "rank 1 has tests/test_uneven.py::test_extra" in result.failure("test_uneven.py")["message"]
    assert processes_in(tmp_path) == []


def test_a_killed_run_leaves_no_rank_and_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_" + "k3Zq" * 9)
    file = """
        import os, time
        def test_waits():
            print(os.environ["HF_TOKEN"])
            open("began" + os.environ["RANK"], "w")
            time.sleep(600)
    """
    config = 'version = 1\n[suite.d]\npaths = "tests"\noverride = [{ paths = "tests", ranks = 2 }]'
    write_files(tmp_path, {"gpulane.toml": config, "tests/test_a.py": file})
    with started(tmp_path, "--", "-k", f"not {secret}"):
        wait_until(lambda: len(list(tmp_path.glob("began*"))) == 2, "both ranks")
        stored = [path for path in (tmp_path / "gpulane-results").rglob("*") if path.is_file()]
        assert [path for path in stored if secret.encode() in path.read_bytes()] == []
    wait_until(lambda: not processes_in(tmp_path), "the ranks to end")


def test_a_failure_that_needs_an_earlier_test_is_no_flake_and_its_repro_shows_it(tmp_path):
    file = """
        from conftest import RANK
        state = []
        def test_pollutes(): state.append(RANK)
        def test_victim(): assert state != [1]
    """
    result = run_ranks(tmp_path, {"test_order.py": file}, retries=1)
    (finding,) = result.findings
    assert (finding["blocking"], "order-dependent" in finding["labels"]) == (True, True)
    again = subprocess.run(finding["repro"], shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert "assert [1] != [1]" in again.stdout
