"""A bisection's step comes first on the path, whatever the config's variables say."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gpulane.config.loading import parse_project
from gpulane.investigate.bisect.swapping import with_import_paths
from gpulane.investigate.subject import Subject
from gpulane.run.variables import JobVariables

CONFIG = """
version = 1
target.cpu.env.PYTHONPATH = "${SOURCES}"
suite.u = { paths = "t", override = [{ paths = "own.py", env.PYTHONPATH = "own" }] }
"""


@pytest.mark.parametrize(("file", "path"), [("own.py", "/step:own"), ("plain.py", "/step:/src")])
def test_the_steps_folder_comes_first(file, path):
    project = parse_project(CONFIG, "")
    target, suite = project.targets["cpu"], project.suites["u"]
    subject = Subject(
        test=file, root=Path(), project=project, target=target, suite=suite, without_gpu=True, timeout=None
    )

    suite = with_import_paths(subject, [Path("/step")]).suite

    variables = JobVariables(SimpleNamespace(image=None, env={"SOURCES": "/src"}), target, suite, {})
    assert (variables.env | variables.of_process(file, {}))["PYTHONPATH"] == path
