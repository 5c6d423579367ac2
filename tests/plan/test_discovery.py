import os
import shutil
import subprocess
import sys

import pytest

from gpulane.plan.command import plan_paths
from gpulane.util.errors import InputError
from support.cli import write_files

TEST = "def test_it(): pass\n"
NAMES = "test_a b_test check_c sub/test_d build/test_e .hidden/test_f env/test_g old/test_h sub/old/test_i"
TREE = {f"tests/{name}.py": TEST for name in NAMES.split()} | {
    "tests/env/pyvenv.cfg": "",
    "tests/test_notes.txt": ">>> 1\n1\n",
    "tests/test_data.txt": "1 2 3\n",
    "tests/helper.py": '"""\n>>> 1\n1\n"""\n',
}


def items(plan):
    return sorted((item for job in plan.jobs for item in job.items), key=lambda item: (item.file, item.piece))


def files(plan):
    return [item.file for item in items(plan)]


@pytest.mark.parametrize(
    ("settings", "args"),
    [
        ({}, []),
        ({"pytest.ini": "[pytest]\npython_files =\n  check_*.py\n  sub/*.py\nnorecursedirs = sub/old\n"}, []),
        (
            {"pyproject.toml": '[tool.pytest.ini_options]\nnorecursedirs = "old"\n'},
            ["--collect-in-virtualenv"],
        ),
        ({"pyproject.toml": '[tool.pytest]\naddopts = ["--doctest-modules"]\n'}, []),
        (
            {
                "pytest.toml": '[pytest]\npython_files = ["b_*.py"]\n',
                "tox.ini": "[pytest]\npython_files = x\n",
            },
            [],
        ),
        ({"setup.cfg": "[tool:pytest]\npython_files = check_*\n", "tests/pyproject.toml": "[project]\n"}, []),
        ({"tox.ini": "[pytest]\npython_files = check_*\n", "tests/pytest.ini": ""}, ["-p", "no:doctest"]),
        ({"ci.ini": "[pytest]\nnorecursedirs = sub\n"}, ["-c", "ci.ini", "-o", "python_files=test_[d-h].py"]),
    ],
)
def test_the_files_are_those_that_pytest_collects(tmp_path, settings, args):
    write_files(tmp_path, TREE | settings)
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "--rootdir=.", *args, "tests"]
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    listing = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
    collected = {line.partition("::")[0] for line in listing.splitlines() if "::" in line}
    assert files(plan_paths(["tests"], root=tmp_path, args=args)) == sorted(collected)


def test_named_files_and_node_ids(tmp_path):
    write_files(tmp_path, {"t/test_a.py": TEST, "odd.py": TEST, "picked.py": TEST})
    paths = [
        "t/",
        "./t/test_a.py::test_it",
        str(tmp_path / "odd.py"),
        "picked.py::B::t[a::b]",
        "picked.py::A",
    ]
    assert [(item.file, item.named, item.select) for item in items(plan_paths(paths, root=tmp_path))] == [
        ("odd.py", True, ()),
        ("picked.py", True, ("A", "B::t[a::b]")),
        ("t/test_a.py", True, ()),
    ]


def test_paths_outside_the_root(tmp_path):
    write_files(tmp_path, {"root/x": "", "other/test_a.py": TEST})
    assert files(plan_paths(["../other"], root=tmp_path / "root")) == ["../other/test_a.py"]
    assert files(plan_paths([str(tmp_path / "other")], root=tmp_path / "root")) == [
        f"{tmp_path}/other/test_a.py"
    ]


def test_one_file_spelt_two_ways_runs_once(tmp_path):
    write_files(tmp_path, {"root/x": "", "other/test_a.py": TEST})
    assert len(files(plan_paths(["../other", str(tmp_path / "other")], root=tmp_path / "root"))) == 1


def test_links_are_followed_but_not_in_circles(tmp_path):
    write_files(tmp_path, {"t/test_a.py": TEST, "shared/test_b.py": TEST})
    for name, to in {"linked": "../shared", "circle": ".", "test_gone.py": "gone", "self": "self"}.items():
        (tmp_path / "t" / name).symlink_to(to)
    assert files(plan_paths(["t"], root=tmp_path)) == ["t/linked/test_b.py", "t/test_a.py"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("test", 'test: no such file or folder; did you mean "tests"'),
        ("", "no such file"),
        ("tests::x", "is a folder"),
    ],
)
def test_paths_that_give_nothing_are_errors(tmp_path, path, message):
    write_files(tmp_path, {"tests/helper.py": ""})
    with pytest.raises(InputError, match=message):
        plan_paths([path], root=tmp_path)


def test_broken_pytest_settings_are_named(tmp_path):
    write_files(tmp_path, {"test_a.py": TEST, "pyproject.toml": "[tool"})
    with pytest.raises(InputError, match=r"pyproject\.toml"):
        plan_paths(["."], root=tmp_path)


def test_fewer_files_than_shards(tmp_path):
    write_files(tmp_path, {"test_a.py": ""})
    plan = plan_paths(["."], root=tmp_path, shards=3)
    assert [[(item.piece, item.pieces) for item in job.items] for job in plan.jobs] == [
        [(n, 3)] for n in (1, 2, 3)
    ]


def test_the_plan_is_the_same_wherever_the_checkout_lies(tmp_path):
    first = write_files(tmp_path / "a", {f"t/test_{n}.py": TEST * n for n in range(20)})
    second = shutil.copytree(first, tmp_path / "build" / "é b", copy_function=shutil.copy)
    plan = plan_paths(["t"], root=first, shards=3)
    assert plan_paths([str(second / "t")], root=second, shards=3) == plan
    assert plan_paths(["t"], root=first, shards=4).id != plan.id
