"""A sample project, a small disk for its results, and the commands that run in them."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from support.cli import GPULANE, write_files
from support.services import BASE_IMAGE, HOST_PYTHON_MOUNTS

FILES = ("test_a.py", "test_b.py", "test_c.py")
NAMES = [f"{number}-{'long' * 24}" for number in range(4)]  # so that records often need a new disk block
TESTS = [f"{file}::test_it[{name}]" for file in FILES for name in NAMES]
LAST_OF_WHOLE_FILES = [f"{file}::test_it[{NAMES[-1]}]" for file in FILES[1:]]  # test_a is cut into pieces
TEST_FILE = """
    import pytest, sample
    sample.load({file!r})
    @pytest.mark.parametrize("name", {names!r})
    def test_it(name): sample.meet_fate(f"{file}::test_it[{{name}}]")
"""
CONFIG = """
    version = 1
    [target.cpu]
    python = {python}
    {image}
    [suite.unit]
    paths = {files}
    shards = 2
    override = [{{ paths = ["test_b.py", "test_c.py"], split = false }}]
    retry_budget = 30  # each kill costs a retry and a replay
"""
IMAGE = f"""image = "ci"
    [image.ci]
    ref = "{BASE_IMAGE}"
    container.mounts = {json.dumps(HOST_PYTHON_MOUNTS)}
    container.pass_env = ["CHAOS_JOURNAL", "CHAOS_STEP", "CHAOS_OUT", "PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
"""
TIMINGS = {"test_a.py": 3000, "test_b.py": 600, "test_c.py": 600}  # so that both shards get part of test_a
COMMAND_SECONDS = 120
LEAVING_SECONDS = 10


@dataclass(eq=False)
class Shard:
    job: str
    tests: list[str]
    out: Path


@contextlib.contextmanager
def small_disk(folder):
    """Yields whether `folder` is a disk of its own, which may be filled."""
    folder.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder]
    mounted = subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


class World:
    def __init__(self, root, disk, engine=None):
        """With `engine`, a PrivateEngine, the jobs run in containers."""
        self.root, self.disk, self.engine = root, disk, engine
        self.journal_file = root / "journal"
        self.step = 0
        self.start_seconds = 0.5  # from a run's first write to its first test, as last seen
        config = CONFIG.format(
            python=json.dumps(sys.executable), image=IMAGE if engine else "", files=json.dumps(FILES)
        )
        files = {file: TEST_FILE.format(file=file, names=NAMES) for file in FILES}
        write_files(root, {**files, "gpulane.toml": config, "timings.json": json.dumps(TIMINGS)})
        shutil.copy(Path(__file__).with_name("sample.py"), root)
        with self.started(root, "plan", "--timings", "timings.json", "--out", root) as planning:
            assert planning.wait(COMMAND_SECONDS) == 0, planning.stderr.read()

    def begin(self, fates):
        """Clears away the last episode, and returns the shards."""
        for path in self.disk.iterdir():
            shutil.rmtree(path)
        (self.disk / "tmp").mkdir()
        (self.root / "fates.json").write_text(json.dumps(fates))
        self.journal_file.write_text("")
        jobs = json.loads((self.root / "plan.json").read_text())["jobs"]
        return [Shard(job["id"], _tests_of(job), self.disk / "downloads" / job["id"]) for job in jobs]

    @contextlib.contextmanager
    def started(self, out, *args):
        self.step += 1
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root / "home"),
            "TMPDIR": str(self.disk / "tmp"),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "DOCKER_HOST": f"unix://{self.root}/no-engine.sock",
            "GPULANE_SYSROOT": str(self.root / "no-devices"),
            "GPULANE_LOCK_DIR": str(self.root / "locks"),
            "GPULANE_DEBUG": "1",
            "CHAOS_JOURNAL": str(self.journal_file),
            "CHAOS_STEP": str(self.step),
            "CHAOS_OUT": str(out),
            **(self.engine.env if self.engine else {}),
        }
        command = [*GPULANE, *map(str, args), "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=self.root, env=env, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def journal(self):
        return [json.loads(line) for line in self.journal_file.read_text().split("\n")[:-1]]

    def processes(self):
        """Those that descend from this world's commands, in containers too."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("CHAOS_JOURNAL") == str(self.journal_file):
                    found.append(process)
        return found

    def containers(self):
        return self.engine.containers() if self.engine else []

    def clear_leftovers(self, seconds=LEAVING_SECONDS):
        """Names what has not gone by itself in time."""
        deadline = time.monotonic() + seconds
        while self.processes() or any(container["State"] != "created" for container in self.containers()):
            if time.monotonic() > deadline:
                return self._remove_leftovers()
            time.sleep(0.05)
        return []

    def _remove_leftovers(self):
        names = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                names.append(" ".join(process.cmdline()))
                process.kill()
        if containers := self.containers():
            names += [f"a container, {container['State']}" for container in containers]
            self.engine.remove_containers()
        return names


def _tests_of(job):
    """By the plan's first rule for pieces: a file's sorted tests are dealt in turn."""
    tests = []
    for item in job["items"]:
        in_file = sorted(test for test in TESTS if test.startswith(item["file"]))
        tests += in_file[item.get("piece", 1) - 1 :: item.get("pieces", 1)]
    return tests
