import time

import pytest
from msgspec.structs import replace

from gpulane.publish import missing_jobs, reruns
from gpulane.report.formats.document import render_json
from gpulane.report.problems import no_attempt
from support.github import BOT
from support.publishing import HEAD, NEWER, OLD, finding, network, report, summary

EXIT = "\n##[error]Process completed with exit code 1."
NO_ROUTE = "curl: (6) Could not resolve host: mirror.example.org" + EXIT
BROKEN = "ops.cu:12:3: error: expected ';' before 'return'" + EXIT
LOST = "The self-hosted runner: gpu-3 lost communication with the server."


def run_with(hub, failed=(), passed=(), **fields):
    run = hub.add_run(HEAD, **fields)
    add_jobs(hub, run, failed, passed)
    return run


def add_jobs(hub, run, failed=(), passed=()):
    for name in (*failed, *passed):
        hub.add_job(run, f"lane / {name}", "failure" if name in failed else "success")
    hub.add_job(run, "report", hub.runs[run]["conclusion"])


def end_attempt(hub, run, failed=(), passed=(), conclusion="failure"):
    hub.finish_run(run, conclusion)
    add_jobs(hub, run, failed, passed)


def restarted(hub):
    return [[job.removeprefix("lane / ") for job in one["jobs"] if job != "report"] for one in hub.reruns]


def no_results(*jobs):
    return replace(no_attempt(jobs[0]), jobs=jobs)


def test_a_forks_pull_request_is_found_by_its_head_and_not_by_the_report(desk, hub):
    hub.add_pull(8, NEWER, fork="friend/ops")
    hub.add_pull(9, NEWER, fork="copycat/ops")
    run = hub.add_run(NEWER, "success", fork="friend/ops")
    forged = render_json(report(commit=HEAD)).replace("{", '{"pr": 7,', 1)
    assert desk.after_run(run, forged).pr == 8
    assert [comment["issue_url"][-2:] for comment in hub.comments] == ["/8"]
    assert [check["head_sha"] for check in hub.checks] == [NEWER]


def test_a_run_for_an_earlier_push_says_nothing_and_reruns_nothing(desk, hub):
    run = run_with(hub, ["a-ops"])
    hub.add_pull(7, NEWER)
    outcome = desk.after_run(run, report(network("a-ops")), rerun=True)
    assert (outcome.exit_code, hub.comments, hub.reruns) == (0, [], [])


def test_a_push_gets_a_check_and_is_rerun_unless_superseded(desk, hub):
    first = run_with(hub, ["a-ops"], event="push", branch="main")
    second = run_with(hub, ["a-ops"], event="push", branch="main")
    for run in (first, second):
        desk.after_run(run, report(network("a-ops")), rerun=True)
    assert ([one["run"] for one in hub.reruns], len(hub.checks), hub.comments) == ([second], 2, [])


@pytest.mark.parametrize("conclusion", ["skipped", "action_required", None])
def test_a_run_that_did_nothing_leaves_the_comment(desk, hub, conclusion):
    desk.after_run(run_with(hub, conclusion="success"), report())
    desk.after_run(hub.add_run(HEAD, conclusion), None)
    assert "Passed" in desk.comment


@pytest.mark.parametrize("content", [None, "{", '{"schema_version": 99}'])
@pytest.mark.parametrize(
    ("conclusion", "verdict"), [("success", "unknown"), ("failure", "unknown"), ("cancelled", "cancelled")]
)
def test_no_readable_report_is_never_green(desk, hub, content, conclusion, verdict):
    assert desk.after_run(hub.add_run(HEAD, conclusion), content).verdict == verdict
    assert "✅" not in desk.comment
    assert hub.checks[0]["conclusion"] != "success"


def test_a_link_in_the_artifact_is_not_followed(desk, hub, tmp_path):
    (tmp_path / "private.json").write_text(render_json(report()))
    desk.save = lambda content: (tmp_path / "report.json").symlink_to("private.json")
    assert desk.after_run(hub.add_run(HEAD, "success"), None).verdict == "unknown"


def test_with_no_report_the_logs_speak(desk, hub):
    run = hub.add_run(HEAD)
    job = hub.add_job(run, "lane / prepare", "failure", log=BROKEN)
    hub.add_job(run, "report", "failure", log=NO_ROUTE)
    assert desk.after_run(run, None, rerun=True).verdict == "build"
    assert f"/job/{job})" in desk.comment
    assert "no readable report" in desk.comment
    assert hub.reruns == []


@pytest.mark.parametrize("can_read_jobs", [True, False])
def test_a_green_report_does_not_outvote_a_red_run(desk, hub, can_read_jobs):
    if not can_read_jobs:
        hub.fail("GET", "/actions/", 403, times=100)
    assert (
        desk.after_run(run_with(hub, passed=["a-ops"]), report(jobs=[summary("a-ops")])).verdict == "unknown"
    )


def test_only_links_into_this_repositorys_runs_are_made(desk, hub):
    sources = [
        "https://example.org/login",
        f"{hub.web}/actions/runs/../../../../x/y",
        f"{hub.web}/actions/runs/5",
    ]
    findings = [finding(summary=f"Error: {n}", source=source) for n, source in enumerate(sources)]
    desk.after_run(hub.add_run(HEAD), report(*findings))
    assert [f"]({source})" in desk.comment for source in sources] == [False, False, True]


def test_a_lost_runner_is_explained_and_rerun(desk, hub):
    run = run_with(hub, passed=["a-ops"])
    hub.add_job(run, "lane / b-ops", "failure", log=None, annotations=[LOST])
    jobs = [summary("a-ops"), summary("b-ops", "unknown", attempts=0)]
    outcome = desk.after_run(run, report(no_results("b-ops"), jobs=jobs), rerun=True)
    assert (outcome.verdict, restarted(hub)) == ("infra", [["b-ops"]])
    assert "🔧 **infra**" in desk.comment
    assert "left no results" not in desk.comment


def test_nothing_is_rerun_unless_asked(desk, hub):
    desk.after_run(run_with(hub, ["a-ops"]), report(network("a-ops")))
    assert hub.reruns == []


def test_retryable_jobs_go_together_and_only_once(desk, hub):
    run = run_with(hub, ["a-ops", "b-ops"], ["prepare", "c-ops"])
    content = report(network("a-ops", "b-ops"))
    desk.after_run(run, content, rerun=True)
    assert reruns.STARTED in desk.comment
    end_attempt(hub, run, ["a-ops", "b-ops"])
    desk.after_run(run, content, rerun=True)
    assert restarted(hub) == [["a-ops", "b-ops"]]
    assert reruns.SPENT in desk.comment


def test_beside_a_real_failure_they_go_one_by_one(desk, hub):
    run = run_with(hub, ["a-ops", "b-ops", "c-ops", "d-ops"])
    real = finding(jobs=("a-ops", "d-ops"))
    desk.after_run(run, report(real, network("b-ops", "c-ops", "d-ops")), rerun=True)
    assert f"**{reruns.STARTED}:** `b-ops`. **{reruns.NEXT}:** `c-ops`." in desk.comment
    for name, left in (("b-ops", ("c-ops", "d-ops")), ("c-ops", ("d-ops",))):
        end_attempt(hub, run, passed=[name])
        desk.after_run(run, report(real, network(*left)), rerun=True)
    assert restarted(hub) == [["b-ops"], ["c-ops"]]


@pytest.mark.parametrize(("workflow", "expected"), [("gpulane", [["a-ops", "b-ops"]]), ("CI", [])])
def test_if_one_job_is_refused_all_go_where_a_rerun_keeps_real_failures(desk, hub, workflow, expected):
    hub.reruns_called_jobs = False
    run = run_with(hub, ["a-ops", "b-ops"], name=workflow)
    outcome = desk.after_run(run, report(finding(jobs=("a-ops",)), network("b-ops")), rerun=True)
    assert restarted(hub) == expected
    assert outcome.rerun.result == ("started" if expected else "failed")


def test_attempts_are_bounded(desk, hub):
    names = [f"t{number}-ops" for number in range(9)]
    run = run_with(hub, ["real-ops", *names])
    for name in names:
        outcome = desk.after_run(run, report(finding(jobs=("real-ops",)), network(*names)), rerun=True)
        if outcome.rerun.result == "started":
            end_attempt(hub, run, [name])
    assert restarted(hub) == [[name] for name in names[: reruns.MAX_ATTEMPTS - 1]]


@pytest.mark.parametrize("kind", ["infra/registry-auth", "unknown", "test/timeout"])
def test_what_a_rerun_cannot_fix_is_left(desk, hub, kind):
    desk.after_run(run_with(hub, ["a-ops"]), report(finding(kind, jobs=("a-ops",))), rerun=True)
    assert hub.reruns == []


def test_jobs_that_share_a_runner_must_all_be_retryable(desk, hub):
    jobs = [summary(name) for name in ("a-ops-1", "a-ops-2", "b-ops-1", "b-ops-2")]
    content = report(finding(jobs=("a-ops-2",)), network("a-ops-1", "b-ops-2"), jobs=jobs)
    desk.after_run(run_with(hub, ["a-ops-1 +1", "b-ops-1 +1"]), content, rerun=True)
    assert restarted(hub) == [["b-ops-1 +1"]]
    assert reruns.STARTED in desk.comment


def test_a_preparing_job_is_judged_by_its_log(desk, hub):
    run = run_with(hub)
    hub.add_job(run, "a / prepare", "failure", log=BROKEN)
    hub.add_job(run, "b / prepare", "failure", log=NO_ROUTE)
    hub.add_job(run, "${{ matrix.job }}", "skipped")
    content = report(finding("build/compile", jobs=("a-ops",)), network("b-ops"))
    desk.after_run(run, content, rerun=True)
    assert restarted(hub) == [["b / prepare"]]
    assert desk.comment.count("####") == 2
    assert reruns.STARTED in desk.comment


def test_a_preparing_job_needs_no_log_if_the_report_explains_it(desk, hub):
    run = run_with(hub, ["prepare"])
    hub.add_job(run, "lint", "failure", log=BROKEN)
    outcome = desk.after_run(run, report(network("a-ops")), rerun=True)
    assert (outcome.verdict, restarted(hub)) == ("build", [["prepare"]])


def test_a_lost_report_job_is_rerun_alone(desk, hub):
    run = hub.add_run(HEAD)
    hub.add_job(run, "a-ops")
    hub.add_job(run, "report", "failure", log=None, annotations=[LOST])
    assert desk.after_run(run, None, rerun=True).verdict == "unknown"
    assert hub.reruns == [{"run": run, "jobs": ["report"]}]


def test_a_rerun_request_with_no_answer_is_made_once(desk, hub, sleeps):
    hub.fail("POST", "/rerun", 502, applied=True)
    outcome = desk.after_run(run_with(hub, ["a-ops"]), report(network("a-ops")), rerun=True)
    assert (outcome.rerun.result, len(hub.reruns)) == ("started", 1)


def test_a_refused_rerun_is_not_claimed(desk, hub):
    hub.tokens["app-token"] = (BOT, {"pull-requests", "checks"})
    outcome = desk.after_run(run_with(hub, ["a-ops"]), report(network("a-ops")), rerun=True)
    assert (outcome.exit_code, outcome.comment.result) == (3, "created")
    assert reruns.STARTED not in desk.comment


def test_a_late_event_for_an_earlier_attempt_changes_nothing(desk, hub):
    run = run_with(hub, ["a-ops"])
    late = hub.event(run)
    desk.after_run(run, report(network("a-ops")), rerun=True)
    end_attempt(hub, run, passed=["a-ops"], conclusion="success")
    desk.after_run(run, report(), rerun=True)
    desk.publish(report(network("a-ops"), commit=OLD), desk.event("workflow_run", late), rerun=True)
    assert (desk.comment[:5], len(hub.reruns), hub.checks[-1]["conclusion"]) == ("### ✅", 1, "success")


@pytest.mark.parametrize(
    ("artifact", "verdict"), [("gpulane-report-2", "passed"), ("gpulane-report-1", "unknown")]
)
def test_wait_publishes_the_rerun(desk, hub, monkeypatch, artifact, verdict):
    run = run_with(hub, ["a-ops"])

    def meanwhile(seconds):
        end_attempt(hub, run, passed=["a-ops"], conclusion="success")
        hub.add_artifact(run, artifact, {"report.json": render_json(report())})

    monkeypatch.setattr(time, "sleep", meanwhile)
    outcome = desk.after_run(run, report(network("a-ops")), rerun=True, wait_seconds=600)
    assert (outcome.verdict, outcome.comment.result) == (verdict, "updated")


def test_wait_ends(desk, hub, sleeps):
    outcome = desk.after_run(run_with(hub, ["a-ops"]), report(network("a-ops")), rerun=True, wait_seconds=600)
    assert (outcome.verdict, outcome.exit_code) == ("infra", 0)
    assert 500 < sum(sleeps) <= 600


def test_a_real_failure_is_not_rerun_though_marked_retryable(desk, hub):
    desk.after_run(run_with(hub, ["a-ops"]), report(finding(jobs=("a-ops",), retryable=True)), rerun=True)
    assert hub.reruns == []


def test_jobs_whose_logs_were_not_read_are_not_called_infra(desk, hub, monkeypatch):
    monkeypatch.setattr(missing_jobs, "MAX_LOGS", 1)
    run = run_with(hub, passed=["a-ops"])
    hub.add_job(run, "docs", "failure", log=NO_ROUTE)
    hub.add_job(run, "lint", "failure", log=BROKEN)
    assert desk.after_run(run, report(jobs=[summary("a-ops")])).verdict == "unknown"
