import os

import pytest

from gpulane.clients.jenkins import client
from gpulane.clients.jenkins.address import parse_address
from gpulane.clients.jenkins.artifacts import download_artifact, recent_builds
from gpulane.clients.jenkins.client import Controller
from gpulane.remote.urls import NoAnswerError, triage_urls
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError
from support.jenkins import TOKEN, Answer

PRIVATE = {"authorization", "cookie", "jenkins-crumb", "x-proxy-key"}


@pytest.fixture
def controller(jenkins):
    return Controller(jenkins.url, os.environ)


def private_headers(server):
    return PRIVATE & {name for request in server.requests for name in request.headers}


def test_another_controller_gets_no_credentials(jenkins, elsewhere, monkeypatch):
    monkeypatch.setenv("JENKINS_API_EXTRA_HEADERS", "X-Proxy-Key: sesame")
    build = elsewhere.add_build(result="SUCCESS")
    assert triage_urls([build.url]).verdict == "passed"
    elsewhere.public = False
    with pytest.raises(InputError, match="no credentials were sent"):
        triage_urls([build.url])
    assert not private_headers(elsewhere)


def test_credentials_without_a_url_go_nowhere(jenkins, monkeypatch):
    monkeypatch.delenv("JENKINS_URL")
    with pytest.raises(InputError, match="set JENKINS_URL="):
        triage_urls([jenkins.add_build().url])
    assert not private_headers(jenkins)


def test_a_redirect_to_another_host_carries_nothing_private(jenkins, elsewhere, monkeypatch, caplog):
    monkeypatch.setenv("JENKINS_API_EXTRA_HEADERS", "X-Proxy-Key: sesame")
    controller = Controller(jenkins.url, os.environ)
    controller.fetch_crumb()
    stored = elsewhere.add_build(artifacts={"a": b"kept in a bucket"})
    jenkins.fail("artifact/a", Answer(302, headers={"Location": f"{stored.url}artifact/b"}))
    elsewhere.fail("artifact/b", Answer(302, headers={"Location": f"{stored.url}artifact/a"}))
    assert download_artifact(controller, parse_address(jenkins.job_url("ops")), 1, "a") == b"kept in a bucket"
    assert private_headers(jenkins) == {"authorization", "cookie", "x-proxy-key"}
    assert not private_headers(elsewhere)
    assert "sesame" not in caplog.text


def test_a_redirect_loop_ends(jenkins, controller):
    url = f"{jenkins.url}loop"
    jenkins.fail("loop", *[Answer(302, headers={"Location": url})] * 40)
    with pytest.raises(ServiceError, match="TooManyRedirects"):
        controller.download(url, 100)


def test_a_redirect_within_the_host_stays_logged_in(jenkins, controller):
    moved = jenkins.add_build("new", artifacts={"a": b"here"})
    jenkins.fail("job/old", Answer(302, headers={"Location": f"{moved.url}artifact/a"}))
    assert download_artifact(controller, parse_address(jenkins.job_url("old")), 1, "a") == b"here"


def test_a_wrong_token_is_tried_once_and_not_shown(jenkins, monkeypatch):
    monkeypatch.setenv("JENKINS_API_TOKEN", "expired-0123")
    with pytest.raises(InputError, match="renew JENKINS_API_TOKEN") as caught:
        triage_urls([jenkins.add_build().url])
    assert "expired-0123" not in str(caught.value)
    assert len(jenkins.requests) == 1


def test_a_token_saved_with_its_line_end(jenkins, monkeypatch):
    monkeypatch.setenv("JENKINS_API_TOKEN", f"{TOKEN}\r\n")
    assert triage_urls([jenkins.add_build(result="SUCCESS").url]).verdict == "passed"


def test_a_token_needs_its_user(jenkins):
    with pytest.raises(InputError, match="JENKINS_USER"):
        Controller(jenkins.url, {**jenkins.env, "JENKINS_USER": ""})


def test_a_sign_in_page_is_not_taken_for_jenkins(jenkins):
    jenkins.fail("api/json", Answer(body="<html>Sign in</html>"))
    with pytest.raises(NoAnswerError, match="sign-in page"):
        triage_urls([jenkins.add_build().url])


@pytest.mark.parametrize("fault", [503, "drop", "stall"])
def test_the_library_adds_no_retries_of_its_own(jenkins, monkeypatch, fault):
    monkeypatch.setenv("GPULANE_RETRY_SECONDS", "0")
    if fault == "stall":
        monkeypatch.setattr(client, "TIMEOUT", (10, 0.2))
    jenkins.fail("api/json", fault)
    with pytest.raises(ServiceError) as caught:
        recent_builds(Controller(jenkins.url, os.environ), parse_address(jenkins.add_build().url), 5)
    assert caught.value.cause == "network"
    assert len(jenkins.requests) <= 1


def test_retries_end(jenkins, controller, monkeypatch):
    monkeypatch.setenv("GPULANE_RETRY_SECONDS", "60")
    jenkins.fail("api/json", Answer(503, headers={"Retry-After": "3600"}))
    with pytest.raises(ServiceError, match="HTTP 503"):
        recent_builds(controller, parse_address(jenkins.add_build().url), 5)


def test_builds_and_artifacts_of_a_sibling_branch(jenkins, controller):
    path = "out/päst run#1.json"
    for number, result in enumerate(["SUCCESS", "NOT_BUILT", "FAILURE"], 1):
        jenkins.add_build("ops/release%2F2.9", result=result, artifacts={path: bytes([0xFF, number])})
    release = parse_address(jenkins.add_build("ops/PR-7").url).sibling("release/2.9")
    builds = recent_builds(controller, release, 2)
    assert [(b.number, b.artifacts) for b in builds] == [(3, (path,)), (2, (path,))]
    assert download_artifact(controller, release, 2, path) == b"\xff\x02"
    assert download_artifact(controller, release, 2, "gone") is None
    assert recent_builds(controller, release.sibling("none"), 2) == []
    with pytest.raises(ServiceError, match="larger than"):
        download_artifact(controller, release, 2, path, limit=1)
