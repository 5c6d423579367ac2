import json
import os
import sys

import pytest

from gpulane.worker import toolchain
from support.cli import write_files

RECORD = "site/torch-2.0.dist-info/RECORD"


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    origin = {"url": (tmp_path / "editable").as_uri(), "dir_info": {"editable": True}}
    files = {
        "site/torch/__init__.py": "1",
        "site/torch/include/vec.h": "1",
        "site/ops-1.0.dist-info/RECORD": "ops.py,sha256=1,1",
        "site/ops-1.0.dist-info/direct_url.json": json.dumps(origin),
        "editable/src/ops/grad.py": "1",
        "project/triton/__init__.py": "__version__ = '3.6.0'",
        "project/triton/_C/libtriton.so": "1",
        "bin/g++": "1",
        RECORD: "torch/__init__.py,sha256=1,1",
    }
    write_files(tmp_path, files)
    for name in files:
        os.utime(tmp_path / name, (1000, 1000))
    (tmp_path / "bin/g++").chmod(0o755)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def ask():
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(tmp_path / "project"), str(tmp_path / "site")])
            patch.setattr(toolchain.importlib.util, "find_spec", lambda name: None)
            toolchain.main([])
        return json.loads(capsys.readouterr().out)

    return ask


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        (RECORD, ["compilers"]),
        ("site/torch/include/vec.h", ["compilers"]),
        ("project/triton/_C/libtriton.so", ["compilers"]),
        ("bin/g++", ["compilers"]),
        ("site/ops-1.0.dist-info/RECORD", ["packages"]),
        ("editable/src/ops/grad.py", ["packages"]),
        ("site/torch/__pycache__/a.pyc", []),
        ("project/test_it.py", []),
    ],
)
def test_a_file_that_changes_under_the_same_version_and_size_is_noticed(ask, tmp_path, file, changes):
    before, path = ask(), tmp_path / file
    write_files(tmp_path, {file: path.read_text().replace("1", "2") if path.exists() else ""})
    after = ask()
    assert [
        key for key in ("compilers", "packages") if before[key]["digest"] != after[key]["digest"]
    ] == changes


def test_another_compiler_and_an_old_triton_are_noticed(ask, tmp_path, monkeypatch):
    before = ask()
    monkeypatch.setenv("CXX", "/bin/false")
    assert ask()["compilers"]["digest"] != before["compilers"]["digest"]
    write_files(tmp_path, {"project/triton/__init__.py": "__version__ = '3.4.0'"})
    assert (before["old_triton"], ask()["old_triton"]) == (False, True)
