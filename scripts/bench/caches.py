"""Times real Inductor tests in a new container for each run, under gpulane and plain pytest.

    python scripts/bench/caches.py [--files 2]

Needs root on Debian 12, for a private Docker engine (see scripts/services). The containers borrow this
host's g++, Python and torch, read-only.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))
import gpulane
from support.cli import GPULANE, write_files
from support.services import BASE_IMAGE, HOST_PYTHON_MOUNTS, PrivateEngine, why_no_engine

COMPILER_MOUNTS = ["/usr/bin:ro", "/usr/lib:ro", "/usr/include:ro", "/etc/alternatives:ro"]
CONFIG = f"""
version = 1
[image.ci]
ref = "{BASE_IMAGE}"
container.mounts = {json.dumps([*COMPILER_MOUNTS, *HOST_PYTHON_MOUNTS])}
[target.cpu]
image = "ci"
python = {json.dumps(sys.executable)}
[suite.inductor]
paths = ["tests"]
"""
TESTS = """
import pytest
import torch
import torch.nn.functional as F


def rms_norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


@pytest.mark.parametrize("op", [rms_norm, swiglu])
def test_forward_and_backward(op):
    x = torch.randn(16, {width}, requires_grad=True)
    results = [f(x) for f in (op, torch.compile(op, fullgraph=True, dynamic=False))]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results), atol=1e-4, rtol=1e-4)
"""


def timed(arguments: list[str], root: Path, env: dict[str, str]) -> float:
    began = time.monotonic()
    done = subprocess.run([*GPULANE, *arguments], cwd=root, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--files", type=int, default=2)
    files = {f"tests/test_{n}.py": TESTS.format(width=64 * (n + 1)) for n in range(parser.parse_args().files)}
    if reason := why_no_engine():
        sys.exit(reason)
    compileall.compile_dir(Path(gpulane.__file__).parent, quiet=1)  # as pip does
    engine = PrivateEngine()
    try:
        engine.start()
        with tempfile.TemporaryDirectory() as folder:
            root = write_files(Path(folder, "project"), {"gpulane.toml": CONFIG, **files})
            env = {name: value for name, value in os.environ.items() if not name.startswith("GPULANE_")}
            env |= {**engine.env, "GPULANE_CACHE_DIR": f"{folder}/cache"}
            runs = {
                "gpulane, the first time": ["run"],
                "gpulane, the second time": ["run"],
                "gpulane, after a change to a Python file": ["run"],
                "plain pytest, any time": ["shell", "--command", "python -m pytest -q tests"],
            }
            first = None
            for name, arguments in runs.items():
                if "change" in name:
                    write_files(root, {"library.py": "VERSION = 2\n"})
                seconds = timed(arguments, root, env)
                first = first or seconds
                print(f"{name:42} {seconds:6.1f} s  {seconds / first:4.2f} x the first", flush=True)
            size = sum(pack.stat().st_size for pack in Path(folder).glob("cache/compiled/packs/*"))
            print(f"The packed cache holds {size / 1e6:.0f} MB.")
    finally:
        engine.stop()


if __name__ == "__main__":
    main()
