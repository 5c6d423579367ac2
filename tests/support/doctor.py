"""Small projects for the doctor to examine."""

import json

from gpulane.model.planning import PlanRequest
from gpulane.plan.command import plan_project
from support.cli import gpulane, write_files

SUITE = '[suite.unit]\npaths = ["tests"]\n'


def project(root, config, suites=SUITE):
    files = {"gpulane.toml": f"version = 1\n{config}\n{suites}", "tests/test_a.py": "def test_a(): pass\n"}
    return write_files(root, files)


def plan_of(root):
    return plan_project(PlanRequest(config=root / "gpulane.toml"))[0]


def doctor(root, *args, env=None):
    """The exit code and the document."""
    done = gpulane("doctor", "--json", *args, cwd=root, env=env)
    assert done.stdout, done.stderr
    return done.code, done.json


def causes(document, *, blocking=True):
    return [(f["verdict"], f["cause"]) for f in document["findings"] if f["blocking"] == blocking]


def notes(document):
    return "\n".join(document["notes"])


def torch_that(**script):
    """The variable that steers the stand-in torch."""
    return {"FAKE_TORCH": json.dumps(script)}
