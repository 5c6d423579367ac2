"""Times `gpulane run` beside plain pytest and pytest-xdist, and compares each test's outcome with pytest's.

    python scripts/bench/worker.py [WORKLOAD[:ROW,...]]...

The workloads are compile, networkx (as an installed package) and long. Two more run only when named: trivial,
and checkout, which is networkx as the project's own code. Plain pytest always runs.
The rows are xdist, cold (with no local cache), warm, session (`isolation = "none"`, one worker) and
workers (`--workers 2`). No runner writes bytecode, so none gains from the one before it.
The runners take turns, and each figure is the median of --repeats.
"""

import argparse
import compileall
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from parity import outcomes
from workloads import INSTALLED, Sizes, write

import gpulane

ROWS = {
    "compile": ("xdist", "cold", "warm", "session"),
    "networkx": ("xdist", "cold", "warm", "session"),
    "long": ("xdist", "workers"),
    "checkout": ("cold", "warm"),
    "trivial": ("cold",),
}
TITLES = {
    "pytest": "plain pytest",
    "xdist": "pytest-xdist, -n auto",
    "cold": "gpulane, no local cache",
    "warm": "gpulane, second run",
    "session": 'gpulane, isolation = "none", 1 worker',
    "workers": "gpulane, --workers 2",
}
SESSION = 'version = 1\n[target.cpu]\n[suite.all]\npaths = ["{path}"]\nisolation = "none"\nworkers = 1\n'


@dataclass(frozen=True)
class Measured:
    wall: float
    cpu: float
    outcomes: dict[str, str]


def command(row: str, root: Path, path: str) -> list[str]:
    if row in ("pytest", "xdist"):
        spread = ["-n", "auto"] if row == "xdist" else []
        return [sys.executable, "-m", "pytest", "-q", path, "--junitxml=out/junit.xml", *spread]
    run = [sys.executable, "-m", "gpulane", "run", "--out", "out"]
    if row == "session":
        (root / "gpulane.toml").write_text(SESSION.format(path=path))
        return run
    return [*run, path, *(["--workers", "2"] if row == "workers" else [])]


def measure(row: str, root: Path, path: str) -> Measured:
    env = {
        **os.environ,
        "GPULANE_CACHE_DIR": str(root / "cache"),
        "TORCHINDUCTOR_CACHE_DIR": str(root / "inductor"),
        "PYTHONPATH": str(root / INSTALLED),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    for folder in ("out", *(["cache"] if row == "cold" else [])):
        shutil.rmtree(root / folder, ignore_errors=True)
    argv = command(row, root, path)
    began, used = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(argv, cwd=root, env=env, capture_output=True, text=True)
    wall, now = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    (root / "gpulane.toml").unlink(missing_ok=True)
    if done.returncode:
        sys.exit(f"{' '.join(argv)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    cpu = now.ru_utime + now.ru_stime - used.ru_utime - used.ru_stime
    return Measured(wall, cpu, outcomes(root / "out/junit.xml"))


def compare(workload: str, rows: list[str], sizes: Sizes, repeats: int) -> bool:
    """Prints a line for each row, and returns whether all had pytest's outcomes."""
    with tempfile.TemporaryDirectory() as folder:
        root, agree = Path(folder), True
        path = write(workload, root, sizes)
        if workload == "compile":  # fills the disk's cache and Inductor's, which all runners then share
            measure("pytest", root, path if sizes.backend == "inductor" else f"{path}/test_00.py")
        if "warm" in rows and "cold" not in rows:
            measure("cold", root, path)
        turns = [{row: measure(row, root, path) for row in ("pytest", *rows)} for _ in range(repeats)]
    expected, plain = turns[0]["pytest"].outcomes, median(turn["pytest"].wall for turn in turns)
    print(f"{workload}: {len(expected)} tests")
    for row in ("pytest", *rows):
        runs = [turn[row] for turn in turns]
        walls = [run.wall for run in runs]
        differ = {
            name: run.outcomes.get(name)
            for run in runs
            for name in run.outcomes.keys() | expected.keys()
            if run.outcomes.get(name) != expected.get(name)
        }
        print(
            f"  {TITLES[row]:38} {median(walls):6.1f} s ({min(walls):.1f} to {max(walls):.1f})"
            f"  {median(walls) / plain:5.2f} x pytest  {median(run.cpu for run in runs):6.1f} s of CPU"
            f"  {len(differ)} outcomes differ",
            flush=True,
        )
        for name in sorted(differ)[:10]:
            print(f"    {name}: {differ[name]}, and {expected.get(name)} under pytest")
        agree &= not differ
    return agree and bool(expected)


def selection(text: str) -> tuple[str, list[str]]:
    workload, _, listed = text.partition(":")
    rows = listed.split(",") if listed else ROWS.get(workload, ())
    if workload not in ROWS or not set(rows) <= TITLES.keys():
        raise argparse.ArgumentTypeError(f"{text} names no workload and rows")
    return workload, [row for row in TITLES if row in rows and row != "pytest"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", type=selection, metavar="WORKLOAD[:ROW,...]")
    parser.add_argument("--files", type=int, default=20, help="of compile and trivial")
    parser.add_argument("--backend", default="aot_eager")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--networkx", default="", metavar="FOLDER", help="run only this part of it")
    parser.add_argument("--long-tests", type=int, default=60)
    parser.add_argument("--trivial-tests", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    sizes = Sizes(args.files, args.backend, args.device, args.networkx, args.long_tests, args.trivial_tests)
    compileall.compile_dir(Path(gpulane.__file__).parent, quiet=1)  # as pip does, and has done for pytest
    chosen = args.workloads or [selection(name) for name in ("compile", "networkx", "long")]
    agreed = [compare(workload, rows, sizes, args.repeats) for workload, rows in chosen]
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
