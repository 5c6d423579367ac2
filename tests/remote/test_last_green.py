"""A URL's log is read beside the same job's last green run."""

import pytest

from gpulane.remote.urls import triage_urls
from support.github import GitHub
from support.jenkins import Answer, Stage, Step, failing

COMMIT = "ab" * 20
NOISE = "curl: (6) Could not resolve host: stats.example\n"
RED = f"{NOISE}top-1 is 71.2\n"
FAILED = "##[error]Process completed with exit code 1.\n"


@pytest.fixture
def hub(monkeypatch):
    with GitHub() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.parametrize(
    ("earlier", "job", "verdict"),
    [
        ({"conclusion": "success"}, "unit", "unknown"),
        ({"conclusion": "success", "branch": "main", "event": "push"}, "unit", "unknown"),
        ({"conclusion": "success"}, "another job", "infra"),
        ({"conclusion": "success", "name": "Nightly"}, "unit", "infra"),
        ({"conclusion": "success", "fork": "guest/ops"}, "unit", "infra"),
        ({"conclusion": "failure"}, "unit", "infra"),
    ],
)
def test_on_actions(hub, earlier, job, verdict):
    hub.add_job(hub.add_run("cd" * 20, **earlier), job, "success", NOISE)
    run = hub.add_run(COMMIT)
    hub.add_job(run, "unit", "failure", RED + FAILED)
    report = triage_urls([hub.runs[run]["html_url"]])
    assert report.verdict == verdict
    assert any("last green run" in note for note in report.notes) == (verdict == "unknown")


def test_a_green_run_whose_log_is_gone(hub):
    hub.add_job(hub.add_run("cd" * 20, "success"), "unit", "success", None)
    run = hub.add_run(COMMIT)
    hub.add_job(run, "unit", "failure", RED + FAILED)
    report = triage_urls([hub.runs[run]["html_url"]])
    assert report.verdict == "infra"
    assert any("was not compared" in note for note in report.notes)


@pytest.mark.parametrize(("result", "verdict"), [("SUCCESS", "unknown"), ("UNSTABLE", "infra")])
def test_on_jenkins(jenkins, result, verdict):
    green = jenkins.add_build("lab/ops/main", Stage("Test", Step(NOISE)), result=result, console=NOISE)
    report = triage_urls([jenkins.add_build("lab/ops/main", Stage("Test", failing(RED))).url])
    assert report.verdict == verdict
    assert len(jenkins.asked(f"/{green.number}/consoleText")) == (verdict == "unknown")


def test_jenkins_refuses_the_green_build(jenkins):
    jenkins.fail("lastStableBuild", Answer(403))
    assert (
        triage_urls([jenkins.add_build("lab/ops/main", Stage("Test", failing(RED))).url]).verdict == "infra"
    )
