#!/usr/bin/env python
"""Runs many small jobs on a real two-node Slurm, and counts the requests that its controller gets."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.cli import gpulane, write_files
from support.slurm import NODES, Cluster

CORES = 2
# What clients ask. The nodes' own messages are the same whoever submits.
SUBMISSIONS, QUESTIONS = r"REQUEST_SUBMIT_BATCH_JOB", r"REQUEST_(?:JOB|NODE|PARTITION|FED)_\w*INFO\w*"


def requests(cluster):
    """Returns the controller's own counts since the last call."""
    text = cluster.command("sdiag")
    cluster.command("sdiag", "--reset")
    return [
        sum(map(int, re.findall(rf"^\s*{kind}\s.*?count:(\d+)", text, re.MULTILINE)))
        for kind in (SUBMISSIONS, QUESTIONS)
    ]


def with_gpulane(cluster, jobs):
    suite = f'[suite.many]\ncommand = "echo $SLURM_JOB_ID >>ran"\nshards = {jobs}\n'
    with tempfile.TemporaryDirectory() as folder:
        root = write_files(
            Path(folder), {"gpulane.toml": f'version = 1\n[target.cpu.slurm]\npartition = "gpu"\n{suite}'}
        )
        report = gpulane("run", "--json", cwd=root, env=cluster.env, timeout=3600).json
        ran = (root / "ran").read_text().split()
    passed = sum(job["verdict"] == "passed" and job["attempts"] == 1 for job in report["jobs"])
    print(f"{report['verdict']}: {passed} of {jobs} passed at once, {len(ran)} ran; {dict(cluster.calls)}")
    return passed == len(ran) == len(set(ran)) == jobs


def with_sbatch_wait(cluster, jobs, seconds):
    """Follows each job by itself, as a shell script would. The jobs take about as long in all."""
    sleep = f"--wrap=sleep {seconds * CORES * len(NODES) / jobs:.1f}"
    command = ["sbatch", "--wait", "--quiet", "--output=/dev/null", sleep]
    for process in [subprocess.Popen(command, env=os.environ | cluster.env) for _ in range(jobs)]:
        process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    jobs, cluster = parser.parse_args().jobs, Cluster(CORES).start()
    row = "{}: {:.0f} s, {} submissions, {} questions"
    try:
        requests(cluster)
        started = time.monotonic()
        is_right = with_gpulane(cluster, jobs)
        seconds = time.monotonic() - started
        print(row.format("gpulane", seconds, *requests(cluster)), flush=True)
        cluster.wait_until_empty()
        requests(cluster)
        started = time.monotonic()
        with_sbatch_wait(cluster, jobs, seconds)
        print(row.format("sbatch --wait", time.monotonic() - started, *requests(cluster)))
    finally:
        cluster.stop()
    sys.exit(0 if is_right else 1)


if __name__ == "__main__":
    main()
