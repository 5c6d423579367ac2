"""Runs workflows with `act`, on this host, against stand-ins for GitHub and its artifact actions."""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.engines.machine import git, program

_INPUTS = {
    "upload": ("name", "path", "overwrite", "if-no-files-found"),
    "download": ("name", "path", "pattern", "merge-multiple", "run-id", "github-token"),
}
_FAILING_JOB = "    runs-on: ubuntu-latest\n    steps: [run: exit 1]\n"
_POD_STEP = """\
      - env:
          IMAGE: {image}
        run: |
          : "${{IMAGE:?Jobs without a job container are forbidden on this runner}}"
          echo "$IMAGE" >> "$MARKS/pods"
"""


@dataclass
class Run:
    log: str
    results: dict  # a job's name, as GitHub shows it -> "success" or "failure". Skipped jobs are absent
    attempt: int

    @property
    def check(self):
        return self.results.get("report")

    @property
    def conclusion(self):
        return "success" if set(self.results.values()) == {"success"} else "failure"


class Actions:
    def __init__(self, repository, scratch, hub, env, labels=()):
        self.repository, self.hub = repository, hub
        self._scratch, self._env, self._labels = scratch, env, ("ubuntu-latest", *labels)
        self.secrets = {"GITHUB_TOKEN": hub.env["GITHUB_TOKEN"]}
        self._store = scratch / "artifacts"
        for kind in _INPUTS:
            _write_action(scratch / kind, kind)

    def beside(self, name, token):
        """Returns a second engine for the same repository, which can run at the same time."""
        other = Actions(self.repository, self._scratch / name, self.hub, self._env, self._labels[1:])
        other.secrets["GITHUB_TOKEN"] = token
        return other

    def pull_event(self, number=7, branch="topic", labels=()):
        head = git(self.repository, "rev-parse", "HEAD")
        repo = {"full_name": "acme/ops"}
        pull = {
            "number": number,
            "labels": [{"name": name} for name in labels],
            "head": {"ref": branch, "sha": head, "repo": repo},
            "base": {"ref": "main", "sha": head, "repo": repo},
        }
        return {"number": number, "pull_request": pull}

    def pull_request(self, attempt=1, actor="author", **pull):
        arguments = ("pull_request", self.pull_event(**pull), attempt, actor)
        run = self.run("gpulane.yml", *arguments)
        lane_failed = any(" / " in name and result == "failure" for name, result in run.results.items())
        return self._carry_on(run, *arguments) if lane_failed and run.check is None else run

    def _carry_on(self, stopped, *arguments):
        """Unlike GitHub, act ends a run when a called workflow fails. The rest runs after a failing stub."""
        text = (self.repository / ".github/workflows/gpulane.yml").read_text()
        stubbed = re.sub(r"    uses: \S+gpulane-lane.yml\n(?:    .*\n)+", _FAILING_JOB, text)
        (self._scratch / "rest.yml").write_text(stubbed)
        rest = self.run(self._scratch / "rest.yml", *arguments)
        return Run(stopped.log + rest.log, stopped.results | {"report": rest.check}, stopped.attempt)

    def publish(self, run, rerun=None):
        """Tells the stand-in for GitHub how `run` went, and runs the workflow that follows it.

        If that asks for a rerun, `rerun` is how it goes.
        """
        known = self.hub.add_run(git(self.repository, "rev-parse", "HEAD"), conclusion=run.conclusion)
        start_attempt = self.hub.start_attempt

        def start_and_finish(id, names):
            start_attempt(id, names)
            for name in names:
                self.hub.add_job(id, name, rerun.results[name])
            name = f"gpulane-report-{rerun.attempt}"
            self.hub.add_artifact(
                id, name, {"report.json": (self.artifact(name) / "report.json").read_text()}
            )
            self.hub.finish_run(id, rerun.conclusion)

        if rerun:
            self.hub.start_attempt = start_and_finish
        self.hub.runs[known]["run_attempt"] = run.attempt
        for name, result in run.results.items():
            self.hub.add_job(known, name, result)
        (self._store / str(known)).symlink_to("1")
        return self.run("gpulane-publish.yml", "workflow_run", self.hub.event(known), run_id=2)

    def artifact(self, name, run_id=1):
        return self._store / str(run_id) / name

    def artifacts(self):
        return sorted(path.name for path in self._store.glob("1/*"))

    def report(self, attempt=1, run_id=1):
        return json.loads((self.artifact(f"gpulane-report-{attempt}", run_id) / "report.json").read_text())

    def run(self, workflow, event, payload, attempt=1, actor="author", run_id=1):
        (self._scratch / "event.json").write_text(json.dumps(payload))
        variables = {
            "GITHUB_API_URL": self.hub.url,
            "GITHUB_SERVER_URL": self.hub.site,
            "GITHUB_REPOSITORY": "acme/ops",
            "GITHUB_RUN_ID": run_id,
            "GITHUB_RUN_ATTEMPT": attempt,
            "ARTIFACT_STORE": self._store,
        }
        argv = [
            *(program("act"), event, "--json", "--workflows", Path(".github/workflows", workflow)),
            *("--eventpath", self._scratch / "event.json", "--actor", actor),
            *("--action-offline-mode", "--no-cache-server", "--container-daemon-socket", "-"),
            *("--artifact-server-addr", "127.0.0.1", "--cache-server-addr", "127.0.0.1"),
            *(f"--secret={name}={value}" for name, value in self.secrets.items()),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *(f"--platform={label}=-self-hosted" for label in self._labels),
            *(f"--local-repository={use}={self._scratch / kind}" for use, kind in self._artifact_actions()),
        ]
        private = {name: str(self._scratch / name.lower()) for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME")}
        done = subprocess.run(
            argv,
            cwd=self.repository,
            env={**os.environ, **private, **self._env, "ACT_DISABLE_VERSION_CHECK": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
            check=False,
        )
        return Run(*_read_log(done.stdout), attempt)

    def _artifact_actions(self):
        text = "".join(path.read_text() for path in self.repository.glob(".github/workflows/*.yml"))
        return set(re.findall(r"uses: (actions/(upload|download)-artifact@\w+)", text))


def _write_action(folder, kind):
    variables = {
        f"INPUT_{name.upper().replace('-', '_')}": f"${{{{ inputs.{name} }}}}" for name in _INPUTS[kind]
    }
    command = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("artifacts.py")), kind])
    action = {
        "name": kind,
        "description": kind,
        "inputs": {name: {"description": name, "default": ""} for name in _INPUTS[kind]},
        "runs": {"using": "composite", "steps": [{"shell": "sh", "env": variables, "run": command}]},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "action.yml").write_text(json.dumps(action))


def _read_log(output):
    lines, results = [], {}
    for line in output.splitlines():
        entry = json.loads(line) if line.startswith('{"') else {"msg": line}
        name = _shown_name(entry.get("job", ""))
        lines.append(f"[{name}] {entry['msg'].rstrip()}")
        if entry.get("jobResult") in ("success", "failure") and name not in results:
            results[name] = entry["jobResult"]
    return "\n".join(lines), results


def _shown_name(name):
    """act writes "LANE-1/WORKFLOW/JOB-2", with numbers for the entries of a matrix."""
    *lane, _, job = (re.sub(r"-\d+$", "", part.strip()) for part in f"/{name}".split("/"))
    return " / ".join(filter(None, [*lane, job]))


def as_kubernetes_mode(repository):
    """Makes the workflows act as in Actions Runner Controller's Kubernetes mode, with this host as each pod.

    A job with no container fails. The others note their image in $MARKS/pods.
    """

    def start_pod(job):
        container = re.search(r"    container:\n      image: (.*)\n", job[0])
        block, image = (container[0], container[1]) if container else ("", '""')
        return job[0].replace(block, "") + _POD_STEP.format(image=image)

    for path in repository.glob(".github/workflows/*.yml"):
        path.write_text(re.sub(r"(?s)    runs-on: .*?    steps:\n", start_pod, path.read_text()))
