"""The ways a forking worker goes wrong, other than through torch. Outcomes must equal plain pytest's."""

import pytest

from gpulane.results.junit.reader import read_junit
from support.cli import gpulane
from support.clock import LIMIT, clock_env
from support.runs import plain_pytest_outcomes, processes_in, run


def run_once(root, source, *args):
    return run(root, {"test_it.py": source}, "test_it.py", "--retries", "0", *args)


def run_with_clock(root, source):
    options = ("--retries", "0", "--timeout", LIMIT)
    return run(root, {"test_it.py": source}, "test_it.py", *options, env=clock_env(root))


def test_ordinary_outcomes_equal_plain_pytests(tmp_path, any_python):
    source = """
        import logging, os, sys, unittest, warnings
        import pytest

        @pytest.fixture
        def broken():
            raise RuntimeError("set-up")

        def test_passes(): pass
        def test_fails(): assert 1 == 2
        def test_setup_fails(broken): pass
        @pytest.mark.skip("no")
        def test_skipped(): pass
        @pytest.mark.xfail
        def test_xfails(): assert False
        @pytest.mark.xfail
        def test_xpasses(): pass
        @pytest.mark.xfail(strict=True)
        def test_xpasses_strictly(): pass
        def test_raises_system_exit(): sys.exit(0)
        def test_capsys(capsys):
            print("a")
            assert capsys.readouterr().out == "a\\n"
        def test_capfd(capfd):
            os.write(2, b"b")
            assert capfd.readouterr().err == "b"
        def test_caplog(caplog):
            logging.warning("c")
            assert caplog.messages == ["c"]
        def test_reading_stdin():
            with pytest.raises(OSError):
                input()
        def test_prints_anything(): print("\\udc80 é \\0")
        def test_replaces_stdout(): sys.stdout = None
        def test_stdout_is_back(): sys.stdout.write("d")
        @pytest.mark.parametrize("text", ["a::b", "x y", "é", "[", "$(id)", "\\n"])
        def test_odd_ids(text): pass
        class TestUnit(unittest.TestCase):
            def test_unit_fails(self): self.assertEqual(1, 2)
            @unittest.expectedFailure
            def test_unit_expected(self): self.fail()
    """
    result = run_once(tmp_path, source)
    assert result.outcomes == plain_pytest_outcomes(tmp_path, "test_it.py")
    assert result.done.json["counts"] == {"passed": 15, "failed": 4, "error": 1, "skipped": 3}
    assert result.done.code == 1
    assert result.records("environment")[0]["python"] == any_python


@pytest.mark.parametrize(
    ("at_exit", "cause"),
    [
        ("atexit.register(os.abort)", "crash"),
        ("atexit.register(os._exit, 7)", "crash"),
        ("kept = type('Bomb', (), {'__del__': lambda self, abort=os.abort: abort()})()", "crash"),
        ("threading.Thread(target=outlast_the_main_thread).start()", "timeout"),
    ],
)
def test_4_trouble_at_exit_is_a_failure(tmp_path, at_exit, cause):
    source = f"""
        import atexit, os, threading, time
        def outlast_the_main_thread():
            threading.main_thread().join()
            while True:
                time.skip(10)
                time.sleep(0.2)
        {at_exit}
        def test_fine(): pass
    """
    result = run_with_clock(tmp_path, source)
    assert (result.verdict, result.findings[0]["cause"]) == ("test", cause)
    assert result.outcomes["test_fine"] == "passed"
    assert "while exiting" in result.failure("test_it.py")["message"]


SHUFFLED_PARAMETERS = """
    import pathlib, pytest
    class Kind:
        def __init__(self, name): self.name = name
    counter = pathlib.Path("processes")
    counter.write_text(counter.read_text() + "x" if counter.exists() else "")
    kinds = [Kind("a"), Kind("b")] if counter.read_text() == "" else [Kind("b"), Kind("a")]
    @pytest.mark.parametrize("kind", kinds)
    def test_kind(kind): assert kind.name != {bad!r}
"""


def run_shards(root, source):
    for shard in ("1/2", "2/2"):
        run_once(root, source, "--shard", shard)
    return gpulane("report", "gpulane-results", "--out", "merged", "--json", cwd=root).json


@pytest.mark.parametrize(
    "source",
    [
        SHUFFLED_PARAMETERS.format(bad="b"),
        "import os, pytest\n@pytest.mark.parametrize('n', [0, os.getpid()])\ndef test_n(n): pass",
    ],
    ids=["same ids, other values", "other ids"],
)
def test_5_pieces_that_collect_differently_are_not_green(tmp_path, source):
    report = run_shards(tmp_path, source)
    assert (report["verdict"], report["counts"]["failed"]) == ("unknown", 0)


def test_5_random_values_and_sets_of_strings_are_no_mismatch(tmp_path):
    source = """
        import random, pytest
        @pytest.mark.parametrize("pair", [[random.random()], [random.random()]])
        def test_random(pair): pass
        @pytest.mark.parametrize("pair", {("a", 1), ("b", 2), ("c", 3), ("d", 4), ("e", 5), ("f", 6)})
        def test_set(pair): pass
    """
    report = run_shards(tmp_path, source)
    assert (report["verdict"], report["counts"]["passed"]) == ("passed", 8)


def test_5_a_retry_of_another_value_does_not_make_a_failure_flaky(tmp_path):
    result = run(tmp_path, {"test_it.py": SHUFFLED_PARAMETERS.format(bad="a")}, "test_it.py")
    assert result.outcomes == {"test_kind[kind0]": "failure", "test_kind[kind1]": "passed"}


def test_6_last_words_survive_an_abort_and_floods_are_capped(tmp_path):
    source = """
        import os
        def test_neighbour(): print("not mine")
        def test_aborts():
            os.write(2, b"last words\\n")
            os.abort()
        def test_floods():
            print("head")
            for _ in range(200):
                os.write(1, b"x" * 2**20)
            print("tail")
            assert False
    """
    result = run_once(tmp_path, source)
    abort, flood = result.failure("test_aborts"), result.failure("test_floods")
    assert abort["output"].startswith("last words\n")
    assert "in test_aborts" in abort["details"]
    assert abort["type"] == "SIGABRT"
    assert (flood["output"][:5], flood["output"][-5:]) == ("head\n", "tail\n")
    assert len(flood["output"]) < 40_000
    assert (result.out / flood["log"]).stat().st_size < 33 * 2**20


@pytest.mark.parametrize("source", ["import pytest\npytest.importorskip('absent')", "import absent"])
def test_a_whole_file_is_named_as_pytest_names_it(tmp_path, source):
    result = run(tmp_path, {"tests/test_it.py": source}, "tests", "--allow-all-skipped")
    assert result.outcomes == plain_pytest_outcomes(tmp_path, "tests/test_it.py")
    assert [case.test for case in read_junit(result.out / "junit.xml")] == ["tests/test_it.py"]


def test_6_output_is_captured_as_under_pytest(tmp_path, any_python):
    conftest = """
        import pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport():
            report = (yield).get_result()
            if report.when == "call" and (report.capstdout, report.capstderr) == ("out\\n", "Sanitizer"):
                report.outcome, report.longrepr = "failed", "the sanitizer spoke"
    """
    source = """
        import os, pathlib, stat, sys, time
        def test_hook_sees_both():
            print("out")
            while not any("out\\n" in log.read_text() for log in pathlib.Path().rglob("*.log")):
                time.sleep(0.01)  # the log has it before the test ends, and only once afterwards
            os.system("printf Sanitizer >&2")
        def test_a_real_file():
            print("abc")
            os.fsync(1)
            assert sys.stdout.tell() == 4 and stat.S_ISREG(os.fstat(2).st_mode)
        def test_capture_can_be_disabled(capfd):
            with capfd.disabled():
                print("shown")
            assert capfd.readouterr().out == ""
    """
    result = run(tmp_path, {"conftest.py": conftest, "test_it.py": source}, "test_it.py", "--retries", "0")
    assert [name for name, outcome in result.outcomes.items() if outcome != "passed"] == [
        "test_hook_sees_both"
    ]
    assert result.failure("test_hook_sees_both")["output"] == "out\nSanitizer"


def test_16_preloaded_modules_are_out_of_sight_until_imported(tmp_path, any_python):
    source = """
        import importlib.util, pickle, sys, pytest
        def test_in_turn():
            assert not {"early", "lib", "lib.extra"} & set(sys.modules)
            assert importlib.util.find_spec("lib").origin.endswith("lib/__init__.py")
            import lib
            assert lib.core and "made_by_core" in sys.modules and lib.__spec__.origin.endswith(".py")
            with pytest.raises(AttributeError, match="module 'lib' has no attribute 'extra'"):
                lib.extra
            assert lib.hooks[0]() == "for the hook"
            from lib import second
            assert lib.extra.PID != __import__("os").getpid() and "early" not in sys.modules
    """
    files = {
        "gpulane.toml": 'version = 1\n[target.cpu]\n[suite.all]\npaths = ["tests"]\npreload = ["early"]',
        "early.py": "import lib.extra, lib.second, lib.hooked\nlib.hooks.append(lambda: lib.hooked.NAME)",
        "lib/__init__.py": "from . import core\nhooks = []",
        "lib/core.py": "import sys\nsys.modules['made_by_core'] = type(sys)('made_by_core')",
        "lib/extra.py": "import os\nPID = os.getpid()",
        "lib/second.py": "from . import extra",
        "lib/hooked.py": "NAME = 'for the hook'",
        "tests/test_it.py": source,
        "tests/other/early.py": "OWN = True",
        "tests/other/test_shadow.py": "import early\ndef test_own_module(): assert early.OWN",
    }
    assert run(tmp_path, files, "--retries", "0").outcomes == {
        "test_in_turn": "passed",
        "test_own_module": "passed",
    }


def test_7_exit_codes_are_not_believed(tmp_path, any_python):
    files = {
        "test_exits.py": "import os\ndef test_exits(): os._exit(0)\ndef test_after(): pass",
        "test_quits.py": "import pytest\ndef test_quits(): pytest.exit('bye', 0)\ndef test_later(): pass",
        "test_skipped.py": "import pytest\npytest.skip('no GPU', allow_module_level=True)",
        "test_empty.py": "",
        "test_import_exits.py": "import sys\nsys.exit(0)\ndef test_never(): pass",
        "test_import_vanishes.py": "import os\nos._exit(0)",
    }
    result = run(tmp_path, files, ".", "--retries", "0")
    assert {record["test"]: record["outcome"] for record in result.records("result")} == {
        "test_exits.py::test_exits": "failed",
        "test_exits.py::test_after": "passed",
        "test_quits.py::test_quits": "failed",
        "test_quits.py::test_later": "passed",
        "test_skipped.py": "skipped",
        "test_import_exits.py": "error",
        "test_import_vanishes.py": "error",
    }


def test_8_the_worst_phase_or_subtest_decides(tmp_path, any_python):
    source = """
        import unittest, pytest
        class TestSub(unittest.TestCase):
            def test_one_subtest_fails(self):
                for n in range(3):
                    with self.subTest(n=n):
                        self.assertNotEqual(n, 1)
        @pytest.fixture
        def dirty():
            yield
            raise RuntimeError("tear-down")
        def test_teardown_fails(dirty): pass
        def test_both_fail(dirty): assert False
    """
    result = run_once(tmp_path, source)
    assert result.outcomes == {
        "test_one_subtest_fails": "failure",
        "test_teardown_fails": "error",
        "test_both_fail": "failure",
    }
    assert "tear-down" in result.failure("test_both_fail")["details"]


def test_9_a_test_that_forks_is_reported_once(tmp_path, any_python):
    source = """
        import os
        def test_forks():
            if child := os.fork():
                os.waitpid(child, 0)
            else:
                assert False
        def test_next(): pass
    """
    results = run_once(tmp_path, source).records("result")
    assert [record["outcome"] for record in results] == ["passed", "passed"]


def test_10_a_hang_in_c_is_stopped_with_its_stack(tmp_path):
    source = f"""
        import ctypes, signal, time
        def test_hangs():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT, signal.SIGALRM])
            print("going in")
            mutex, libc = ctypes.create_string_buffer(64), ctypes.PyDLL(None)  # keeps the GIL
            libc.pthread_mutex_lock(mutex)
            time.skip({LIMIT}); libc.pthread_mutex_lock(mutex)
        def test_after(): pass
    """
    result = run_with_clock(tmp_path, source)
    failure = result.failure("test_hangs")
    assert result.outcomes == {"test_hangs": "failure", "test_after": "passed"}
    assert (failure["kind"], failure["output"]) == ("timeout", "going in\n")
    assert "line 7 in test_hangs" in failure["details"]


@pytest.mark.parametrize(
    "then", ["pass", "os.kill(os.getppid(), 9); time.sleep(60)"], ids=["ends", "kills the worker"]
)
def test_11_no_descendant_survives(tmp_path, then):
    source = f"""
        import os, subprocess, time
        def test_leaves_daemons():
            subprocess.run("setsid env -i sleep 600 &", shell=True)
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            {then}
        def test_after(): pass
    """
    result = run_once(tmp_path, source)
    assert processes_in(tmp_path) == []
    assert result.outcomes == {
        "test_leaves_daemons": "passed" if then == "pass" else "failure",
        "test_after": "passed",
    }


@pytest.mark.parametrize("isolation", ["fork", "fresh"])
def test_12_the_process_looks_like_python_m_pytest(tmp_path, isolation):
    source = """
        import multiprocessing, os, signal, sys
        import beside_the_root
        def square(n): return n * n
        def test_spawn():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.map(square, [3]) == [9]
        def test_main():
            assert sys.modules["__main__"].__spec__.name == "pytest.__main__"
            assert sys.argv[0].endswith("pytest/__main__.py") and sys.argv[1] == "tests"
            assert os.getcwd() in sys.path
            assert not any(path.endswith("worker") for path in sys.path)
        def test_signals():
            assert signal.getsignal(signal.SIGTERM) == signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL
    """
    files = {"tests/test_it.py": source, "beside_the_root.py": ""}
    result = run(tmp_path, files, "tests", "--isolation", isolation)
    assert set(result.outcomes.values()) == {"passed"}
    assert result.outcomes == plain_pytest_outcomes(tmp_path, "tests")


def test_14_files_get_their_own_ports_and_exclusive_ones_run_alone(tmp_path):
    together = """
        import os, pathlib, socket, time
        def test_{name}():
            with socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"]))):
                pathlib.Path("{name}.up").touch()
                while len(list(pathlib.Path().glob("*.up"))) < 2:
                    time.sleep(0.01)
    """
    alone = """
        import os, time
        def test_{name}():
            os.mkdir("port-29500")
            time.sleep(0.5)
            os.rmdir("port-29500")
    """
    config = """
        version = 1
        [target.cpu]
        [suite.all]
        paths = ["tests"]
        workers = 4
        retries = 0
        timeout = 60
        override = [{ paths = ["tests/alone"], exclusive = true }]
    """
    files = {f"tests/test_{name}.py": together.format(name=name) for name in "ab"}
    files |= {f"tests/alone/test_{name}.py": alone.format(name=name) for name in "cd"}
    result = run(tmp_path, {**files, "gpulane.toml": config})
    assert result.outcomes == {f"test_{name}": "passed" for name in "abcd"}


def test_a_poisoned_context_costs_one_test(tmp_path):
    """The stand-in for a GPU is a flag in the process; the messages are CUDA's and HIP's."""
    source = """
        import pytest
        context = []
        def launch(error=None):
            context.extend([error] if error else [])
            if context:
                raise RuntimeError(context[0])
        def test_cuda(): launch("CUDA error: device-side assert triggered")
        def test_between(): launch()
        def test_hip(): launch("HIP error: an illegal memory access was encountered")
        @pytest.mark.parametrize("n", range(3))
        def test_after(n): launch()
    """
    outcomes = run_once(tmp_path, source).outcomes
    assert [name for name, outcome in outcomes.items() if outcome != "passed"] == ["test_cuda", "test_hip"]
    assert len(outcomes) == 6
