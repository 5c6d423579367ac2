import json
import os
import subprocess
import sys

import pytest

from gpulane.plan.timing_lookup import look_up
from gpulane.results.timings import read_timings
from gpulane.util.errors import InputError
from support.cli import gpulane, write_files


def times(tmp_path, document, files, targets=(), suite="default"):
    path = tmp_path / "times.json"
    path.write_text(json.dumps(document))
    return {
        file: timing.seconds for file, timing in look_up(files, read_timings(path), targets, suite).items()
    }


def test_names_may_start_from_another_folder(tmp_path):
    document = {"test_ops": 1, "jit/test_ops": 2, "/ci/work/test/test_far.py": 3, "test/test_gone": None}
    files = ["test/jit/test_ops.py", "test/new/test_ops.py", "test/test_ops.py", "test/test_far.py"]
    expected = {"test/test_ops.py": 1, "test/jit/test_ops.py": 2, "test/test_far.py": 3}
    assert times(tmp_path, document, files) == expected


@pytest.mark.parametrize("shape", [dict, list])
def test_pytest_split(tmp_path, shape):
    document = shape({"t/a.py::A::x[1::2]": 1.5, "t/a.py::y": 2, "t/b.py::z": 4}.items())
    assert times(tmp_path, document, ["t/a.py", "t/b.py"]) == {"t/a.py": 3.5, "t/b.py": 4}


@pytest.mark.parametrize(
    ("targets", "suite", "expected"),
    [
        (["gfx942", "mi300"], "unit", {"a": 4, "b": 2}),
        (["jammy-cuda-sm100"], "unit", {"a": 5, "b": 2}),
        (["b200", "sm_100"], "slow", {"a": 3, "b": 2}),
        ([], "default", {"a": 1, "b": 2}),
    ],
)
def test_pytorchs_times_are_chosen_by_suite_then_target(tmp_path, targets, suite, expected):
    document = {
        "noble-rocm-mi300": {"default": {"a": 4}},
        "jammy-cuda-sm100": {"default": {"a": 5}},
        "default": {"slow": {"a": 3}, "default": {"a": 1, "b": 2}},
    }
    assert times(tmp_path, document, ["a", "b"], targets, suite) == expected


def test_junit_that_pytest_wrote(tmp_path):
    write_files(
        tmp_path,
        {
            "t/test_ok.py": "import time\nclass TestA:\n def test_a(_): time.sleep(0.1); 1 / 0",
            "t/test_skips.py": "import pytest\ndef test_a(): pytest.skip()",
            "t/test_broken.py": "import no_such_module",
        },
    )
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", "--junitxml=out/j.xml"]
    subprocess.run(
        command, cwd=tmp_path, env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, check=False
    )
    files = ["t/test_ok.py", "t/test_skips.py", "t/test_broken.py"]
    found = look_up(files, read_timings(tmp_path / "out"), [], "unit")
    assert [found[file].trusted for file in files] == [True, False, False]
    assert found["t/test_ok.py"].seconds >= 0.1


def test_a_folder_joins_the_shards_of_a_run_and_short_class_names_use_the_file(tmp_path):
    case = '<testcase classname="TestA" file="jit/test_a.py" name="{}" time="{}"/>'
    reports = {
        "1.xml": case.format("x", 2),
        "deep/2.xml": case.format("y", 3),
        "copy.xml": case.format("x", 2),
    }
    write_files(tmp_path, {name: f"<testsuite>{text}</testsuite>" for name, text in reports.items()})
    assert (
        look_up(["test/jit/test_a.py"], read_timings(tmp_path), [], "unit")["test/jit/test_a.py"].seconds == 5
    )


@pytest.mark.parametrize(
    "text",
    ["", "{", "[1]", '{"a": -1}', '{"a": "3"}', '{"a": NaN}', '{"a": true}', '{"a": {"b": 1}}', "<html>"],
)
def test_bad_timings_are_named(tmp_path, text):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=r"bad\.json"):
        read_timings(tmp_path / "bad.json")


def test_the_shard_command(tmp_path):
    (tmp_path / "files.txt").write_bytes("\ufeffbig\r\n\r\n# note\r\n größe \r\nbig\r\nnew".encode())
    (tmp_path / "t.json").write_text(json.dumps({"big": 2000, "größe": 0}))
    args = ["shard", "--files", "files.txt", "--timings", "t.json", "--shards", 2, "--startup", 10]
    done = gpulane(*args, "--json", cwd=tmp_path, env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    shards = done.json["shards"]
    pieces = {item["file"]: item["pieces"] for shard in shards for item in shard["items"]}
    assert pieces == {"big": 2, "größe": 1, "new": 2}
    assert sorted(shard["seconds"] for shard in shards) == [1520, 1530]
    assert "no usable time for 1 of 3 files, such as new" in done.stderr
    assert "big  (piece 2 of 2)" in gpulane(*args, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("listed", "args", "message"),
    [
        ("\n", [], "lists no files"),
        ("a", ["--shards", 0], "from 1 to"),
        ("a", ["--startup", "nan"], "--startup"),
    ],
)
def test_the_shard_command_refuses_bad_input(tmp_path, listed, args, message):
    (tmp_path / "files.txt").write_text(listed)
    done = gpulane("shard", "--files", "files.txt", "--shards", 2, *args, cwd=tmp_path)
    assert (done.code, done.stdout) == (2, "")
    assert message in done.stderr
