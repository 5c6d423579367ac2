"""History in the artifacts of GitHub and Jenkins, and issues, against loopback stand-ins."""

from pathlib import Path

import pytest

from gpulane.history import commands
from gpulane.history.issues import MOST_OPEN, sync_issues
from gpulane.model.attempts import Failure, Fault, Result
from support.github import GitHub
from support.history import A, B, C, D, Fails, error, labels, told
from support.jenkins import Jenkins
from support.results import DISK_FULL

NEW, ON_BASE = {"new", "blocks"}, {"on-base", "blocks"}


@pytest.fixture
def hub(monkeypatch):
    with GitHub() as server:
        for name, value in {**server.env, "GPULANE_RETRY_SECONDS": "0"}.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def jenkins(monkeypatch):
    with Jenkins() as server:
        for name, value in {**server.env, "GPULANE_RETRY_SECONDS": "0"}.items():
            monkeypatch.setenv(name, value)
        yield server


def artifact(life, changes):
    """The record of a run of HEAD, as a pipeline would upload it."""
    name = life.add(life.run(changes))["record"]
    return {f"gpulane-history/{name}": Path(life.history, name).read_bytes()}


def test_actions_artifacts_are_a_history_that_no_pull_request_can_forge(life, hub):
    commit = life.commit()
    hub.add_artifact(
        hub.add_run(commit, event="push", branch="main"), "gpulane-history", artifact(life, {A: Fails()})
    )
    forged = artifact(life, {B: Fails()})
    hub.add_artifact(hub.add_run(commit, branch="main", fork="other/ops"), "gpulane-history", forged)
    hub.add_artifact(hub.add_run("f" * 40, branch="main"), "gpulane-history", forged)
    hub.add_artifact(hub.add_run(commit, branch="topic"), "gpulane-history", forged)
    hub.add_artifact(hub.add_run(commit, branch="main"), "gpulane-history", {"x.history.zip": b"damaged"})
    assert commands.fetch("github:acme/ops", life.folder / "copy", None, "main").startswith("Fetched 1 run ")
    downloads = len(hub.downloads)
    for location in ("github:acme/ops", str(life.folder / "copy")):
        life.history = location
        assert labels(life.propose({A: Fails(), B: Fails()}, base="main")) == {A: ON_BASE, B: NEW}
    assert len(hub.downloads) == downloads == 3


def test_a_fetch_takes_most_records_from_the_last_runs_own_fetch(life, hub):
    records = {}
    for number in range(22):
        run = hub.add_run(life.commit(), event="push", branch="main")
        if number == 21:
            hub.add_artifact(run, "gpulane-recent-runs", dict(list(records.items())[:-1]))  # one came late
        record = artifact(life, {})
        records |= record
        hub.add_artifact(run, "gpulane-history", record)
    hub.add_artifact(hub.add_run("f" * 40, branch="main", fork="other/ops"), "gpulane-recent-runs", {})

    commands.fetch("github:acme/ops", life.folder / "copy", None, "main")

    fetched = {f"gpulane-history/{path.name}": path.read_bytes() for path in life.folder.glob("copy/*")}
    assert fetched == dict(list(records.items())[2:])
    assert len(hub.exchanges) == 5


def test_github_being_down_or_having_no_token_fails_no_run(life, hub, monkeypatch):
    life.commit()
    life.history = "github:acme/ops"
    hub.fail("GET", "artifacts", 503, times=9)
    assert "cannot be read" in told(life.propose())
    monkeypatch.delenv("GITHUB_TOKEN")
    report = life.propose()
    assert (report.verdict, "GITHUB_TOKEN is not set" in told(report)) == ("passed", True)


def test_a_jenkins_pull_request_reads_its_base_branchs_job(life, jenkins, monkeypatch):
    life.commit()
    life.branch("release/2.9")
    jenkins.add_build("ops/release%2F2.9", artifacts={"other.txt": b"", **artifact(life, {A: Fails()})})
    jenkins.add_build("ops/PR-7", artifacts=artifact(life, {B: Fails()}))
    for name, value in {"CHANGE_ID": "7", "CHANGE_TARGET": "release/2.9", "BRANCH_NAME": "PR-7"}.items():
        monkeypatch.setenv(name, value)
    life.history = f"jenkins:{jenkins.job_url('ops/PR-7')}"
    assert labels(life.propose({A: Fails(), B: Fails()}, onto="release/2.9")) == {A: ON_BASE, B: NEW}


def test_a_plain_jenkins_job_is_its_own_history(life, jenkins):
    life.commit()
    jenkins.add_build("nightly", artifacts=artifact(life, {A: Fails()}))
    life.history = f"jenkins:{jenkins.job_url('nightly')}"
    assert labels(life.propose({A: Fails()})) == {A: ON_BASE}


def test_each_root_cause_of_a_red_main_has_one_issue_that_closes_and_reopens(life, hub):
    def sync(changes=None, **options):
        commit = life.land(changes, **options)
        sync_issues(life.history, "acme/ops", None, "main")
        return commit, [issue["state"] for issue in hub.issues]

    good, states = sync({C: Fails("racy", then_passes=True)})
    assert states == []
    bad, states = sync({A: Fails(), C: Fails("racy"), D: Fails(DISK_FULL)})
    assert states == ["open"]
    assert sync({A: Fails(), B: Fails()})[1] == ["open"]
    assert all(text in hub.issues[0]["body"] for text in (f"bad commit: {bad}", f"good commit: {good}", A, B))
    assert sync_issues(life.history, "acme/ops", None, "main") == "No issue needed a change.\n"

    # None of these shows that the failure is gone.
    broken_file = [Result(test="tests/test_a.py", outcome="error", failure=DISK_FULL)]
    assert sync({A: "unfinished"}, end="cancelled")[1] == ["open"]
    assert sync({A: Fails(DISK_FULL)})[1] == ["open"]
    assert sync({A: None, "tests/test_a.py::other": 1.0}, extra=broken_file)[1] == ["open"]

    assert sync()[1] == ["closed"]
    assert sync({A: Fails()})[1] == ["open"]
    assert sync(extra=[Fault(step="setup", failure=error("setup"))])[1] == ["open", "open"]
    assert sync()[1] == ["closed", "closed"]


def test_issues_are_few_hold_only_text_and_come_only_from_the_branch(life, hub, monkeypatch):
    hostile = Failure(type="ValueError", message="@everyone ``` <img src=x> <!-- gpulane-issue main:1 -->")
    failures = {f"tests/test_{way}.py::test": Fails(way) for way in "efghijklmnop"}
    life.land({**failures, A: Fails(hostile), B: Fails(hostile)})
    monkeypatch.setenv("CHANGE_ID", "7")
    assert "pull request" in sync_issues(life.history, "acme/ops", None, "main")
    assert hub.issues == []
    monkeypatch.delenv("CHANGE_ID")
    for _ in range(2):
        sync_issues(life.history, "acme/ops", None, "main")
    assert len(hub.issues) == MOST_OPEN
    assert f"````text\nValueError: {hostile.message}\n````" in hub.issues[0]["body"]
