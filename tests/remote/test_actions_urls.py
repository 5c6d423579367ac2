"""The same triage, of what GitHub's fetcher brings."""

import pytest

from gpulane.remote.urls import triage_urls
from support.github import GitHub
from support.jenkins_logs import BROKEN_TEST, EXPIRED, SILENT

COMMIT = "ab" * 20
FAILED = "##[error]Process completed with exit code 1.\n"
STOPPED = "##[error]The operation was canceled.\n"
TOO_LONG = "The job has exceeded the maximum execution time of 1h0m0s"
LOST = "The self-hosted runner lost communication with the server."


@pytest.fixture
def hub(monkeypatch):
    with GitHub() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def test_a_run(hub):
    run = hub.add_run(COMMIT)
    hub.add_job(run, "gfx90a", "failure", EXPIRED + FAILED)
    hub.add_job(run, "gfx942", "failure", BROKEN_TEST + FAILED)
    hub.add_job(run, "b200", "cancelled", SILENT + STOPPED)
    report = triage_urls([hub.runs[run]["html_url"]])
    assert [(found.verdict, found.jobs) for found in report.findings] == [
        ("test", ("gfx942",)),
        ("infra", ("gfx90a",)),
    ]
    assert report.commit == COMMIT


@pytest.mark.parametrize(
    ("conclusion", "log", "annotations", "verdict"),
    [
        ("cancelled", SILENT + STOPPED, [], "cancelled"),
        ("cancelled", SILENT + STOPPED, [TOO_LONG], "unknown"),
        ("cancelled", None, [], "cancelled"),
        ("failure", None, [LOST], "infra"),
        ("failure", None, [], "unknown"),
    ],
)
def test_a_job_that_did_not_end_by_itself(hub, conclusion, log, annotations, verdict):
    run = hub.add_run(COMMIT, conclusion)
    hub.add_job(run, "gfx942", conclusion, log, annotations)
    assert triage_urls([hub.runs[run]["html_url"]]).verdict == verdict


@pytest.mark.parametrize(("conclusion", "verdict"), [("success", "passed"), ("failure", "test")])
def test_a_skipped_run_does_not_decide_a_pull_request(hub, conclusion, verdict):
    hub.add_pull(7, COMMIT)
    hub.add_job(hub.add_run(COMMIT, conclusion), "unit", conclusion, BROKEN_TEST + FAILED)
    hub.add_run(COMMIT, "skipped")
    report = triage_urls([f"{hub.web}/pull/7"])
    assert report.verdict == verdict
    assert "not its other checks" in report.notes[0]
