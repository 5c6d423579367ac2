"""Bisection in containers."""

import io
import os

from support.cli import gpulane, write_files
from support.containers import CPU_TARGET, EXISTING_IMAGE, SUITE
from support.repos import Repo
from support.services import BASE_IMAGE

FILES = {
    "gpulane.toml": "\n".join(["version = 1", EXISTING_IMAGE, CPU_TARGET, SUITE]),
    "tests/test_it.py": """
        import os
        def test_it():
            assert os.environ.get("FACTOR", "2") == "2"
    """,
}


def test_images_are_bisected(engine, tmp_path):
    images = [f"localhost/gpulane-bisect-{os.urandom(4).hex()}:{day}" for day in (1, 2, 3)]
    for image, factor in zip(images, "233", strict=True):
        dockerfile = io.BytesIO(f"FROM {BASE_IMAGE}\nENV FACTOR={factor}".encode())
        list(engine.api.build(fileobj=dockerfile, tag=image, rm=True))
    write_files(tmp_path, FILES)
    done = gpulane(
        "bisect", "tests/test_it.py", "--images", ",".join(images), "--repeat=1", "--json", cwd=tmp_path
    )
    assert done.json["first_bad"] == images[1]


def test_an_overlay_goes_over_the_package_in_the_image(engine, tmp_path):
    repo = Repo(tmp_path / "dependency")
    good = repo.commit("Start", {"junitparser/__init__.py": "from .junitparser import TestCase\nFACTOR = 2"})
    bad = repo.commit("Tune", {"junitparser/__init__.py": "from .junitparser import TestCase\nFACTOR = 3"})
    test = "import junitparser\ndef test_it(): assert junitparser.FACTOR == 2"
    project = write_files(tmp_path / "project", {**FILES, "tests/test_it.py": test})
    options = ("--checkout", repo.root, "--overlay", "junitparser", "--good", good, "--repeat=1", "--json")
    assert gpulane("bisect", "tests/test_it.py", *options, cwd=project).json["first_bad"] == bad
