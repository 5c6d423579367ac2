"""Several commands in one results folder, while a run is live there."""

import json

from support.cli import gpulane, write_files
from support.runs import junit_outcomes, started
from support.waiting import wait_until

PROJECT = {
    "gpulane.toml": """
        version = 1
        [target.cpu]
        [suite.slow]
        command = "touch started; until [ -e go ]; do sleep .05; done; exit 1"
        [suite.quick]
        command = "true"
    """,
    "other/test_other.py": "def test_other(): pass",
}
OUT = "gpulane-results"


def job_ids(root):
    return {job["suite"]: job["id"] for job in gpulane("plan", "--json", cwd=root).json["jobs"]}


def test_only_other_jobs_of_the_plan_may_join_a_live_run(tmp_path):
    jobs = job_ids(write_files(tmp_path, PROJECT))
    with started(tmp_path, "--job", jobs["slow"]) as live:
        wait_until((tmp_path / "started").exists, "the slow job")
        for command in (
            ["run", "other"],
            ["run", "--job", jobs["slow"]],
            ["run", "--resume", OUT],
            ["report", OUT],
            ["image"],
            ["plan", "--out", OUT, "--matrix", "matrix.json"],
        ):
            done = gpulane(*command, cwd=tmp_path)
            assert (done.code, "is in use" in done.stderr) == (2, True), command

        quick = gpulane("run", "--json", "--job", jobs["quick"], cwd=tmp_path)
        assert quick.code == 0
        assert any("Still running" in note for note in quick.json["notes"])
        (tmp_path / "go").touch()
        own = json.loads(live.communicate()[0])

    assert (live.returncode, [job["suite"] for job in own["jobs"]]) == (4, ["slow"])
    written = json.loads((tmp_path / OUT / "report.json").read_text())
    assert {job["suite"]: job["verdict"] for job in written["jobs"]}["quick"] == "passed"
    assert len(junit_outcomes(tmp_path / OUT / "junit.xml")) == 2


def test_a_killed_run_leaves_no_lock(tmp_path):
    write_files(tmp_path, PROJECT)
    with started(tmp_path, "--suite", "slow"):
        wait_until((tmp_path / "started").exists, "the slow job")
    assert gpulane("run", "--suite", "quick", cwd=tmp_path).code == 0
