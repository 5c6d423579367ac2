#!/usr/bin/env python3
"""Counts false alarms over real runs of an unchanged benchmark, then makes it slower.

Each run goes through `gpulane run --history` and `gpulane history add`. The peer is a bare threshold
against the previous run, as in pytest-benchmark's --benchmark-compare-fail. Needs pytest-benchmark.
"""

import argparse
import importlib.util
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from gpulane.measures.slowdowns import FEWEST_RUNS

PERCENT = 5
CONFIG = f"""version = 1
[target.cpu]
[suite.bench]
command = "python -m pytest -q bench.py --benchmark-json=bench.json"
metrics = "bench.json"
regression_percent = {PERCENT}
"""
BENCHMARK = "def test_sum(benchmark):\n    benchmark(sum, range({size}))\n"
SIZE = 20_000


def commit_and_run(root: Path, size: int) -> tuple[list[str], float]:
    """The findings, and the benchmark's time."""
    (root / "bench.py").write_text(BENCHMARK.format(size=size))
    git = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.org"]
    subprocess.run([*git, "add", "-A"], cwd=root, check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Change"], cwd=root, check=True)
    gpulane, history = [sys.executable, "-m", "gpulane"], ["--history", str(root.with_name("history"))]
    done = subprocess.run([*gpulane, "run", "--json", *history], cwd=root, capture_output=True, check=False)
    add = [*gpulane, "history", "add", "gpulane-results", *history]
    subprocess.run(add, cwd=root, capture_output=True, check=True)
    seconds = json.loads((root / "bench.json").read_text())["benchmarks"][0]["stats"]["median"]
    return [finding["summary"] for finding in json.loads(done.stdout)["findings"]], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--slowdown", type=float, default=3.0, help="times as much work")
    arguments = parser.parse_args()
    if not importlib.util.find_spec("pytest_benchmark"):
        parser.error("pytest-benchmark is not installed; run pip install pytest-benchmark")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "project")
        subprocess.run(["git", "init", "-q", "-b", "main", str(root)], check=True)
        (root / "gpulane.toml").write_text(CONFIG)
        (root / ".gitignore").write_text("bench.json\ngpulane-results\n__pycache__\n.benchmarks\n")
        runs = [commit_and_run(root, SIZE) for _ in range(FEWEST_RUNS + arguments.runs)]
        slower, slow_seconds = commit_and_run(root, round(SIZE * arguments.slowdown))
    times = [seconds for _, seconds in runs[FEWEST_RUNS - 1 :]]
    alarms = [f"run {number}: {found}" for number, (findings, _) in enumerate(runs, 1) for found in findings]
    bare = sum(new > old * (1 + PERCENT / 100) for old, new in itertools.pairwise(times))
    print(f"{arguments.runs} unchanged runs took {min(times) * 1e6:.0f} to {max(times) * 1e6:.0f} us")
    print(f"false alarms: gpulane {len(alarms)}, a bare {PERCENT}% threshold {bare}", *alarms, sep="\n  ")
    print(
        f"{arguments.slowdown:g} times the work took {slow_seconds * 1e6:.0f} us:", *slower or ["no finding"]
    )


if __name__ == "__main__":
    main()
