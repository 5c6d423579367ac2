#!/usr/bin/env python3
"""Times `plan`, `report` and `history` with 300 runs of 100,000 tests on record, and weighs a record.

Beside each stands the same command without history. The tests are named as PyTorch's are. A few runs are
recorded by `gpulane history add`; the others repeat their results under other commits, times and nodes.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpulane.engines.detect import new_manifest
from gpulane.history.store.archive import StoredRun
from gpulane.history.store.names import name_of
from gpulane.model.attempts import Collection, Environment, Failure, PieceEnd, Result
from gpulane.model.plan import Plan
from gpulane.results.attempts import AttemptWriter
from gpulane.results.plans import read_plan, write_plan

GPULANE = [sys.executable, "-m", "gpulane"]
FILES = 500
DISTINCT_RUNS = 4
FAILURES_OF_EACH_KIND = 20
DTYPES = ("float16", "bfloat16", "float32", "float64", "int8", "int32", "int64", "complex64", "bool")


@dataclass
class Project:
    root: Path
    tests: dict[str, dict[str, float]]  # seconds, by file and node id
    commits: list[str]


def make_project(root: Path, tests: int, runs: int) -> Project:
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlcumfpgvxk", k=chance.randint(3, 9))) for _ in range(2000)]
    files: dict[str, dict[str, float]] = {}
    for number in range(FILES):
        file = f"test/{words[number % 20]}/test_{words[number]}_{number}.py"
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
        own = files[file] = {}
        while len(own) < tests // FILES:
            function = f"Test{words[len(own) // 70].title()}CUDA::test_{'_'.join(chance.sample(words, 3))}"
            for dtype in chance.sample(DTYPES, min(chance.randint(1, 6), tests // FILES - len(own))):
                own[f"{file}::{function}_cuda_{dtype}"] = chance.lognormvariate(-2, 2)
    (root / "gpulane.toml").write_text(
        'version = 1\n[target.gfx942]\n[suite.all]\npaths = ["test"]\nshards = 8\n'
    )
    git = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.org"]
    for arguments in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-q", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=root, check=True)
    commit = "commit refs/heads/main\ncommitter Bench <bench@example.org> {} +0000\ndata 0\n{}\n"
    stream = "".join(
        commit.format(int(time.time()), "" if n else "from refs/heads/main^0\n") for n in range(runs)
    )
    subprocess.run([*git, "fast-import", "--quiet"], cwd=root, input=stream.encode(), check=True)
    listed = subprocess.check_output([*git, "rev-list", f"--max-count={runs}", "main"], cwd=root, text=True)
    for arguments in (["checkout", "-q", "-b", "change"], ["commit", "-q", "--allow-empty", "-m", "Change"]):
        subprocess.run([*git, *arguments], cwd=root, check=True)
    return Project(root, files, listed.split())


def write_results(project: Project, plan: Plan, out: Path, failing: set[str], flaky: set[str]) -> None:
    write_plan(out / "plan.json", plan)
    chance = random.Random(out.name)
    packages = {f"package{number}": f"1.{number}" for number in range(200)}
    for job in plan.jobs:
        writer = AttemptWriter(
            out, replace(new_manifest("run", plan.id, job.id, plan.commit), gpus=("0", "1"))
        )
        writer.append(Environment(python="3.12", packages=packages, driver="6.4"))
        for item in job.items:
            seconds = project.tests[item.file]
            own = tuple(sorted(seconds)[item.piece - 1 :: item.pieces])
            writer.append(
                Collection(
                    file=item.file,
                    piece=item.piece,
                    tests=own,
                    total=len(seconds),
                    digest="",
                    isolation="fork",
                )
            )
            for test in own:
                if test in failing or test in flaky:
                    details = (
                        f">   assert {test.rpartition(':')[2]}()\nE   assert False\n\nx.py:2: AssertionError"
                    )
                    failure = Failure(type="AssertionError", message="assert False", details=details)
                    writer.append(
                        Result(test=test, outcome="failed", failure=failure, gpus=(chance.choice("01"),))
                    )
                if test not in failing:
                    writer.append(
                        Result(test=test, outcome="passed", seconds=seconds[test] * chance.uniform(0.8, 1.2))
                    )
            writer.append(PieceEnd(file=item.file, piece=item.piece, seconds=1.0))
        writer.end()


def repeat_records(originals: list[Path], commits: list[str], history: Path) -> None:
    history.mkdir()
    chance = random.Random(0)
    for number, original in enumerate(originals):
        summary, results = StoredRun(original).summary, history.with_name("results.zip")
        with zipfile.ZipFile(original) as source, zipfile.ZipFile(results, "w", zipfile.ZIP_DEFLATED) as copy:
            for name in set(source.namelist()) - {"run.json"}:
                copy.writestr(name, source.read(name))
        for age in range(number, len(commits), len(originals)):
            node, sheet = f"node{chance.randrange(8)}", summary.sheets[0]
            troubles = tuple(
                replace(trouble, node=node, gpus=(chance.choice("01"),)) for trouble in sheet.troubles
            )
            bookings = tuple(replace(booking, node=node) for booking in sheet.bookings)
            own = replace(
                summary,
                id=f"{age:016x}",
                time=time.time() - 3600 * age,
                origin=replace(summary.origin, commit=commits[age]),
                attempts=(str(age),),
                sheets=(replace(sheet, troubles=troubles, bookings=bookings),),
            )
            (history / name_of(own)).write_bytes(results.read_bytes())
            with zipfile.ZipFile(history / name_of(own), "a", zipfile.ZIP_DEFLATED) as record:
                record.writestr("run.json", msgspec.json.encode(own))


def measure(label: str, arguments: list[str], root: Path, repeats: int) -> None:
    """Medians of whole processes, after one run to warm the caches."""
    env = {
        **os.environ,
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(root.with_name("bytecode")),
    }
    walls, cpus = [], []
    for _ in range(repeats + 1):
        wall, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run(
            [*GPULANE, *arguments], cwd=root, env=env, capture_output=True, text=True, check=False
        )
        if done.returncode not in (0, 1) or done.stderr:
            sys.exit(f"{label} failed: {done.stderr}")
        walls.append(time.perf_counter() - wall)
        cpus.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu)
    print(
        f"{label:28}{statistics.median(walls[1:]):6.2f} s{statistics.median(cpus[1:]):7.2f} s CPU", flush=True
    )


def bench(folder: Path, tests: int, runs: int, repeats: int) -> None:
    project = make_project(folder / "project", tests, runs)
    subprocess.run([*GPULANE, "plan", "--out", ".."], cwd=project.root, check=True, capture_output=True)
    plan, chance = read_plan(folder / "plan.json"), random.Random(1)
    picked = chance.sample(
        [test for own in project.tests.values() for test in own], 3 * FAILURES_OF_EACH_KIND
    )
    on_base, flaky = set(picked[0::3]), picked[1::3]
    for number in range(DISTINCT_RUNS):
        out = folder / f"run{number}"
        write_results(project, plan, out, on_base, set(flaky[number::DISTINCT_RUNS]))
        add = ["history", "add", str(out), "--history", "../originals", "--branch", "main"]
        subprocess.run([*GPULANE, *add], cwd=project.root, check=True, capture_output=True)
    originals = sorted((folder / "originals").iterdir())
    repeat_records(originals, project.commits, folder / "history")
    write_results(project, plan, folder / "change", set(picked), set())

    largest = max(record.stat().st_size for record in originals)
    print(f"{runs} runs of {tests:,} tests; a record takes {largest / 1e6:.2f} MB")
    history, report = ["--history", "../history"], ["report", "../change", "--out", "../report"]
    for label, arguments in {
        "plan": ["plan"],
        "plan --history": ["plan", *history],
        "report": report,
        "report --history": [*report, *history, "--base", "main"],
        "history add": ["history", "add", "../change", "--history", "../added"],
        "history": ["history", *history],
    }.items():
        measure(label, arguments, project.root, repeats)
    findings = json.loads((folder / "report" / "report.json").read_text())["findings"]
    labels = Counter(label for finding in findings for label in finding["labels"] for _ in finding["tests"])
    # A test that was flaky before, and now fails every try, is new too.
    expected = {"new": 2 * FAILURES_OF_EACH_KIND, "on-base": FAILURES_OF_EACH_KIND}
    if labels != expected:
        sys.exit(f"The labels are {dict(labels)}, and should be {expected}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench((options.keep or Path(folder)).absolute(), options.tests, options.runs, options.repeats)


if __name__ == "__main__":
    main()
