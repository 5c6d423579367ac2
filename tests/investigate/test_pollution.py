"""`gpulane pollution`, and the pointer to it."""

import os
import subprocess
import sys

from support.cli import gpulane, write_files
from support.fake_executor import FAIL, PASS, FakeExecutor
from support.fake_jobs import run_job

OPERATOR = """
    import torch

    library = torch.library.Library("kernels", "FRAGMENT")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CPU")

    def test_{name}():
        assert torch.ops.kernels.twice(torch.ones(1)) == 2
"""
INNOCENT = {f"tests/test_{letter}.py": "def test_one(): pass\ndef test_two(): pass" for letter in "bd"}
STATE = {"state.py": "flags = set()"}


def pollution(root, files, *args):
    write_files(root, files)
    return gpulane("pollution", "--json", *args, cwd=root)


def run_command(root, command):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = {**os.environ, "PATH": path}
    return subprocess.run(command, shell=True, cwd=root, env=env, capture_output=True, text=True)


def test_two_files_that_register_one_torch_operator(tmp_path):
    files = {f"tests/test_{name}.py": OPERATOR.format(name=name) for name in ("c", "e")}
    files["gpulane.toml"] = 'version = 1\n[target.cpu]\n[suite.unit]\npaths = "tests"\npreload = "torch"'
    done = pollution(tmp_path, {**INNOCENT, **files}, "tests/test_e.py::test_e")
    assert (done.code, done.json["polluters"]) == (1, ["tests/test_c.py"])
    (finding,) = done.json["findings"]
    assert finding["summary"].startswith("It fails only after importing tests/test_c.py: RuntimeError: Tried")
    assert "-m pytest tests/test_c.py tests/test_e.py " in finding["repro"]


def test_it_finds_two_tests_that_do_harm_only_together_and_its_command_shows_it(tmp_path):
    files = {
        "tests/test_a.py": """
            import os, pytest, state
            def test_crashes(): os._exit(9)
            def test_fails(): assert False
            @pytest.mark.parametrize("flag", ["x", "two words", "y"])
            def test_sets(flag): state.flags.add(flag)
        """,
        "tests/test_c.py": "import does_not_exist",
        "tests/test_e.py": """
            import state
            def test_harmless(): pass
            def test_sets(): state.flags.add("z")
            def test_victim(): assert not state.flags >= {"two words", "z"}
        """,
        "pytest.ini": "[pytest]\naddopts = -x",
    }
    done = pollution(tmp_path, {**INNOCENT, **STATE, **files}, "tests/test_e.py::test_victim")
    assert done.json["polluters"] == ["tests/test_a.py::test_sets[two words]", "tests/test_e.py::test_sets"]
    assert "test_crashes ends its process" in done.json["notes"][0]
    assert "1 failed, 2 passed" in run_command(tmp_path, done.json["findings"][0]["repro"]).stdout


def test_a_later_file_can_do_harm_by_being_imported(tmp_path):
    files = {
        "tests/test_a.py": "import state\ndef test_victim(): assert not state.flags",
        "tests/test_z.py": "import state\nstate.flags.add(1)\ndef test_z(): pass",
        "gpulane.toml": 'version = 1\n[target.cpu]\n[suite.unit]\npaths = "tests"\nenv = { A = "b" }',
    }
    done = pollution(tmp_path, {**INNOCENT, **STATE, **files}, "tests/test_a.py::test_victim")
    assert done.json["polluters"] == ["tests/test_z.py"]
    assert done.json["findings"][0]["repro"].startswith("A=b ")
    assert "1/1 files, 1 failed" in done.stderr


def test_a_test_that_others_make_skip_has_not_passed(tmp_path):
    source = """
        import pytest, state
        def test_sets(): state.flags.add(1)
        def test_victim():
            if state.flags: pytest.skip("busy")
    """
    done = pollution(tmp_path, {**STATE, "test_it.py": source}, "test_it.py::test_victim")
    assert done.code == 4
    assert "is skipped or does not run" in done.json["findings"][0]["summary"]


def test_a_test_that_passes_alone_and_fails_its_replay_points_here(tmp_path):
    tests = {"a": PASS, "b": lambda task, earlier: FAIL if "a" in earlier else PASS, "flaky": [FAIL, PASS]}
    findings = run_job(tmp_path, FakeExecutor({"a.py": tests})).report.findings
    (action,) = [finding.action for finding in findings if "gpulane pollution" in finding.action]
    assert "`gpulane pollution a.py::b`" in action


def test_nobody_is_blamed_for_a_test_that_is_broken_flaky_or_sound(tmp_path):
    files = {
        "tests/test_it.py": """
            def test_sound(): pass
            def test_flaky():
                with open("calls", "a") as calls:
                    calls.write(".")
                    assert calls.tell() != 2
            def test_broken(): assert False
        """
    }
    answers = {
        name: pollution(tmp_path, files, f"tests/test_it.py::test_{name}")
        for name in ("flaky", "sound", "broken", "misspelt")
    }
    assert {name: (done.code, done.json["polluters"]) for name, done in answers.items()} == {
        "flaky": (4, []),
        "sound": (0, []),
        "broken": (1, []),
        "misspelt": (4, []),
    }
    assert "fails alone" in answers["broken"].json["findings"][0]["summary"]
    assert "no such test" in answers["misspelt"].json["findings"][0]["summary"]
