"""A real git repository whose runs are made up, recorded and reported on in this process."""

import itertools
import json
import subprocess
from dataclasses import dataclass

from gpulane.history import adding, commands
from gpulane.history.hooks import make_hooks
from gpulane.model.attempts import Environment, Failure, Result
from gpulane.model.project import Suite
from gpulane.report.command import read_paths
from support.results import Results, collected, ended, job, plan_of

SUITE = Suite(name="unit", paths=("tests",))
A, B, C, D = (f"tests/test_{name}.py::test_{name}" for name in "abcd")
USUAL = (A, B, C, D)


def error(way):
    """Each `way` has a fingerprint of its own."""
    details = f"    def check():\n>       assert {way}()\nE       assert False\n\ncheck.py:2: AssertionError"
    return Failure(type="AssertionError", message="assert False", details=details)


@dataclass
class Fails:
    way: str | Failure = "wrong"
    tries: int = 1
    then_passes: bool = False
    gpu: str | None = None

    def results(self, test):
        failure = error(self.way) if isinstance(self.way, str) else self.way
        gpus = (self.gpu,) if self.gpu else ()
        failures = [Result(test=test, outcome="failed", seconds=2.0, failure=failure, gpus=gpus)] * self.tries
        return [*failures, *([Result(test=test, outcome="passed")] if self.then_passes else [])]


def records_of(outcomes):
    """An outcome is a `Fails`, "skipped", "unfinished", None for no such test, or the seconds of a pass."""
    records = []
    tests = sorted(test for test, outcome in outcomes.items() if outcome is not None)
    for file, own in itertools.groupby(tests, key=lambda test: test.partition("::")[0]):
        own = list(own)
        records.append(collected(file, *(test.partition("::")[2] for test in own)))
        for test in own:
            outcome = outcomes[test]
            if isinstance(outcome, Fails):
                records += outcome.results(test)
            elif outcome == "skipped":
                records.append(Result(test=test, outcome="skipped", reason="extension not built"))
            elif outcome != "unfinished":
                records.append(Result(test=test, outcome="passed", seconds=outcome))
        records.append(ended(file))
    return records


class Life:
    def __init__(self, folder):
        """The repository must be the working folder."""
        self.folder, self.root = folder, folder / "repo"
        self.history = str(folder / "history")
        self._numbers = itertools.count()
        self.root.mkdir()
        self.git("init", "-q", "-b", "main")

    def git(self, *args):
        identity = ("-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false")
        done = subprocess.run(["git", *identity, *args], cwd=self.root, check=True, capture_output=True)
        return done.stdout.decode().strip()

    def commit(self, files=None):
        for name, text in (files or {f"src/{next(self._numbers)}.txt": ""}).items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "Change")
        return self.head()

    def head(self):
        return self.git("rev-parse", "HEAD")

    def branch(self, name, start="HEAD"):
        self.git("checkout", "-q", "-B", name, start)

    def switch(self, name):
        self.git("checkout", "-q", name)

    def run(self, changes=None, *, target="gfx942", suite=SUITE, torch="2.9", extra=(), **manifest):
        """A results folder for HEAD, in which the usual tests pass unless `changes` says otherwise."""
        outcomes = {**dict.fromkeys(USUAL, 1.0), **(changes or {})}
        files = sorted({test.partition("::")[0] for test, outcome in outcomes.items() if outcome is not None})
        only = job(f"{target}-{suite.name}", *files, target=target, suite=suite.name)
        plan = plan_of(only, suites=[suite], commit=self.head())
        results = Results(self.folder / f"results-{next(self._numbers)}", plan)
        environment = Environment(python="3.12", packages={"torch": torch, "numpy": "2.0"}, driver="6.4")
        results.attempt(only.id, environment, *records_of(outcomes), *extra, **{"node": "n1", **manifest})
        return results.out

    def add(self, *paths, **options):
        request = adding.AddRequest(paths=paths, history=self.history, **options)
        return json.loads(adding.add(request, as_json=True))

    def land(self, changes=None, **options):
        """Commits, runs and records."""
        commit = self.commit()
        self.add(self.run(changes, **options))
        return commit

    def report(self, *paths, base=None, target=None):
        return read_paths(
            paths, None, (), make_hooks(None, (), history=self.history, base=base, target=target)
        )

    def propose(self, changes=None, *, onto="main", files=None, base=None, **options):
        """The report on a change made on top of `onto`."""
        was_on = self.git("branch", "--show-current")
        self.branch(f"change-{next(self._numbers)}", onto)
        self.commit(files)
        report = self.report(self.run(changes, **options), base=base)
        self.switch(was_on)
        return report

    def overview(self, branch=None):
        return json.loads(commands.overview(self.history, None, branch, 20, as_json=True))


def labels(report):
    """Each failing test's labels, and "blocks" if it does."""
    return {
        test: {*finding.labels, *(["blocks"] if finding.blocking else [])}
        for finding in report.findings
        for test in finding.tests
    }


def told(report):
    return " ".join([*(finding.action for finding in report.findings), *report.notes])
