import pytest

from support.engines.machine import new_repository
from support.github import GitHub

# One lane with a build, whose runner has a label, and one with nothing to prepare.
# MARKS is a folder outside every checkout, where the project leaves traces and finds its orders.
PROJECT = {
    "gpulane.toml": """
        version = 1

        [build.tool]
        run = "sh build.sh"
        artifacts = ["out"]

        [target.built]
        arch = "cpu"
        build = "tool"
        runner = ["big", "linux"]

        [target.cpu]

        [rule.mirror]
        pattern = "Could not resolve host: mirror"
        verdict = "infra"
        cause = "network"

        [suite.unit]
        paths = ["tests"]
        targets = ["built"]
        retries = 0

        [suite.smoke]
        command = "true"
        targets = ["cpu"]
    """,
    "build.sh": """
        echo built >> "$MARKS/builds"
        mkdir out
        printf '#!/bin/sh\\necho 42\\n' > out/.tool
        chmod +x out/.tool
    """,
    "tests/test_a:b.py": """
        import os, pathlib, subprocess

        MARKS = pathlib.Path(os.environ["MARKS"])

        def test_the_build_arrives_whole():
            with (MARKS / "runs").open("a") as runs:
                runs.write("run\\n")
            assert subprocess.check_output(["out/.tool"]) == b"42\\n"

        def test_sees_no_token():
            assert "GITHUB_TOKEN" not in os.environ
    """,
    "tests/test_download.py": """
        import os, pathlib

        MARKS = pathlib.Path(os.environ["MARKS"])

        def test_download():
            if (MARKS / "outage").exists():
                (MARKS / "outage").unlink()
                raise OSError("Could not resolve host: mirror.example.org")
    """,
}


@pytest.fixture
def marks(tmp_path):
    folder = tmp_path / "marks"
    folder.mkdir()
    return folder


@pytest.fixture
def repository(tmp_path):
    return new_repository(tmp_path / "repository", PROJECT)


@pytest.fixture
def hub():
    with GitHub() as started:
        yield started
