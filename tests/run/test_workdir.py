"""A suite's `workdir`, in a checkout whose root hides an installed package, as PyTorch's does."""

import subprocess

import pytest

from support.cli import gpulane, write_files
from support.gpus import Host

FILES = {
    "lib/__init__.py": "raise ImportError('these are the sources')",
    "test/test_a.py": """
        import os, subprocess, sys
        import lib
        def test_where(): assert os.path.basename(os.getcwd()) == "test"
        def test_child(): subprocess.run([sys.executable, "-c", "import lib"], check=True)
        def test_fails(): assert lib.INSTALLED == "no"
    """,
    "other/test_b.py": "import lib\ndef test_outside(): pass\ndef test_not_chosen(): assert 0",
    "test/ranks.py": "import os, lib\nopen('ran-here', 'w')",
}
SUITES = """
    version = 1
    [target.cpu]
    [suite.unit]
    paths = ["test", "other/test_b.py::test_outside"]
    preload = ["lib"]
    workdir = "test"
    [suite.check]
    setup = "mkdir made"
    command = "python -c 'import lib' && echo '<testsuite><testcase name=\\"a\\"/></testsuite>' > out.xml"
    junit = "made/out.xml"
    workdir = "made"
    [suite.ranks]
    script = "test/ranks.py"
    workdir = "test"
"""
# All that the worker needs of torchrun.
TORCHRUN = """
    import os, sys
    command = sys.argv[sys.argv.index("--no-python") + 1 :]
    os.execve(command[0], command, os.environ | {"RANK": "0", "LOCAL_RANK": "0"})
"""


def test_every_kind_of_suite_starts_there_and_so_does_the_repro(tmp_path, monkeypatch):
    host = Host(tmp_path / "host").install(monkeypatch)
    write_files(host.root / "python", {"lib.py": "INSTALLED = 'yes'", "torch/distributed/run.py": TORCHRUN})
    root = write_files(tmp_path / "project", {**FILES, "gpulane.toml": SUITES})

    done = gpulane("run", "--json", cwd=root)

    assert done.json["counts"] == {"passed": 5, "failed": 1, "error": 0, "skipped": 0}, done.stderr
    assert (root / "test/ran-here").exists()
    [finding] = done.json["findings"]
    assert "test/test_a.py::test_fails" in str(finding["tests"])
    again = subprocess.run(finding["repro"], shell=True, cwd=root, capture_output=True, text=True)
    assert "1 failed in" in again.stdout, finding["repro"] + again.stdout + again.stderr
    assert "'yes' == 'no'" in again.stdout


@pytest.mark.parametrize(
    ("workdir", "message"), [("absent", "no folder absent"), ("../x", "inside the project")]
)
def test_a_folder_that_cannot_be_used_is_named(tmp_path, workdir, message):
    config = f'version = 1\n[target.cpu]\n[suite.x]\ncommand = "true"\nworkdir = "{workdir}"'
    done = gpulane("run", cwd=write_files(tmp_path, {"gpulane.toml": config}))
    assert done.code == 2
    assert message in done.stdout + done.stderr
