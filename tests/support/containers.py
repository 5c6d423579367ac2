"""A small project whose jobs run in containers."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest

from gpulane.builds.stage import ensure_builds
from gpulane.images.stage import ensure_images
from gpulane.model.planning import PlanRequest
from gpulane.plan.command import plan_project
from gpulane.report.command import report_run
from gpulane.results.plans import write_plan
from support.cli import GPULANE, gpulane, write_files
from support.services import BASE_IMAGE, HOST_PYTHON_MOUNTS
from support.waiting import wait_until

# Pieces of a gpulane.toml. Tests run under the Python that runs this suite, mounted into the container.
WITH_PYTEST = f"container.mounts = {json.dumps(HOST_PYTHON_MOUNTS)}"
CPU_TARGET = f'[target.cpu]\nimage = "ci"\npython = {json.dumps(sys.executable)}'
EXISTING_IMAGE = f'[image.ci]\nref = "{BASE_IMAGE}"\n{WITH_PYTEST}'
SUITE = '[suite.unit]\npaths = ["tests"]\nretries = 0'
LOGIN = 'login = { username = "ci", password_env = "REGISTRY_PASSWORD" }'


def pushed_image(repository):
    return f'[image.ci]\ndockerfile = "docker/Dockerfile"\nrepository = "{repository}"\n{WITH_PYTEST}'


class Project:
    def __init__(self, root):
        self.root = root
        self.out = root / "gpulane-results"
        # The label keeps the engine from taking another test's image for this one's.
        self.write({"docker/Dockerfile": f"FROM {BASE_IMAGE}\nLABEL test={os.urandom(4).hex()}\n"})
        self.write({"tests/test_it.py": "def test_passes(): pass\n"})

    def write(self, files):
        write_files(self.root, files)

    def configure(self, *pieces):
        self.write({"gpulane.toml": "\n".join(["version = 1", *map(textwrap.dedent, pieces), ""])})

    def gpulane(self, *args, **options):
        return gpulane(*args, cwd=self.root, **options)

    def passes(self, *args, **options):
        done = self.gpulane(*args, "--json", **options)
        assert (done.code, done.json["verdict"]) == (0, "passed"), done.stdout + done.stderr
        return done

    def prepare(self):
        """The image and build stages in this process, which is quicker. Returns each verdict and cause."""
        plan, root = plan_project(PlanRequest(config=self.root / "gpulane.toml"))
        self.out.mkdir(exist_ok=True)
        write_plan(self.out / "plan.json", plan)
        options = {"root": root, "out": self.out, "recheck": True}
        blocked = ensure_images(plan, plan.jobs, **options) or ensure_builds(plan, plan.jobs, **options)
        findings = report_run(plan, blocked, self.out, ()).findings if blocked else ()
        return [(finding.verdict, finding.cause) for finding in findings]

    @contextmanager
    def started(self, *args):
        with subprocess.Popen(
            [*GPULANE, *args, "--json"],
            cwd=self.root,
            env={**os.environ, "GPULANE_DEBUG": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def wait_for(self, name, process):
        """Until a test or build has made this file."""
        wait_until(lambda: (self.root / name).exists() or process.poll() is not None, name, 180)
        if not (self.root / name).exists():
            stdout, stderr = process.communicate()
            pytest.fail(f"gpulane ended with {process.returncode} before {name} was made:\n{stderr}{stdout}")

    def images(self):
        """Each image's name@digest, as the image stage recorded it."""
        records = (json.loads(path.read_text()) for path in self.out.glob("images/*.image.json"))
        return {record["name"]: record["reference"] for record in records}

    def junit_problems(self, out=None):
        cases = ElementTree.parse((out or self.out) / "junit.xml").iter("testcase")
        return [problem for case in cases for problem in case if problem.tag in ("error", "failure")]


def forget_images(engine, repository):
    """As on another machine."""
    for image in engine.api.images(repository):
        engine.api.remove_image(image["Id"], force=True)
