"""The configs in examples/configs, planned in made-up checkouts."""

import shutil
from pathlib import Path

import pytest

from gpulane.model.planning import PlanRequest
from gpulane.plan.command import plan_project
from support.engines.machine import new_repository

EXAMPLES = Path(__file__).parents[2] / "examples/configs"
CHECKS = ["checks/test_gemm.py", "checks/test_attention.py", "checks/triton/test_a.py"]
FILES = {
    "training-library": [f"tests/{folder}/test_a.py" for folder in ("unit", "parallel", "parity")],
    "kernel-library": [*CHECKS, "checks/multi_gpu/test_a.py"],
    "cmake-library": ["Dockerfile"],
}


@pytest.mark.parametrize(
    ("name", "event", "gpus"),
    [
        ("training-library", "pull_request", {"unit": [0], "parallel": [1]}),
        ("training-library", "push", {"unit": [0], "parallel": [1], "training": [8]}),
        ("training-library", "schedule:0 */12 * * *", {"parity": [2], "training": [8]}),
        ("kernel-library", "push", {"ops": [1] * 4, "triton": [1]}),
        ("kernel-library", "schedule:0 22 * * *", {"ops": [1] * 4, "collectives": [8]}),
        ("cmake-library", "pull_request", {"check": [1, 1, 0]}),
        ("cmake-library", "schedule:0 2 * * 6", {"exhaustive": [1, 1]}),
    ],
)
def test_each_event_gets_its_jobs(tmp_path, name, event, gpus):
    root = new_repository(tmp_path / name, dict.fromkeys(FILES[name], "def test_a(): pass"))
    config = Path(shutil.copy(EXAMPLES / f"{name}.toml", root / "gpulane.toml"))

    plan, _ = plan_project(
        PlanRequest(config=config, event=event, branch="main" if event == "push" else None)
    )

    assert {suite: [job.gpus for job in plan.jobs if job.suite == suite] for suite in plan.suites} == gpus
    assert not [warning for warning in plan.warnings if "match" in warning]
