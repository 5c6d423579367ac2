"""examples/pytorch-rocm, in a checkout where stand-ins play PyTorch's scripts."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from gpulane.model.planning import PlanRequest
from gpulane.plan.command import plan_project
from gpulane.plan.matrix import make_matrix
from gpulane.plan.tables import plan_table
from support.cli import gpulane, write_files
from support.gpus import AmdHost

CONFIG = Path(__file__).parents[2] / "examples/pytorch-rocm/gpulane.toml"
ARCHS = ["gfx908", "gfx90a", "gfx942"]
SHARDS = {"default": 8, "distributed": 3, "inductor": 3}
SCRIPTS = {
    ".ci/pytorch/build.sh": """
        #!/bin/bash -e
        for folder in dist build/{bin,lib,custom_test_artifacts} .additional_ci_files; do
            mkdir -p $folder && echo "$PYTORCH_ROCM_ARCH" > $folder/made.whl
        done
    """,
    ".ci/pytorch/test.sh": """
        #!/bin/bash -eu
        echo "$TEST_CONFIG $SHARD_NUMBER/$NUM_TEST_SHARDS $ROCR_VISIBLE_DEVICES" >> seen
        [ "$CI $CONTINUE_THROUGH_ERROR $(cat installed)" = "1 1 gfx908;gfx90a;gfx942" ]
        [[ $TEST_CONFIG != *benchmark ]] || exit 0
        folder=test/test-reports/python-pytest/$TEST_CONFIG
        mkdir -p $folder
        echo '<testsuite><testcase classname="T" name="a"/></testsuite>' > $folder/$SHARD_NUMBER.xml
    """,
}


@pytest.fixture
def checkout(tmp_path):
    root = write_files(tmp_path / "pytorch", SCRIPTS)
    for name in SCRIPTS:
        (root / name).chmod(0o755)
    shutil.copy(CONFIG, root)
    return root


@pytest.mark.parametrize(
    ("branch", "more"), [("topic", []), ("release/2.9", ["slow-1of2", "slow-2of2", "microbenchmark"])]
)
def test_all_jobs_wait_for_one_image_and_one_build(checkout, branch, more):
    plan, _ = plan_project(PlanRequest(config=checkout / "gpulane.toml", branch=branch))

    (image,), (build,), (lane,) = plan.images.values(), plan.builds.values(), make_matrix(plan).lanes
    assert image.spec.args["PYTORCH_ROCM_ARCH"] == build.spec.env["PYTORCH_ROCM_ARCH"] == ";".join(ARCHS)
    assert "rocm" in image.spec.args["BUILD_ENVIRONMENT"]
    assert (build.image, list(image.targets), list(build.targets)) == (image.name, ARCHS, ARCHS)
    always = [f"{suite}-{shard + 1}of{count}" for suite, count in SHARDS.items() for shard in range(count)]
    assert {job.name for job in lane.jobs} == {f"{arch}-{job}" for arch in ARCHS for job in always + more}


def test_the_plan_shows_that_each_job_fits_its_limit(checkout):
    hours = {
        "linux-rocm-mi300": {"default": 30, "distributed": 12, "inductor": 9},
        "linux-rocm-mi350": {"default": 999, "operator_microbenchmark": 999},
        "default": {"default": 32, "distributed": 8, "inductor": 10, "slow": 6},
    }
    times = {
        machine: {config: {"a": 1800 * total, "b": 1800 * total} for config, total in configs.items()}
        for machine, configs in hours.items()
    }
    (checkout / "times.json").write_text(json.dumps(times))
    request = PlanRequest(config=checkout / "gpulane.toml", branch="main", timings=[checkout / "times.json"])

    plan, _ = plan_project(request)

    expected = {job.suite: job.seconds / 3600 for job in plan.jobs if job.target == "gfx942" and job.timed}
    assert (plan.warnings, expected) == ((), {"default": 3.75, "distributed": 4, "inductor": 3, "slow": 3})
    assert "test.sh (limit 6" in plan_table(plan)
    (checkout / "gpulane.toml").write_text(CONFIG.read_text().replace("shards = 8", "shards = 2"))
    assert sum("overruns its job_timeout" in warning for warning in plan_project(request)[0].warnings) == 3


def test_the_scripts_get_their_variables_and_the_build(checkout, tmp_path):
    # No container can be given a stand-in GPU, so the jobs run on the host.
    (checkout / "gpulane.toml").write_text(re.sub(r'(?m)^image = "rocm"$', "", CONFIG.read_text()))
    host = AmdHost(tmp_path / "host", 4)
    host.tool("pip", 'cp "$2" installed')
    host.tool("python", f'exec {shlex.quote(sys.executable)} "$@"')

    done = gpulane(
        *("run", "--target", "gfx942", "--branch", "main", "--python", host.root / "bin/python", "--json"),
        cwd=checkout,
        env=host.env,
    )

    assert (done.json["verdict"], done.json["counts"]["passed"]) == ("passed", 17), done.stderr
    seen = (line.rsplit(" ", 1) for line in (checkout / "seen").read_text().splitlines())
    assert {job: len(gpus.split(",")) for job, gpus in seen} == {
        **{
            f"{config} {shard + 1}/{count}": 4 if config == "distributed" else 1
            for config, count in (SHARDS | {"slow": 2}).items()
            for shard in range(count)
        },
        "operator_microbenchmark 1/1": 1,
    }
