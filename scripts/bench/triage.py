#!/usr/bin/env python3
"""Times `gpulane triage` on real logs beside `rg -c -F`, and on logs that are made to be hard.

usage: triage.py LOGS KEYS [--megabytes 100 1000]

LOGS is a folder of real *.log files, which are repeated up to each size. KEYS holds the strings that
ripgrep looks for: one a line, or JSON lines with a "key".

The two programs take turns, and each figure is the best of its runs. CPU time includes gpulane's second
process. Memory is that of the larger of the two.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

MEGABYTE = 1_000_000
RUNS = 5


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def measure(command: list[str], folder: Path) -> Cost:
    # An installed gpulane has its bytecode, so the first run may write it.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1) or (process.returncode and "rg" not in command):
        sys.exit(f"{command} exited with {process.returncode}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)


def compare(title: str, log: Path, folder: Path, *, runs: int = RUNS) -> None:
    our_runs, peer_runs = [], []
    for _ in range(runs):
        our_runs.append(measure([sys.executable, "-m", "gpulane", "triage", str(log), "--json"], folder))
        peer_runs.append(measure(["rg", "-c", "-a", "-F", "-f", "keys", str(log)], folder))
    ours, peer = (Cost(*map(min, zip(*costs, strict=True))) for costs in (our_runs, peer_runs))
    print(
        f"| {title} | {ours.wall:.2f} | {ours.cpu:.2f} | {ours.megabytes:.0f} | {peer.wall:.2f} "
        f"| {peer.cpu:.2f} | {ours.wall / peer.wall:.1f} | {ours.cpu / peer.cpu:.1f} |",
        flush=True,
    )


def write(path: Path, pieces: Iterable[bytes], size: int | None = None) -> Path:
    with path.open("wb") as file:
        for piece in pieces:
            file.write(piece)
            if size and file.tell() >= size:
                file.truncate(size)
                break
    return path


def read_keys(path: Path) -> list[str]:
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    return [json.loads(line)["key"] if line.startswith("{") else line for line in lines]


def hard_logs(folder: Path) -> Iterator[tuple[str, Path]]:
    path = folder / "hard.log"
    yield "one line of 100 MB", write(path, itertools.repeat(b"loss 0.25 step 7 " * 1000), 100 * MEGABYTE)
    for title, count in ("100,000 errors", 100_000), ("a million errors", 1_000_000):
        errors = (f"src/k{n % 977}.cu:{n}:5: error: no member named 'm{n}'\n".encode() for n in range(count))
        yield title, write(path, errors)
    failures = (f"FAILED test_a.py::test_b[{n}] - ValueError: bad {n}\n".encode() for n in range(1_000_000))
    yield "a million failed tests", write(path, failures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", type=Path)
    parser.add_argument("keys", type=Path)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    args = parser.parse_args()
    logs = sorted(args.logs.glob("*.log"))
    if not logs or not shutil.which("rg"):
        sys.exit("this needs *.log files in LOGS, and ripgrep (rg) on PATH")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "keys").write_text("\n".join(read_keys(args.keys)) + "\n", encoding="utf-8")
        print("| log | wall s | CPU s | peak MB | rg wall s | rg CPU s | wall ratio | CPU ratio |")
        print("|---" * 8 + "|")
        compare("the smallest log", min(logs, key=lambda log: log.stat().st_size).resolve(), folder)
        for size in args.megabytes:
            pieces = (log.read_bytes() for log in itertools.cycle(logs))
            log = write(folder / "real.log", pieces, size * MEGABYTE)
            compare(f"{size} MB of real logs", log, folder, runs=RUNS if size <= 100 else 1)
        for title, log in hard_logs(folder):
            compare(title, log, folder, runs=1)


if __name__ == "__main__":
    main()
