"""Jobs that no runner takes, on GitHub. tests/pipelines has them on Jenkins."""

import pytest

from gpulane.model.planning import PlanRequest
from gpulane.pipeline.queue import cancel_stuck_runs, record_unserved
from gpulane.plan.command import run_plan
from gpulane.report.command import read_paths
from support.cli import write_files
from support.github import GitHub

CONFIG = """
    version = 1
    queue_timeout = "3h"
    [build.tool]
    run = "true"
    [target.cpu]
    build = "tool"
    runner = ["big", "linx"]
    [suite.unit]
    command = "true"
    shards = 2
"""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"gpulane.toml": CONFIG}))
    with GitHub() as server:
        for name, value in {**server.env, "GITHUB_REPOSITORY": "acme/ops", "GITHUB_ACTIONS": "true"}.items():
            monkeypatch.setenv(name, value)
        yield server


def waiting_run(hub, *hours, job="cpu-unit-1of2", name="gpulane"):
    run = hub.add_run("a" * 40, None, name=name)
    hub.add_job(run, "plan")
    for waited in hours:
        hub.queue_job(run, f"cpu / {job}", ["big", "linx"], waited)
    return run


def test_only_a_run_that_has_nothing_left_but_overdue_jobs_is_cancelled(hub):
    stuck, busy = waiting_run(hub, 4, 5), waiting_run(hub, 4)
    hub.add_job(busy, "cpu / cpu-unit-2of2", None)
    for others in (waiting_run(hub, 4, 2), waiting_run(hub), waiting_run(hub, 4, name="release")):
        assert hub.runs[others]["conclusion"] is None

    (said,) = cancel_stuck_runs(None)

    assert "big, linx" in said
    assert [run["id"] for run in hub.runs.values() if run["conclusion"]] == [stuck]


@pytest.mark.parametrize(
    ("job", "hours", "verdicts"),
    [
        ("cpu-unit-1of2", 4, ["infra", "unknown"]),
        ("prepare", 4, ["infra", "infra"]),
        ("cpu-unit-1of2", 2, ["unknown", "unknown"]),  # a person cancelled it
    ],
)
def test_the_report_names_the_labels(hub, tmp_path, monkeypatch, job, hours, verdicts):
    run = waiting_run(hub, hours, job=job)
    hub.cancel_run(run)
    monkeypatch.setenv("GITHUB_RUN_ID", str(run))
    run_plan(PlanRequest(), out=tmp_path / "out/plan.json", as_json=False)

    record_unserved(tmp_path / "out", (), None, None)

    report = read_paths([tmp_path / "out"], None, (), ())
    assert [job.verdict for job in report.jobs] == verdicts
    summaries = [finding.summary for finding in report.findings if finding.cause == "no-runner"]
    assert ["labels big, linx" in summary for summary in summaries] == [True] * (hours > 3)
