import json

import pytest

from gpulane.model.planning import PlanRequest
from gpulane.plan.command import plan_project
from gpulane.results.plans import read_plan
from gpulane.util.errors import InputError
from support.cli import gpulane, write_files

FILES = ["t/test_a.py", "t/test_b.py", "t/multi/test_c.py", "t/multi/test_d.py"]
MATRIX = """
    image.rocm.dockerfile = "rocm"
    build.wheel = { run = "make", image = "rocm" }
    target.cpu = {}
    target.gfx942 = { image = "rocm", build = "wheel", runner = "mi300" }
    target.b200.variant = { old = {}, new = {} }
    suite.unit = { paths = "t", shards = 2 }
    suite.ring = { script = "t/test_a.py", ranks = 4, targets = ["cpu", "gfx942"] }
    suite.upstream = { command = "./test.sh", shards = 2, targets = "b200-new", advisory = true }
    suite.faults = { paths = "not there", on = "manual" }
"""


@pytest.fixture
def plan_of(tmp_path):
    def plan(config, seconds=None, **request):
        write_files(tmp_path, {"gpulane.toml": f"version = 1\n{config}"} | dict.fromkeys(FILES, "x = 1"))
        if seconds:
            (tmp_path / "times.json").write_text(json.dumps(dict(zip(FILES, seconds, strict=True))))
            request["timings"] = [tmp_path / "times.json"]
        return plan_project(PlanRequest(config=tmp_path / "gpulane.toml", **request))[0]

    return plan


def test_jobs_images_and_builds(plan_of):
    plan = plan_of(MATRIX, targets=["MI300X", "cpu"])
    assert [(job.id, job.gpus) for job in plan.jobs] == [
        ("cpu-unit-1of2", 0),
        ("cpu-unit-2of2", 0),
        ("cpu-ring", 0),
        ("gfx942-unit-1of2", 1),
        ("gfx942-unit-2of2", 1),
        ("gfx942-ring", 4),
    ]
    assert [each.targets for each in (*plan.images.values(), *plan.builds.values())] == [("gfx942",)] * 2
    assert plan.untriggered == {"faults": "runs only with --suite faults"}
    assert plan_of(MATRIX, targets=["cpu", "gfx942"]).id == plan.id


@pytest.mark.parametrize(
    ("name", "targets"), [("b200", ["old", "new"]), ("sm_100", ["old", "new"]), ("b200-new", ["new"])]
)
def test_a_target_stands_for_its_variants(plan_of, name, targets):
    plan = plan_of(MATRIX, targets=[name])
    assert (list(plan.targets), plan.images) == ([f"b200-{variant}" for variant in targets], {})


def test_a_shard_count_replaces_each_suites_own(plan_of):
    jobs = plan_of(MATRIX, shards=3).jobs
    assert {job.suite: job.shards for job in jobs} == {"unit": 3, "upstream": 3, "ring": 1}


@pytest.mark.parametrize(
    ("config", "asked", "message"),
    [
        (MATRIX, {"targets": ["gfx924"]}, 'did you mean "gfx942"'),
        (MATRIX, {"suites": ["unti"]}, 'did you mean "unit"'),
        (MATRIX, {"suites": ["ring"], "targets": ["b200"]}, "ring runs only on cpu, gfx942"),
        (MATRIX, {"suites": ["faults"]}, "suite.faults.paths: not there: no such file"),
        ("", {}, "has no suite"),
        ('suite.a = { paths = "t", exclude = "[z-a].py" }', {}, "not a valid pattern"),
        ('suite.a.paths = ["t", "t/*_x.py", "u"]', {}, r"(?s)no test file in t/\*_x.py.*u: no such file"),
        ('suite.a = { paths = "t", exclude = "*.py" }', {}, "leaves none"),
        ('suite.a = { paths = "t", split = false, shards = 5 }', {}, "at most 4"),
        ('suite.a = { command = "x", shards = 2 }\nsuite.a-1of2.command = "x"', {}, "share the job id"),
    ],
)
def test_what_cannot_be_planned_is_an_error(plan_of, config, asked, message):
    with pytest.raises(InputError, match=message):
        plan_of(config, **asked)


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ('paths = "t/*.py"', "ab"),
        ('paths = "./t/**/test_[ac].py"', "ac"),
        ('paths = "*/multi"', "cd"),
        ('paths = "t", exclude = ["./t/multi/", "test_a.py"]', "b"),
    ],
)
def test_patterns(plan_of, keys, kept):
    (job,) = plan_of(f"suite.a = {{ {keys} }}").jobs
    assert "".join(sorted(item.file[-4] for item in job.items)) == kept


def test_overrides_apply_in_order_and_weigh_on_the_shard(plan_of):
    config = """
        target.a100.gpus = 4
        [suite.a]
        paths = "t"
        split = false
        override = [
            { paths = "t/multi", gpus = 2, timeout = 60 },
            { paths = "test_d.py", exclusive = true, isolation = "fresh", timeout = 90 },
            { paths = "t/gone", gpus = 1 },
        ]
    """
    plan = plan_of(config, [99, 99, 99, 95])
    (job,) = plan.jobs
    assert {
        item.file[-4]: (item.gpus, item.exclusive, item.isolation, item.timeout) for item in job.items
    } == {
        "a": (1, False, "fork", 900),
        "b": (1, False, "fork", 900),
        "c": (2, False, "fork", 60),
        "d": (2, True, "fresh", 90),
    }
    assert (job.gpus, job.seconds) == (2, 200)
    assert plan.warnings == ('suite.a.override[3].paths: "t/gone" matches none of its files',)


def test_an_override_keeps_a_file_whole(plan_of):
    config = 'suite.a = { paths = "t", shards = 4, override = [{ paths = "test_a.py", split = false }] }'
    pieces = {item.file: item.pieces for job in plan_of(config, [900, 2700, 1, 1]).jobs for item in job.items}
    assert pieces["t/test_a.py"] == 1 < pieces["t/test_b.py"]


def test_the_number_of_shards_follows_from_a_duration(plan_of):
    plan = plan_of('suite.a = { paths = "t", shard_duration = "10m" }', [1000, 300, 200, 100])
    assert (len(plan.jobs), plan.warnings) == (3, ())


def test_a_shard_that_will_overrun_is_warned_of(plan_of):
    config = 'suite.a = { paths = "t", job_timeout = "10m" }'
    assert plan_of(config, [100] * 4).warnings == ()
    assert "804 s, and so overruns its job_timeout of 600 s" in plan_of(config, [200] * 4).warnings[0]


def test_lost_timings_of_the_config_only_warn(plan_of, tmp_path):
    (tmp_path / "kept.json").write_text(json.dumps(dict.fromkeys(FILES, 9)))
    plan = plan_of('timings = ["lost.json", "kept.json"]\nsuite.a.paths = "t"')
    assert plan.jobs[0].seconds == 40
    assert ["lost.json" in warning for warning in plan.warnings] == [True]


def test_the_command_prints_and_writes_the_plan(plan_of, tmp_path):
    plan = plan_of(MATRIX)
    table = gpulane("plan", "--out", "out", cwd=tmp_path)
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in table.stdout.splitlines() if line}
    assert rows["gfx942-ring"] == "gfx942 mi300 rocm-gfx942 4 t/test_a.py on 4 ranks"
    assert rows["b200-new-upstream-2of2"].endswith("./test.sh (advisory)")
    assert read_plan(tmp_path / "out/plan.json") == plan
    assert gpulane("plan", "--json", cwd=tmp_path).json == json.loads(
        (tmp_path / "out/plan.json").read_text()
    )
    assert gpulane("plan", "--out", "plan.json", cwd=tmp_path).stderr.count("name a folder") == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"schema_version": 2, "jobs": "of another shape"}, "newer gpulane"),
        ({"piece_rule": 2}, "newer gpulane"),
        ({"jobs": 1}, "not a plan"),
        ({"jobs": [{"id": "a", "target": "gone", "suite": "gone"}]}, "damaged"),
    ],
)
def test_plans_that_cannot_be_followed_are_refused(tmp_path, changes, message):
    path = tmp_path / "plan.json"
    document = {"schema_version": 1, "id": "1", "targets": {}, "suites": {}, "jobs": [], "from_later": 1}
    path.write_text(json.dumps(document))
    assert read_plan(path).id == "1"
    path.write_text(json.dumps(document | changes))
    with pytest.raises(InputError, match=message):
        read_plan(path)
