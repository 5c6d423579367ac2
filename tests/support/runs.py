"""Runs small projects through `gpulane run`, and reads back what it wrote."""

import contextlib
import json
import subprocess
import xml.etree.ElementTree as ET
from dataclasses import dataclass
from pathlib import Path

import psutil

from gpulane.executors.python import find_python
from support.cli import GPULANE, Done, gpulane, write_files


@dataclass
class Run:
    done: Done
    out: Path

    @property
    def verdict(self):
        return self.done.json["verdict"]

    @property
    def findings(self):
        return self.done.json["findings"]

    @property
    def notes(self):
        return "\n".join(self.done.json["notes"])

    @property
    def outcomes(self):
        return junit_outcomes(self.out / "junit.xml")

    def records(self, kind):
        return records(self.out, kind)

    def failure(self, name):
        """The first failure of the test whose id ends so."""
        return next(
            r["failure"] for r in self.records("result") if r["test"].endswith(name) and "failure" in r
        )


def run(root, files, *args, env=None):
    write_files(root, files)
    return Run(gpulane("run", "--json", *args, cwd=root, env=env), root / "gpulane-results")


def junit_outcomes(path):
    """By test name, which the projects here keep unique."""
    outcomes = {}
    for case in ET.parse(path).iter("testcase"):
        assert case.get("name") not in outcomes
        tags = [child.tag for child in case if child.tag in ("failure", "error", "skipped", "flakyFailure")]
        outcomes[case.get("name")] = tags[0] if tags else "passed"
    return outcomes


def plain_pytest_outcomes(root, file):
    subprocess.run(
        [find_python(None), "-m", "pytest", file, "--junitxml=plain.xml"], cwd=root, capture_output=True
    )
    return junit_outcomes(root / "plain.xml")


def records(out, kind):
    lines = (line for path in sorted(out.glob("attempts/*")) for line in path.read_bytes().split(b"\n")[:-1])
    return [record for record in map(json.loads, lines) if record["record"] == kind]


@contextlib.contextmanager
def started(root, *args):
    command = [*GPULANE, "run", "--json", *args]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def processes_in(root):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd() == str(root):
                found.append(process.cmdline())
    return found
