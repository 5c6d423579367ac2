"""pytest's own options, which must hold for a whole run of several processes."""

import json
import subprocess
import sys
import xml.etree.ElementTree as ET

from support.cli import gpulane, write_files
from support.runs import junit_outcomes, run

TWO_SUITES = """
    version = 1
    [target.cpu]
    [suite.a]
    paths = ["tests/test_a.py"]
    [suite.b]
    paths = ["tests/test_b.py"]
"""
PROJECT = {
    "gpulane.toml": TWO_SUITES,
    "conftest.py": "def pytest_runtest_call(item): print(item.name, file=open('ran', 'a'))",
    "tests/test_a.py": """
        import os
        def test_first(): print("said aloud")
        def test_bad(): assert os.path.exists("mended")
        def test_last(): pass
    """,
    "tests/test_b.py": "def test_other(): pass",
}


def ran(root):
    names = (root / "ran").read_text().split()
    (root / "ran").unlink()
    return names


def plain_pytest(root, *args):
    subprocess.run([sys.executable, "-m", "pytest", *args], cwd=root, capture_output=True)


def test_last_failures_pass_between_gpulane_and_pytest(tmp_path):
    plain_pytest(write_files(tmp_path, PROJECT))
    ran(tmp_path)
    narrowed = run(tmp_path, {}, "--lf", "--retries=0")
    assert ran(tmp_path) == ["test_bad"]
    assert [finding["verdict"] for finding in narrowed.findings] == ["test"]  # suite b need run nothing

    cache = tmp_path / ".pytest_cache/v/cache/lastfailed"
    cache.write_text(json.dumps({"tests/test_a.py::test_gone": True}))
    run(tmp_path, {}, "tests", "--lf", "--retries=0", "-n2")
    assert len(ran(tmp_path)) == 4  # as under pytest, since the failure is no longer there
    plain_pytest(tmp_path, "--lf")
    assert ran(tmp_path) == ["test_bad"]

    assert run(tmp_path, {"mended": ""}, "tests", "--ff").verdict == "passed"
    assert ran(tmp_path) == ["test_bad", "test_first", "test_last", "test_other"]
    assert "tests/test_a.py::test_bad" not in json.loads(cache.read_text())


def test_x_stops_every_job_at_a_failure_that_blocks(tmp_path):
    files = {
        **PROJECT,
        "tests/test_a.py": """
            import os
            def test_flaky(): assert os.path.exists("tried") or not open("tried", "w")
            def test_bad(): assert False
            def test_last(): pass
        """,
    }
    stopped = run(tmp_path, files, "-x")
    assert set(ran(tmp_path)) == {"test_flaky", "test_bad"}
    assert (stopped.done.code, stopped.done.json["counts"]["error"]) == (1, 1)
    (unrun,) = (finding for finding in stopped.findings if finding["verdict"] == "cancelled")
    assert unrun["tests"] == ["tests/test_a.py::test_last", "tests/test_b.py"]


def test_selecting_and_listing(tmp_path):
    chosen = run(tmp_path, PROJECT, "-k", "first", "-sv")
    assert (chosen.verdict, chosen.outcomes) == ("passed", {"test_first": "passed"})
    assert "said aloud" in chosen.done.stderr
    assert "PASSED tests/test_a.py::test_first" in chosen.done.stderr

    listed = gpulane("run", "tests", "--co", "-k", "not last", cwd=tmp_path)
    names = [line.partition("::")[2] for line in listed.stdout.splitlines() if "::" in line]
    assert (listed.code, names) == (0, ["test_first", "test_bad", "test_other"])
    assert (ran(tmp_path), chosen.outcomes) == (["test_first"], {"test_first": "passed"})

    assert run(tmp_path, {}, "--suite", "b", "-k", "nothing").verdict == "unknown"


def test_what_needs_a_terminal_is_refused_with_the_command_to_use(tmp_path):
    typed = gpulane("run", "--suite", "a", "--pdb", cwd=write_files(tmp_path, PROJECT))
    assert (typed.code, "python -m pytest tests/test_a.py --pdb" in typed.stderr) == (2, True)
    assert not (tmp_path / "gpulane-results").exists()
    configured = run(tmp_path, {"pytest.ini": "[pytest]\naddopts = --sw"}, "tests/test_b.py")
    assert (configured.done.code, configured.findings[0]["summary"].split()[0]) == (2, "--sw")


MEASURED = {
    "m.py": """
        def sign(x):
            if x < 0:
                return -1
            return 1
    """,
    ".coveragerc": "[run]\nbranch = True\n[report]\nfail_under = 100",
    "pytest.ini": """
        [pytest]
        addopts = -p xdist -p pytest_cov -n2 --cov=m --cov-report=xml --cov-report=term --junitxml=j.xml
    """,
    "tests/test_a.py": """
        import m
        def test_plus(record_property, record_testsuite_property):
            record_property("tflops", 612)
            record_testsuite_property("rocm", "7.1")
            m.sign(1)
    """,
    "tests/test_b.py": "import m\ndef test_minus(): m.sign(-1)",
}


def test_coverage_and_junit_cover_all_processes_even_one_that_crashed(tmp_path):
    crashing = MEASURED["tests/test_b.py"] + "\ndef test_crash(): import os; os.abort()"
    whole = run(tmp_path, {**MEASURED, "tests/test_b.py": crashing}, "tests", "--workers=2", "--retries=0")
    assert [finding["cause"] for finding in whole.findings] == ["crash"]
    assert "TOTAL" in whole.done.stderr
    totals = ET.parse(tmp_path / "coverage.xml").getroot()
    assert (totals.get("line-rate"), totals.get("branch-rate")) == ("1", "1")
    assert junit_outcomes(tmp_path / "j.xml") == whole.outcomes
    properties = {p.get("name"): p.get("value") for p in ET.parse(tmp_path / "j.xml").iter("property")}
    assert (properties["rocm"], properties["tests/test_a.py::test_plus::tflops"]) == ("7.1", "612")

    half = run(tmp_path, {}, "tests/test_a.py")
    assert (half.done.code, half.findings[0]["summary"]) == (1, "Coverage is 66.67%, below the required 100%")


def test_the_threshold_is_judged_over_all_shards(tmp_path):
    write_files(tmp_path, MEASURED)
    for shard in "12":
        done = gpulane("run", "tests", f"--shard={shard}/2", f"--out=shards/{shard}", cwd=tmp_path)
        assert (done.code, "judged by `gpulane report`" in done.stdout) == (0, True)
    merged = gpulane("report", "shards", cwd=tmp_path)
    assert (merged.code, "Coverage is 100.00%" in merged.stdout) == (0, True)
