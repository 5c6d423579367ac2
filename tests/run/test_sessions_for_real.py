"""Shared sessions and helpers under real pytest, where fixtures, imports and exits decide."""

import subprocess
import sys

from support.runs import run

NOTE = "import os, time, pytest\ndef note(what): open('trace', 'a').write(f'{what}\\n')\n"
FIXTURES = f"""{NOTE}
@pytest.fixture(scope="session", params=[1, 2])
def model(request):
    note(f"load {{request.param}}")
    yield
    note(f"unload {{request.param}}")
@pytest.fixture(autouse=True)
def traced(request): note(request.node.name)
"""
PACKAGE = f"""{NOTE}
@pytest.fixture(scope="package", autouse=True)
def server():
    note("up")
    yield
    note("down")
"""
SHARED = ("--isolation", "none", "--workers", "1")


def test_one_worker_has_the_order_and_fixtures_of_plain_pytest(tmp_path):
    files = {
        "conftest.py": FIXTURES,
        "z/test_first.py": "def test_first(model): print('said by first'); assert 0",
        "a/__init__.py": "",
        "a/conftest.py": PACKAGE,
        "a/test_b.py": "def test_b(model): print('said by b')\ndef test_plain(): pass",
        "a/test_c.py": "def test_c(model): pass",
        "a/test_empty.py": "",
        "a/test_skipped.py": "import pytest; pytest.skip('no', allow_module_level=True)",
        "test_named.py": "def test_named(): pass\ndef test_left_out(): pass",
    }
    paths = ["z", "test_named.py::test_named", "a"]
    result = run(tmp_path, files, *paths, *SHARED, "--retries", "0")
    ours = (tmp_path / "trace").read_text()
    (tmp_path / "trace").unlink()
    subprocess.run([sys.executable, "-m", "pytest", *paths], cwd=tmp_path, capture_output=True)
    assert ours == (tmp_path / "trace").read_text()
    assert result.done.json["counts"]["failed"] == 2
    log = (result.out / result.failure("test_first[1]")["log"]).read_text()
    assert (log.count("said by first"), log.count("said by b")) == (2, 0)
    assert [record["file"] for record in result.records("collection") if "empty" in record] == [
        "a/test_empty.py"
    ]
    assert len(result.records("piece-end")) == 6


def test_failures_on_import_and_at_exit_cost_no_other_file_its_tests(tmp_path):
    files = {
        "test_a.py": "def test_a(): pass",
        "test_b.py": "import missing_module",
        "test_c.py": "import os; os.abort()",
        "test_d.py": "import sys; sys.exit(0)",
        "test_e.py": "import os\ndef test_crash(): os.abort()\ndef test_after(): pass",
        "test_f.py": "import atexit, os\ndef test_f(): atexit.register(os.abort)",
    }
    result = run(tmp_path, files, ".", *SHARED, "--retries", "0")
    failed = {record["test"] for record in result.records("result") if "failure" in record}
    assert failed == {"test_b.py", "test_c.py", "test_d.py", "test_e.py::test_crash", "test_f.py"}
    assert result.done.json["counts"]["passed"] == 3
    assert "while exiting" in result.failure("test_f.py")["message"]
    assert {finding["verdict"] for finding in result.findings} == {"test"}


def test_a_repro_command_holds_the_earlier_files_and_the_later_imports(tmp_path):
    files = {
        "test_a.py": "import os\ndef test_a(): os.environ['RAN'] = '1'",
        "test_b.py": "import os\ndef test_b(): assert not ('RAN' in os.environ and 'IMPORTED' in os.environ)",
        "test_c.py": "import os\nos.environ['IMPORTED'] = '1'\ndef test_c(): pass",
    }
    result = run(tmp_path, files, ".", *SHARED)
    (finding,) = result.findings
    assert (result.done.code, "order-dependent" in finding["labels"]) == (1, True)
    repro = subprocess.run(["bash", "-c", finding["repro"]], cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 1 passed, 1 deselected" in repro.stdout


# No test ends until two processes have each begun one.
TOGETHER = f"""{NOTE}
@pytest.fixture(scope="session")
def model(): note("load")
@pytest.fixture(autouse=True)
def together(model, request):
    note(request.node.name)
    while open("trace").read().count("load") < 2: time.sleep(0.01)
"""
LONG = """
import os, pytest
@pytest.mark.parametrize("n", range(10))
def test_free(n): pass
class TestGroup:
    @pytest.mark.xdist_group("one")
    @pytest.mark.parametrize("n", range(10))
    def test_grouped(self, n): pass
"""


def trace_of(root):
    return (root / "trace").read_text().splitlines()


def test_several_workers_keep_one_session_each(tmp_path):
    files = {"conftest.py": TOGETHER} | {f"test_{n}.py": f"def test_{n}(): pass" for n in range(6)}
    result = run(tmp_path, files, ".", "--isolation", "none", "--workers", "2", "--timeout", "120")
    assert result.verdict == "passed"
    assert sorted(trace_of(tmp_path)) == ["load", "load", *(f"test_{n}" for n in range(6))]


def test_an_idle_worker_takes_tests_from_a_long_file(tmp_path):
    crash = "def test_crash(): os.abort()\ndef test_after(): pass"
    files = {"conftest.py": TOGETHER, "test_long.py": LONG + crash}
    result = run(tmp_path, files, ".", "--workers", "2", "--retries", "0", "--timeout", "120")
    tests = [line for line in trace_of(tmp_path) if line != "load"]
    assert len(tests) == len(set(tests)) == 22
    assert [name for name, outcome in result.outcomes.items() if outcome != "passed"] == ["test_crash"]
    assert len({r["process"] for r in result.records("result") if "grouped" in r["test"]}) == 1


def test_a_helper_that_collects_other_tests_is_never_green(tmp_path):
    odd = "if os.path.exists('trace'):\n    def test_only_later(): pass"
    files = {"conftest.py": TOGETHER, "test_long.py": LONG + odd}
    result = run(tmp_path, files, ".", "--workers", "2", "--timeout", "120")
    assert result.verdict == "unknown"
