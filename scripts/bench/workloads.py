"""Writes the test suites that worker.py times."""

import compileall
import importlib.util
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

INSTALLED = "site-packages"  # a folder of the project, which goes on PYTHONPATH
COMPILE_TEST = """\
import pytest
import torch


@torch.compile(backend={backend!r}, fullgraph=True)
def compiled(x):
    return (x * {number} + 1).relu().sum(-1)


@pytest.mark.parametrize("fill", [-1.0, 0.0, 0.5, 1.0, 2.0])
def test_matches_eager(fill):
    x = torch.full((16, 64), fill, device={device!r})
    torch.testing.assert_close(compiled(x), (x * {number} + 1).relu().sum(-1))
"""
LONG_FILE = """\
import pytest


@pytest.mark.parametrize("n", range({tests}))
def test_computes(n):
    count = 1_000_000 * (1 + n % 5)
    assert sum(i % 2 for i in range(2 * count)) == count
"""
TRIVIAL_TEST = (
    "import pytest\n\n\n@pytest.mark.parametrize('n', range({tests}))\ndef test_n(n):\n    assert n >= 0\n"
)


@dataclass(frozen=True)
class Sizes:
    files: int
    backend: str
    device: str
    networkx: str  # the part of it to run
    long_tests: int
    trivial_tests: int


def write(workload: str, root: Path, sizes: Sizes) -> str:
    """Makes `root` a project, and returns the path of its tests."""
    (root / "pytest.ini").write_text("[pytest]\n")
    if workload == "networkx":
        return str(Path(INSTALLED, _copy_networkx(root / INSTALLED, sizes.networkx)))
    if workload == "checkout":
        return _copy_networkx(root, sizes.networkx)
    if workload == "compile":
        sources = [
            COMPILE_TEST.format(number=number + 2, backend=sizes.backend, device=sizes.device)
            for number in range(sizes.files)
        ]
    elif workload == "trivial":
        sources = [TRIVIAL_TEST.format(tests=sizes.trivial_tests // sizes.files)] * sizes.files
    else:
        sources = [LONG_FILE.format(tests=sizes.long_tests)]
    (root / "tests").mkdir()
    for number, source in enumerate(sources):
        (root / f"tests/test_{number:02}.py").write_text(source)
    return "tests"


def _copy_networkx(root: Path, part: str) -> str:
    """Copies the package, with bytecode for all but its tests, so that no runner writes to the real one."""
    spec = importlib.util.find_spec("networkx")
    if not (spec and spec.origin):
        sys.exit("networkx is not installed")
    shutil.copytree(Path(spec.origin).parent, root / "networkx", ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(root / "networkx", quiet=1, rx=re.compile("/tests/"))
    return str(Path("networkx", part))
