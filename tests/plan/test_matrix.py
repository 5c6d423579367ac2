import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gpulane.config.loading import parse_project
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Target
from gpulane.plan.images import plan_images
from gpulane.plan.matrix import make_matrix
from gpulane.util.errors import InputError
from support.cli import gpulane, write_files

PUSHED = 'dockerfile = "rocm"\nrepository = "registry.example.org/ci"'
BOTH = 'archs = ["gfx90a", "gfx942"]'


def plan_of(image, build=""):
    """One job on each of gfx90a, gfx942 and cpu."""
    uses = 'image = "rocm"\n' + ('build = "wheel"' if build else "")
    config = f"version = 1\n[image.rocm]\n{image}\n[build.wheel]\nrun = 'make'\n{build}\n"
    config += f"[target.gfx90a]\n{uses}\n[target.gfx942]\nrunner = 'mi300'\n{uses}\n[target.cpu]"
    project = parse_project(textwrap.dedent(config), "gpulane.toml")
    images, builds = plan_images(project.targets.values(), project.images, project.builds)
    jobs = tuple(Job(id=f"{name}-unit", target=name, suite="unit") for name in project.targets)
    return Plan(id="1", targets=project.targets, suites={}, jobs=jobs, images=images, builds=builds)


def outline(lanes):
    return [(lane.name, lane.prepare, lane.build) for lane in lanes]


def test_each_architecture_has_a_lane():
    matrix = make_matrix(plan_of(PUSHED, "timeout = 60"))

    assert outline(matrix.lanes) == [
        ("gfx90a", ("gfx90a",), True),
        ("gfx942", ("gfx942",), True),
        ("cpu", (), False),
    ]
    assert [slot.runner for lane in matrix.lanes for slot in lane.jobs] == [(), ("mi300",), ()]
    assert matrix.images == ()


@pytest.mark.parametrize("build", ["", BOTH])
def test_targets_that_share_all_share_a_lane(build):
    matrix = make_matrix(plan_of(f"{PUSHED}\n{BOTH}", build))

    assert outline(matrix.lanes)[0] == ("gfx90a +1", ("gfx90a", "gfx942"), bool(build))
    assert matrix.images == ()


def test_an_image_that_lanes_share_is_pushed_first():
    matrix = make_matrix(plan_of(f"{PUSHED}\n{BOTH}", "timeout = 60"))

    assert outline(matrix.images) == [("image rocm", ("gfx90a",), False)]
    assert len(matrix.lanes) == 3


@pytest.mark.parametrize("image", ['dockerfile = "rocm"', 'ref = "registry.example.org/ci:1"'])
def test_no_lane_waits_for_an_image_that_is_not_pushed(image):
    assert make_matrix(plan_of(f"{image}\n{BOTH}", "timeout = 60")).images == ()


def test_a_target_with_no_job_is_not_prepared():
    plan = plan_of(PUSHED)

    assert outline(make_matrix(replace(plan, jobs=plan.jobs[:1])).lanes) == [("gfx90a", ("gfx90a",), False)]


def plan_with(seconds_by_target):
    targets = {f"t{n}": Target(name=f"t{n}", runner=(f"t{n}",)) for n in range(len(seconds_by_target))}
    jobs = tuple(
        Job(id=f"{target}-{shard}", target=target, suite="unit", seconds=seconds)
        for target, times in zip(targets, seconds_by_target, strict=True)
        for shard, seconds in enumerate(times)
    )
    return Plan(id="1", targets=targets, suites={}, jobs=jobs)


@settings(max_examples=60)
@given(st.lists(st.lists(st.floats(0, 1e5), min_size=1, max_size=9), max_size=5), st.integers(5, 30))
def test_every_job_has_one_slot_on_its_own_runner(seconds, most):
    plan = plan_with(seconds)

    slots = [slot for lane in make_matrix(plan, most).lanes for slot in lane.jobs]

    assert len({slot.name for slot in slots}) == len(slots) == min(most, len(plan.jobs))
    placed = sorted((job, slot.runner) for slot in slots for job in slot.ids)
    assert placed == sorted((job.id, (job.target,)) for job in plan.jobs)


def test_past_the_limit_the_short_jobs_double_up():
    matrix = make_matrix(plan_with([[3600] * 200, [60] * 100]))

    assert [len(lane.jobs) for lane in matrix.lanes] == [200, 56]
    assert max(len(slot.ids) for slot in matrix.lanes[1].jobs) == 2


def test_too_many_targets_are_refused():
    with pytest.raises(InputError, match="257 targets"):
        make_matrix(plan_with([[1]] * 257))


def test_the_matrix_is_one_line_and_needs_the_plan(tmp_path):
    write_files(tmp_path, {"gpulane.toml": "version = 1\n[suite.a]\ncommand = 'true'\nshards = 300"})

    refused = gpulane("plan", "--matrix", "matrix.json", cwd=tmp_path)
    gpulane("plan", "--out", ".", "--matrix", "matrix.json", cwd=tmp_path)

    assert (refused.code, "--out" in refused.stderr) == (2, True)
    (line,) = (tmp_path / "matrix.json").read_text().splitlines()
    assert json.loads(line)["plan"] == json.loads((tmp_path / "plan.json").read_text())["id"]
    assert len(json.loads(line)["lanes"][0]["jobs"]) == 256
