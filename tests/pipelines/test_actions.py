"""The generated workflows, under actionlint, zizmor and act."""

import json
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cli import gpulane, write_files
from support.engines.actions import Actions
from support.engines.configs import BY_EVENT, STOPPING
from support.engines.linters import assert_accepted, parser_command
from support.engines.machine import commit, git, init, quick_install
from support.github import READ_TOKEN
from support.page import missing_logs

EVERYTHING = """
    version = 1
    max_failures = 3

    [image.private]
    dockerfile = "cpu"
    repository = "registry.example.org/ci"
    login = { username_env = "REGISTRY_USER", password_env = "REGISTRY_PASSWORD" }
    secrets = ["INDEX_TOKEN"]
    container = { secrets = ["HF_TOKEN"] }

    [image.packages]
    ref = "registry.example.org/acme/ci:1"
    login = { username_env = "GITHUB_ACTOR", password_env = "GITHUB_TOKEN" }

    [suite.unit]
    command = "true"
    on = ["release/*", "c++", "tag:v?.*", "label:ci-slow", "path:src/**"]

    [suite.more]
    command = "true"
    on = ["push", "!draft", "schedule:0 3 * * MON"]
    runner = "big"
    secrets = "PHRASE"
"""


@pytest.fixture
def actions(repository, tmp_path, hub, marks):
    return Actions(repository, tmp_path, hub, {**quick_install(tmp_path), "MARKS": str(marks)}, ["big"])


def edit(repository, workflow, pattern, replacement):
    path = repository / ".github/workflows" / workflow
    text, count = re.subn(pattern, replacement, path.read_text(), count=1, flags=re.DOTALL)
    assert count
    path.write_text(text)


@pytest.mark.parametrize("everything", [False, True])
def test_linters_accept_the_workflows(repository, everything):
    if everything:
        write_files(repository, {"sub dir/é/gpulane.toml": EVERYTHING, ".gitmodules": "path = x"})
        init(repository / "sub dir/é", "github", rerun=True, source="git+https://example.org/gpulane@v1")
    else:
        init(repository, "github")
    assert_accepted(repository)


def test_githubs_parser_can_refuse(repository):
    init(repository, "github", source="git+https://example.org/gpulane@v1")
    edit(repository, "gpulane.yml", r"needs\.plan\.result", "nothing.plan.result")

    done = subprocess.run(parser_command(repository), cwd=repository, capture_output=True, check=False)

    assert (done.returncode, b"nothing" in done.stdout) == (1, True)


def test_no_run_replaces_another_that_waits_to_be_published(repository):
    init(repository, "github", source="git+https://example.org/gpulane@v1")
    text = (repository / ".github/workflows/gpulane-publish.yml").read_text()

    # A concurrency group keeps only the newest of the runs that wait. act has no groups.
    assert "github.event.workflow_run.id }}" in re.search(r"group: .*", text)[0]


def test_a_passing_fault_is_rerun_with_the_same_build_and_turns_green(actions, repository, hub, marks):
    init(repository, "github", rerun=True)
    hub.add_pull(7, commit(repository))
    (marks / "outage").touch()
    hostile = '$(touch "$MARKS/spliced")'

    first = actions.pull_request(branch=hostile, labels=[hostile])

    assert first.results == {
        "plan": "success",
        "built / prepare": "success",
        "built / built-unit": "failure",
        "cpu / cpu-smoke": "success",
        "report": "failure",
    }, first.log
    assert actions.report()["verdict"] == "infra"

    # act cannot rerun one job or name who asked for it. So the lane's first job keeps only its result.
    edit(repository, "gpulane-lane.yml", r"    steps:.*?\n  test:", "    steps: [run: 'true']\n  test:")
    edit(repository, "gpulane-lane.yml", r"github\.triggering_actor", "github.actor")
    second = actions.pull_request(attempt=2, actor="github-actions[bot]")

    assert set(second.results.values()) == {"success"}, second.log
    report = actions.report(attempt=2)
    assert (report["verdict"], report["counts"]["passed"]) == ("passed", 4)
    assert {path.name: path.read_text() for path in marks.iterdir()} == {"builds": "built\n", "runs": "run\n"}
    assert len(list(actions.artifact("gpulane-history").glob("*.history.zip"))) == 1
    published = actions.publish(first, rerun=second)
    assert published.results == {"publish": "success"}, published.log
    assert [rerun["jobs"] for rerun in hub.reruns] == [["built / built-unit", "report"]]
    (comment,) = hub.comments
    assert "✅" in comment["body"].splitlines()[0]


def test_a_broken_build_takes_no_gpu_and_spares_the_other_lane(actions, repository, hub):
    init(repository, "github")
    broken = "echo \"ops.cpp:3:5: error: use of undeclared identifier 'warp'\"; exit 1"
    hub.add_pull(7, commit(repository, {"build.sh": broken}))

    run = actions.pull_request()
    published = actions.publish(run)

    assert run.results == {
        "plan": "success",
        "built / prepare": "failure",
        "cpu / cpu-smoke": "success",
        "report": "failure",
    }, run.log
    assert [(found["verdict"], found["cause"]) for found in actions.report()["findings"]] == [
        ("build", "compile")
    ]
    assert published.results == {"publish": "success"}, published.log
    assert "undeclared identifier" in hub.comments[0]["body"]


def test_a_failure_that_history_excuses_fails_no_job(actions, repository, hub, tmp_path):
    config = 'version = 1\nhistory.on_base_blocks = false\n[suite.unit]\npaths = "checks"\nretries = 0'
    write_files(repository, {"gpulane.toml": config, "checks/test_old.py": "def test_red(): assert 1 == 2"})
    init(repository, "github")
    base = commit(repository)
    gpulane("run", "--out", tmp_path / "main", cwd=repository)
    gpulane("history", "add", tmp_path / "main", "--history", tmp_path / "record", cwd=repository)
    record = {path.name: path.read_bytes() for path in tmp_path.glob("record/**/*.history.zip")}
    hub.add_artifact(hub.add_run(base, event="push", branch="main"), "gpulane-history", record)
    git(repository, "checkout", "--quiet", "-b", "topic")
    commit(repository, {"notes.txt": "Unrelated"})

    run = actions.pull_request()

    assert run.results == dict.fromkeys(("plan", "local / local-unit", "report"), "success"), run.log
    assert [finding["labels"] for finding in actions.report()["findings"]] == [["on-base"]]
    (page,) = tmp_path.glob("**/gpulane-report-1/report.html")
    assert missing_logs(page.parent) == []


def test_a_broken_config_is_reported(actions, repository):
    init(repository, "github")
    commit(repository, {"gpulane.toml": 'version = 1\n[suite.unit]\ncommand = "true"\nshard = 2'})

    run = actions.pull_request()

    assert run.results == {"plan": "failure", "report": "failure"}, run.log
    (finding,) = actions.report()["findings"]
    assert (finding["verdict"], finding["cause"]) == ("build", "configure")
    assert "suite.unit.shard" in finding["summary"]


def test_a_plan_with_no_job_is_green(actions, repository):
    write_files(
        repository, {"sub dir/gpulane.toml": 'version = 1\n[suite.a]\ncommand = "false"\non = "main"'}
    )
    init(repository / "sub dir", "github")
    commit(repository)

    run = actions.pull_request()

    assert run.results == {"plan": "success", "report": "success"}, run.log


def test_an_earlier_pass_does_not_cover_for_a_lost_or_skipped_job(actions, repository):
    init(repository, "github")
    commit(repository, {"gpulane.toml": 'version = 1\n[suite.smoke]\ncommand = "true"'})
    assert actions.pull_request().check == "success"

    edit(repository, "gpulane-lane.yml", r"(- name: Test\n.*?run: \|\n)", r"\1          exit 143\n")
    lost = actions.pull_request(attempt=2)
    edit(repository, "gpulane.yml", r"!cancelled\(\)", "false")
    skipped = actions.pull_request(attempt=3)

    assert [actions.report(attempt)["verdict"] for attempt in (2, 3)] == ["passed", "passed"]
    assert (lost.check, skipped.check) == ("failure", "failure")


def test_a_schedule_and_a_person_each_run_their_own_suites(actions, repository, tmp_path):
    kept = 'setup = "echo $PHRASE > said.txt", secrets = "PHRASE", artifacts = "*.txt", on = "manual"'
    write_files(repository, {"gpulane.toml": BY_EVENT.replace('on = "manual"', kept)})
    init(repository, "github")
    commit(repository)
    actions.secrets["PHRASE"] = "open sesame"

    timed = actions.run("gpulane.yml", "schedule", {"schedule": "0 3 * * *"})
    chosen = actions.run(
        "gpulane.yml", "workflow_dispatch", {"inputs": {"suites": "slow", "targets": "b"}}, run_id=2
    )

    assert timed.results == dict.fromkeys(("plan", "a / a-nightly", "report"), "success"), timed.log
    assert chosen.results == dict.fromkeys(("plan", "b / b-slow", "manual report"), "success"), chosen.log
    (job,) = actions.report(run_id=2)["jobs"]
    assert job["id"] == "b-slow"
    (said,) = tmp_path.glob(f"**/gpulane-report-1/{job['artifacts'][0]}")
    assert said.read_text() == "***\n"


def test_a_comment_runs_a_suite_on_a_forks_commit_and_gets_its_report(actions, repository, hub):
    write_files(repository, {"gpulane.toml": BY_EVENT})
    init(repository, "github")
    head = commit(repository)
    hub.add_pull(7, head, fork="friend/ops")
    run = hub.add_run(head, "skipped", fork="friend/ops", name="gpulane requested")
    event = {
        "issue": {"number": 7, "pull_request": {"url": ""}},
        "comment": hub.add_comment(7, f"/gpulane run nightly {head}"),
    }
    assert actions.run("gpulane-requested.yml", "pull_request", actions.pull_event()).results == {}
    started, start_attempt = threading.Event(), hub.start_attempt
    hub.start_attempt = lambda *arguments: (start_attempt(*arguments), started.set())
    # Each act needs a folder of its own, and a fork's run has a token that only reads.
    rerunner = actions.beside("rerun", READ_TOKEN)

    with ThreadPoolExecutor() as pool:
        answering = pool.submit(actions.run, "gpulane-comment.yml", "issue_comment", event)
        answering.add_done_callback(lambda _: started.set())
        started.wait()
        try:
            rerun = rerunner.run("gpulane-requested.yml", "pull_request", actions.pull_event(), 2, run_id=run)
            assert rerun.conclusion == "success", rerun.log
            report = rerunner.report(2, run)
            hub.add_artifact(run, "gpulane-report-2", {"report.json": json.dumps(report)})
        finally:
            hub.finish_run(run, "success")

    assert answering.result().results == {"comment": "success"}, answering.result().log
    assert [job["id"] for job in report["jobs"]] == ["a-nightly"]
    assert (hub.checks[-1]["name"], hub.checks[-1]["conclusion"]) == ("gpulane-requested", "success")
    assert "✅" in hub.comments[-1]["body"].splitlines()[0]


def test_no_job_starts_after_too_many_real_failures(actions, repository):
    write_files(repository, {"gpulane.toml": STOPPING})
    init(repository, "github")
    edit(repository, "gpulane-lane.yml", r"fail-fast: false", "fail-fast: false\n      max-parallel: 1")
    commit(repository)

    run = actions.pull_request()

    assert run.check == "failure", run.log
    assert sorted(job["verdict"] for job in actions.report()["jobs"]) == ["cancelled", "test"], run.log
