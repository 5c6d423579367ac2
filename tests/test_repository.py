"""The project's own workflow, hooks and quick level of tests."""

import os
import subprocess
import sys

from pre_commit.clientlib import load_config

from support.cli import write_files
from support.engines.machine import OFFLINE, SEARCH_PATH, program
from support.manual import ROOT


def test_linters_accept_the_workflow():
    program("shellcheck")  # without it, actionlint passes over the scripts
    env = {**os.environ, **OFFLINE, "PATH": SEARCH_PATH}
    for linter in ([program("actionlint")], [program("zizmor"), "--offline"]):
        command = [*linter, ".github/workflows/ci.yml"]
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_hooks_run_each_tool_that_ci_runs():
    hooks = load_config(str(ROOT / ".pre-commit-config.yaml"))["repos"][0]["hooks"]
    tools = {os.path.basename(hook["entry"].split()[0]) for hook in hooks}
    assert tools == {"ruff", "mypy", "lint-imports"}


def test_quick_skips_only_what_starts_a_process_or_opens_a_socket(tmp_path):
    source = """
        import socket, subprocess, threading
        def test_process(): subprocess.run(["touch", "started"])
        def test_socket(): socket.create_server(("127.0.0.1", 0))
        def test_thread():
            thread = threading.Thread(target=test_process)
            thread.start()
            thread.join()
        def test_pure(): pass
        def test_broken(): assert 0
    """
    write_files(tmp_path, {"test_it.py": source})
    command = [sys.executable, "-m", "pytest", "-p", "support.quick", "--quick"]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1 failed, 1 passed, 3 skipped" in done.stdout
    assert not (tmp_path / "started").exists()
