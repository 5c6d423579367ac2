"""Plans from history, the lists, and the real command line."""

import json
import xml.etree.ElementTree as ElementTree

import pytest

from gpulane.history import commands
from gpulane.model.attempts import Fault, FileUse
from gpulane.model.planning import PlanRequest
from gpulane.model.usage import Footprint
from gpulane.plan.command import plan_project
from gpulane.results.attempts import read_attempt
from gpulane.run.scheduler import priority
from support import results as made_up
from support.cli import gpulane
from support.history import USUAL, A, B, C, D, Fails

CONFIG = """version = 1
[target.gfx942]
[target.gfx950]
[target.sm90]
[suite.unit]
paths = ["tests"]
split = false
"""
FILES = [test.partition("::")[0] for test in USUAL]


@pytest.fixture
def project(life):
    life.commit({"gpulane.toml": CONFIG, **dict.fromkeys(FILES, "")})
    return life


def plan(life, **options):
    return plan_project(PlanRequest(**{"history": life.history, **options}))[0]


def seconds_of_a(plan):
    return {job.target: item.seconds for job in plan.jobs for item in job.items if item.file == FILES[0]}


def test_timings_come_from_the_target_or_one_like_it(project):
    project.land({A: 100.0}, target="gfx942")
    assert seconds_of_a(plan(project)) == {"gfx942": 100, "gfx950": 100, "sm90": 100}
    project.land({A: 40.0}, target="sm90")
    project.branch("topic")
    project.land({A: 900.0}, target="sm90")
    assert seconds_of_a(plan(project)) == {"gfx942": 100, "gfx950": 100, "sm90": 40}
    assert all(job.timed for job in plan(project).jobs)


def test_touched_and_lately_failed_files_run_first(project):
    project.land({A: 100.0, B: Fails()})
    project.branch("topic")
    project.commit({FILES[2]: "edited"})
    items = plan(project).jobs[0].items
    assert [item.file for item in sorted(items, key=priority)] == [FILES[1], FILES[2], FILES[0], FILES[3]]
    project.add(project.run({D: Fails()}))
    assert [item.file for item in plan(project).jobs[0].items if not item.urgent] == FILES[:1]


def test_a_job_learns_which_of_its_tests_are_flaky_on_its_target(project):
    project.land({A: Fails(then_passes=True), B: Fails()}, target="gfx942")
    flaky = {job.target: job.flaky_tests for job in plan(project).jobs if job.flaky_tests}
    assert flaky == {"gfx942": (A,)}


def test_a_job_gets_the_latest_footprints_of_its_files_on_its_target(project):
    def used(file, memory):
        return FileUse(file=file, footprint=Footprint(memory=memory, runs_alone=3))

    project.land({}, target="gfx942", extra=[used(FILES[0], 1), used(FILES[1], 2), used("tests/gone.py", 3)])
    project.land({}, target="gfx942", extra=[used(FILES[0], 4)])
    known = {job.target: job.footprints for job in plan(project).jobs if job.footprints}
    assert known == {"gfx942": {FILES[0]: used("", 4).footprint, FILES[1]: used("", 2).footprint}}


def test_hosts_that_plan_their_own_shard_ignore_history_and_named_timings_win(project):
    project.land({A: 100.0})
    assert plan(project, shards=2).id == plan(project, shards=2, history=None).id
    (project.folder / "times.json").write_text(json.dumps(dict.fromkeys(FILES, 7)))
    assert set(seconds_of_a(plan(project, timings=[project.folder / "times.json"])).values()) == {7}


@pytest.mark.parametrize(
    ("history", "said"), [("missing", "holds no run"), ("gpulane.toml", "cannot be read")]
)
def test_a_plan_needs_no_history(project, history, said):
    made = plan(project, history=history)
    assert (made.id, said in made.warnings[-1]) == (plan(project, history=None).id, True)
    assert "missing" not in made.warnings[-1]


def test_the_lists(life, monkeypatch):
    for seconds in (2.0, 2.0, 2.0, 9.0, 9.0, 60.0):
        life.land({A: seconds, B: 30.0, D: 50.0 if seconds == 60 else 1.0})
    life.land({A: 9.0, B: 30.0, C: Fails(then_passes=True)}, gpus=("g0", "g1"))
    an_hour_ago = next(made_up._clock) - 3600
    full = [Fault(step="setup", failure=made_up.DISK_FULL)]
    life.land(dict.fromkeys(USUAL, "unfinished"), extra=full, gpus=("g0", "g1"), started=an_hour_ago)
    overview = life.overview()
    assert [(one["test"], one["failures"], one["runs"]) for one in overview["flaky"]] == [(C, 1, 7)]
    assert [(one["test"], one["seconds"]) for one in overview["slowest"][:2]] == [(B, 30), (A, 9)]
    assert [(one["test"], one["before"]) for one in overview["slowed"]] == [(A, 2)]
    assert [(one["cause"], round(one["gpu_hours"])) for one in overview["lost_time"]] == [
        ("infra/disk-full", 2),
        ("flaky", 0),
    ]
    table = commands.overview(life.history, None, None, 1, as_json=False)
    assert f"14%   1 of 7  gfx942  unit   {C}" in table
    assert "Suspect machines: none" in table


def test_real_runs_are_recorded_ordered_and_labelled_in_every_output(life):
    def cli(*arguments):
        return gpulane(*arguments, "--history", life.history, cwd=life.root)

    life.commit(
        {
            ".gitignore": "__pycache__\n.pytest_cache\ngpulane-results\n",
            "tests/test_long.py": "def test_long():\n    import time; time.sleep(0.2)\n" + "#" * 999,
            "tests/test_old.py": "def test_old():\n    assert 1 == 2\n",
            "tests/test_mine.py": "def test_mine():\n    assert True\n",
        }
    )
    first = cli("run", "tests", "--retries", "0", "--json")
    assert (first.code, [note.partition(":")[0] for note in first.json["notes"]]) == (1, ["No baseline"])
    assert cli("history", "add", "gpulane-results").stdout.startswith("Recorded 3 tests")
    life.branch("topic")
    life.commit({"tests/test_mine.py": "def test_mine():\n    assert False\n"})
    done = cli("run", "tests", "--retries", "0", "--base", "main", "--out", life.folder / "out", "--json")
    found = {finding["tests"][0].rpartition("::")[2]: finding["labels"] for finding in done.json["findings"]}
    assert (done.code, found) == (1, {"test_old": ["on-base"], "test_mine": ["new"]})
    assert done.json["history"]["base"] == "main"
    out = life.folder / "out"
    ran = [one.test for one in read_attempt(next(out.glob("attempts/*"))).records if hasattr(one, "outcome")]
    assert ran[-1] == "tests/test_long.py::test_long"
    assert all("on-base" in (out / name).read_text() for name in ("summary.md", "report.html"))
    assert "gpulane labels" not in (out / "report.html").read_text()
    junit = ElementTree.parse(out / "junit.xml")
    assert junit.findtext(".//testcase[@name='test_mine']/system-out").endswith("gpulane labels: new")
    assert "test/assertion (new)" in cli("report", out, "--out", life.folder / "again").stdout
    assert cli("history", "--json").json["runs"] == 1
