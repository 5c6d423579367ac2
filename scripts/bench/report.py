#!/usr/bin/env python3
"""Times `gpulane report` on made-up results, beside junitparser merging the same JUnit file.

One test in 1,000 fails, each with a message of its own, and one in 10 is skipped.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpulane.engines.detect import new_manifest
from gpulane.model.attempts import Collection, Failure, PieceEnd, Result
from gpulane.model.plan import Item, Job, Plan
from gpulane.model.project import Suite, Target
from gpulane.results.attempts import AttemptWriter
from gpulane.results.plans import write_plan

TESTS_PER_FILE = 1000


def result(test: str, number: int, fail_every: int) -> Result:
    if number % fail_every == 0:
        message = f"Tensor-likes are not close! Greatest absolute difference: 0.{number}"
        frames = '  File "test/common.py", line 12, in check\n    self.assertEqual(a, b)\n' * 10
        details = f"Traceback (most recent call last):\n{frames}AssertionError: {message}"
        failure = Failure(type="AssertionError", message=message, details=details)
        return Result(test=test, outcome="failed", seconds=0.5, failure=failure, repro=f"pytest {test}")
    if number % 10 == 1:
        return Result(test=test, outcome="skipped", reason="Only runs on cuda")
    return Result(test=test, outcome="passed", seconds=number % 977 / 1000)


def write_results(out: Path, tests: int, shards: int, fail_every: int) -> None:
    files = [f"test/inductor/test_ops_{number}.py" for number in range(tests // TESTS_PER_FILE)]
    jobs = []
    for shard in range(shards):
        items = tuple(Item(file=file) for file in files[shard::shards])
        jobs.append(
            Job(id=f"ops-{shard}", target="cpu", suite="ops", shard=shard + 1, shards=shards, items=items)
        )
    plan = Plan(
        id="bench", targets={"cpu": Target(name="cpu")}, suites={"ops": Suite(name="ops")}, jobs=tuple(jobs)
    )
    write_plan(out / "plan.json", plan)
    count = 0
    for job in jobs:
        writer = AttemptWriter(out, new_manifest("run", plan.id, job.id, None))
        for item in job.items:
            name = f"{item.file}::TestInductorOpInfoCUDA::test_comprehensive_op"
            ids = tuple(f"{name}_{number}_cuda_float32" for number in range(TESTS_PER_FILE))
            writer.append(
                Collection(file=item.file, piece=1, tests=ids, total=len(ids), digest="d", isolation="fork")
            )
            for test in ids:
                count += 1
                writer.append(result(test, count, fail_every))
            writer.append(PieceEnd(file=item.file, piece=1, seconds=1.0))
        writer.end()


def measure(label: str, tests: int, folder: Path, *arguments: str) -> None:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - started
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"{label} failed")
    cpu = usage.ru_utime + usage.ru_stime
    print(f"| {tests:,} | {label} | {wall:.1f} | {cpu:.1f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100_000, 1_000_000], help="multiples of 1,000")
    parser.add_argument("--shards", type=int, default=24)
    parser.add_argument("--fail-every", type=int, default=1000, metavar="N")
    options = parser.parse_args()
    print("| Results | What | Wall s | CPU s | Peak MiB |\n|--:|---|--:|--:|--:|")
    for tests in options.sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_results(folder / "run", tests, options.shards, options.fail_every)
            measure("gpulane report, attempts", tests, folder, "gpulane", "report", "run", "--out", "a")
            measure("gpulane report, JUnit", tests, folder, "gpulane", "report", "a/junit.xml", "--out", "b")
            measure("junitparser merge", tests, folder, "junitparser", "merge", "a/junit.xml", "peer.xml")
            for out in ("a", "b"):
                counts = json.loads((folder / out / "report.json").read_text())["counts"]
                if sum(counts.values()) != tests:
                    sys.exit(f"{tests} results were counted as {counts}")


if __name__ == "__main__":
    main()
