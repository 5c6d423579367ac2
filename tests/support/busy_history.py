"""Made-up history records, written straight to a folder."""

import hashlib
import random

from gpulane.history.store.archive import encode_record
from gpulane.history.store.backends import Folder
from gpulane.history.store.names import name_of
from gpulane.model.history import (
    FindingSummary,
    MachineTime,
    Origin,
    ResultRow,
    RunRecord,
    RunSummary,
    SuiteDetails,
    SuiteSummary,
    TestFailure,
)

START = 1_790_000_000
FLAKY, BROKEN, SLOWING = (
    "test_nccl.py::test_all_reduce",
    "test_ops.py::test_softmax",
    "test_train.py::test_llama",
)
GISTS = {
    "broken": FindingSummary(kind="test/assertion", summary="AssertionError: Tensor-likes are not close!")
}


def commit_of(number):
    return hashlib.sha256(str(number).encode()).hexdigest()[:40]


def sheet(target="gfx942", suite="ops", **fields):
    return SuiteSummary(
        **{"target": target, "suite": suite, "complete": True, "green": True, "tests": 1, **fields}
    )


def trouble(test=BROKEN, fingerprint="broken", kind="test/assertion", **fields):
    return TestFailure(test=test, fingerprint=fingerprint, kind=kind, **fields)


def record(folder, hour, sheets, rows=None, *, commit=None, gists=GISTS, **origin):
    summary = RunSummary(
        id=commit_of((hour, origin))[:16],
        time=START + hour * 3600,
        origin=Origin(commit=commit or commit_of(hour), **(origin or {"branch": "main"})),
        sheets=tuple(sheets),
        gists=gists,
    )
    groups = [one.group for one in sheets]
    rows = {group: (rows or {}).get(group, {}) for group in groups}
    whole = RunRecord(summary=summary, rows=rows, details=dict.fromkeys(groups, SuiteDetails()))
    Folder(folder).put(name_of(summary), encode_record(whole))


def fill(folder, runs, targets=("gfx942", "b200"), suites=("ops", "distributed", "models")):
    """Weeks with a flaky test, a breakage and its fix, a test that slows, and a node that loses its GPU."""
    chance = random.Random(1)
    for number in range(runs):
        groups = [(target, suite) for target in targets for suite in suites]
        made = [
            _job(chance, *group, runs - number, number / runs, group[0] == targets[0]) for group in groups
        ]
        record(folder, number * 2, [one for one, _ in made], {one.group: rows for one, rows in made})


def _job(chance, target, suite, age, progress, first_target):
    node = f"{target}-node{chance.randrange(4)}"
    seconds, gpus = 200.0 * len(suite), ("0", "1")
    booking = {"attempt": "a", "node": node, "gpus": gpus, "seconds": seconds}
    rows, fields = {}, {}
    if first_target and node.endswith("3") and chance.random() < 0.2:
        booking |= {"stopped_by": "infra/gpu-hardware", "lost": {"infra/gpu-hardware": seconds * 2}}
        fields = {"complete": False, "green": False}
    elif suite == "ops" and first_target and 6 <= age <= 10:
        booking["lost"] = {"test/assertion": seconds * 2}
        rows, fields = {BROKEN: ResultRow("failed")}, {"green": False, "troubles": (trouble(node=node),)}
    elif suite == "distributed" and chance.random() < 0.1:
        booking["lost"] = {"flaky": 300.0}
        flake = trouble(FLAKY, "flake", "test/timeout", passed=True, blocking=False, node=node)
        rows, fields = {FLAKY: ResultRow("flaky")}, {"troubles": (flake,)}
    elif suite == "distributed":
        rows = {FLAKY: ResultRow("passed", chance.uniform(38, 42))}
    elif suite == "models":
        slowed = first_target and progress > 0.7
        rows = {SLOWING: ResultRow("passed", chance.uniform(0.95, 1.05) * (210 if slowed else 120))}
    return sheet(target, suite, bookings=(MachineTime(**booking),), **fields), rows
