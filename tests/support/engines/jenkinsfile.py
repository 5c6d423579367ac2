"""Runs a Jenkinsfile under real Groovy, with the stand-in steps of Controller.groovy."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.engines.machine import GIT_ENV, program


@dataclass
class Build:
    log: str
    archive: Path
    result: str
    stages: list
    commands: list  # each: script, agent, image, env, code
    junit: list  # each: name, failed
    properties: list
    caught: list
    waited: list  # minutes

    @property
    def report(self):
        return json.loads((self.archive / "report.json").read_text())

    def ran(self, text):
        return [command for command in self.commands if text in command["script"]]


def run_jenkinsfile(
    jenkinsfile,
    home,
    *,
    agents,
    env,
    credentials,
    mishaps=(),
    watched=(),
    merges=True,
    params=None,
    timer=None,
):
    """`agents`: name -> labels. A mishap has `during` (part of a script), `kind` and `times`.

    `timer` is the Unix time at which a timer started the build.
    """
    home.mkdir(parents=True, exist_ok=True)
    for earlier in ("stashes", "archive"):
        shutil.rmtree(home / earlier, ignore_errors=True)
    scenario = {
        "jenkinsfile": str(jenkinsfile),
        "repository": str(jenkinsfile.parent),
        "home": str(home),
        "agents": agents,
        "env": {**os.environ, **GIT_ENV, **env},
        "credentials": credentials,
        "mishaps": mishaps,
        "watched": watched,
        "merges": merges,
        "params": params or {},
        "timer": timer and int(timer * 1000),
    }
    (home / "scenario.json").write_text(json.dumps(scenario))
    java = {
        "JAVA_HOME": str(Path(program("java")).resolve().parents[1]),
        "JAVA_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "LC_ALL": "C.UTF-8",
    }
    done = subprocess.run(
        [program("groovy"), Path(__file__).with_name("Controller.groovy"), home / "scenario.json"],
        env=os.environ | java,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, done.stdout
    return Build(done.stdout, home / "archive", **json.loads((home / "seen.json").read_text()))
