"""Times a suite of real GPU tests under gpulane, plain pytest and pytest-xdist, cold and then warm.

    python scripts/bench/gpu.py [--runners pytest,xdist,gpulane] [--limit 270] FOLDER -- PYTEST_ARGS...

Each runner starts with an empty home, temporary folder and cache of its own, and keeps them for its warm run.
gpulane gets no option but the place for its results. Each run is kept as a file in --results, and the table
covers all the files there, so runners can be run one at a time. Outcomes are compared test by test with plain
pytest's cold run. It exits with 1 if any differ.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

import psutil

RUNNERS, STATES = ("pytest", "xdist", "gpulane"), ("cold", "warm")
CACHE_VARIABLES = ("TRITON_CACHE_DIR", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
CACHE_VARIABLES += ("GPULANE_CACHE_DIR", "GPULANE_COMPILE_CACHE", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")
GRACE_SECONDS = 8
OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped", "flakyFailure": "flaky"}
MACHINE = """
import importlib.metadata, os, platform, torch
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
found = {d.name: d.version for d in importlib.metadata.distributions() if d.name in ("triton", "pytest")}
print(gpu, f"{len(os.sched_getaffinity(0))} cores", f"Python {platform.python_version()}",
      f"torch {torch.__version__}", *(f"{name} {found[name]}" for name in sorted(found)), sep=", ")
"""


def command_of(runner: str, args: argparse.Namespace, out: Path) -> list[str]:
    if runner == "gpulane":
        return [sys.executable, "-m", "gpulane", "run", "--out", str(out), *args.pytest_args]
    workers = ["-n", args.xdist_workers] if runner == "xdist" else []
    return [sys.executable, "-m", "pytest", "-q", f"--junitxml={out}/junit.xml", *workers, *args.pytest_args]


def private_environment(home: Path, cold: bool) -> dict[str, str]:
    """Leaves every cache at its default place, which is then under this runner's own folders."""
    if cold:
        shutil.rmtree(home, ignore_errors=True)
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    env = {name: value for name, value in os.environ.items() if name not in CACHE_VARIABLES}
    env.setdefault("PYTHONUSERBASE", os.path.expanduser("~/.local"))
    return env | {"HOME": str(home), "TMPDIR": str(home / "tmp"), "PYTHONUNBUFFERED": "1"}


def run_limited(command: list[str], folder: Path, env: dict[str, str], log: Path, limit: float) -> int | None:
    """Returns the exit status, or None if the command passed the limit. Nothing of it is left running."""
    with log.open("ab") as output:
        process = psutil.Popen(command, cwd=folder, env=env, stdout=output, stderr=subprocess.STDOUT)
    with contextlib.suppress(psutil.TimeoutExpired):
        return int(process.wait(limit))
    family = [process, *process.children(recursive=True)]
    process.send_signal(signal.SIGINT)  # on which each runner writes its report
    for straggler in psutil.wait_procs(family, GRACE_SECONDS)[1]:
        with contextlib.suppress(psutil.Error):
            straggler.kill()
    return None


def outcomes_in(junit: Path) -> dict[str, str]:
    outcomes = {}
    with contextlib.suppress(OSError, ElementTree.ParseError):
        for case in ElementTree.parse(junit).iter("testcase"):
            test = f"{case.get('classname')}::{case.get('name')}"
            if case.get("name") and outcomes.get(test) != "failed":  # pytest lists a failed tear-down apart
                outcomes[test] = next((OUTCOMES[c.tag] for c in case if c.tag in OUTCOMES), "passed")
    return outcomes


def measure(runner: str, state: str, args: argparse.Namespace) -> dict:
    home, log = args.work / runner, args.results / f"{runner}.log"
    if state == "warm" and not (home / "cold").exists():
        sys.exit(f"{runner} has had no cold run in {args.work}")
    env = private_environment(home, state == "cold")
    out = home / state
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    began = time.monotonic()
    status = run_limited(command_of(runner, args, out), args.folder, env, log, args.limit)
    seconds = time.monotonic() - began
    if state == "cold" and status is None:
        (home / "cut-short").touch()
    return {
        "runner": runner,
        "state": state,
        "label": f"pytest-xdist, -n {args.xdist_workers}" if runner == "xdist" else runner,
        "partly_warm": state == "warm" and (home / "cut-short").exists(),
        "arguments": args.pytest_args,
        "status": status,
        "seconds": args.limit if status is None else seconds,
        "outcomes": outcomes_in(out / "junit.xml"),
    }


def prepare(args: argparse.Namespace) -> str:
    """Collects the suite, untimed, so that no runner pays for bytecode or a cold disk. Names the machine."""
    env, log = private_environment(args.work / "collecting", True), args.results / "collecting.log"
    collect = [sys.executable, "-m", "pytest", "-q", "--collect-only", *args.pytest_args]
    if run_limited(collect, args.folder, env, log, args.limit) != 0:
        sys.exit(f"pytest cannot collect the suite:\n{log.read_text(errors='replace')[-3000:]}")
    done = subprocess.run([sys.executable, "-c", MACHINE], capture_output=True, text=True)
    return done.stdout.strip() or "no torch"


def is_whole(run: dict) -> bool:
    return run["status"] is not None and bool(run["outcomes"])


def differences(run: dict, reference: dict) -> list[str]:
    ours, theirs = run["outcomes"], reference["outcomes"]
    return [
        f"{test}: {ours.get(test, 'absent')}, against {theirs.get(test, 'absent')}"
        for test in sorted({*ours, *theirs})
        if ours.get(test) != theirs.get(test)
    ]


def row(run: dict, plain: dict | None, differing: list[str] | None) -> str:
    if run["status"] is None:
        timing = f"stopped at the limit of {run['seconds']:.0f} s | "
    elif not run["outcomes"]:
        timing = f"no results, exit status {run['status']} | "
    else:
        ratio = f"{run['seconds'] / plain['seconds']:.2f}" if plain and plain["outcomes"] else ""
        bound = "under " if plain and ratio and plain["status"] is None else ""
        timing = f"{run['seconds']:.1f} s | {bound}{ratio}"
    counts = Counter(run["outcomes"].values())
    tests = " | ".join(str(counts[outcome]) for outcome in ("passed", "failed", "flaky", "skipped"))
    state = "partly warm" if run["partly_warm"] else run["state"]
    return (
        f"| {run['label']} | {state} | {timing} | {tests} | {'' if differing is None else len(differing)} |"
    )


def report(results: Path) -> bool:
    """Prints the table, and says whether every run that ended had the same outcomes."""
    paths = [results / f"{runner}-{state}.json" for state in STATES for runner in RUNNERS]
    runs = [json.loads(path.read_text()) for path in paths if path.exists()]
    if len({tuple(run["arguments"]) for run in runs}) != 1:
        sys.exit(f"{results} must hold runs of one suite, with the same arguments")
    reference, details = next(filter(is_whole, runs), None), []
    print(*sorted({run["machine"] for run in runs}), sep="\n")
    print("\n| Runner | Caches | Time | Against pytest | Passed | Failed | Flaky | Skipped | Differ |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for run in runs:
        plain = next((r for r in runs if (r["runner"], r["state"]) == ("pytest", run["state"])), None)
        compared = reference and run is not reference and run["status"] is not None
        differing = differences(run, reference) if compared else None
        details += [f"{run['label']}, {run['state']}: {line}" for line in (differing or [])[:10]]
        print(row(run, plain, differing))
    if reference:
        print(f"\nOutcomes are compared with {reference['label']}, {reference['state']}.", *details, sep="\n")
    return bool(reference) and not details


def some_of(choices: tuple[str, ...]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if not set(text.split(",")) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {','.join(choices)}")
        return text.split(",")

    return parse


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "folder", type=Path, nargs="?", help="where the suite runs; omit it to print the table"
    )
    parser.add_argument("pytest_args", nargs="*")
    parser.add_argument("--runners", type=some_of(RUNNERS), default=RUNNERS, help=",".join(RUNNERS))
    parser.add_argument("--caches", type=some_of(STATES), default=STATES, help=",".join(STATES))
    parser.add_argument("--limit", type=float, default=3600, help="seconds for each run")
    parser.add_argument("--xdist-workers", default="auto")
    parser.add_argument("--results", type=Path, default=Path("gpu-benchmark"))
    parser.add_argument("--work", type=Path, help="keeps the caches, for a warm run by a later call")
    args = parser.parse_args()
    if args.folder:
        args.results.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as temporary:
            args.work = (args.work or Path(temporary)).absolute()
            machine = prepare(args)
            for runner in args.runners:
                for state in args.caches:
                    run = measure(runner, state, args) | {"machine": machine}
                    (args.results / f"{runner}-{state}.json").write_text(json.dumps(run))
                    print(row(run, None, None), file=sys.stderr, flush=True)
    sys.exit(not report(args.results))


if __name__ == "__main__":
    main()
