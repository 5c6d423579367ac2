import http.client
import select
import time

import pytest

from gpulane.clients.github import artifacts, client, issues
from gpulane.clients.github.client import Client, require_same_host
from gpulane.remote.urls import triage_urls
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError
from support.github import HANGING
from support.publishing import HEAD, finding, report
from support.waiting import wait_until

FAILING = report(finding(tests=("tests/test_a.py::test_x",)))


@pytest.fixture
def api(hub):
    return Client.from_env(hub.env, "acme/ops")


def end_waits_that_are_in_vain(monkeypatch):
    """Lets the client's time limit end as soon as the server has decided not to answer."""

    def getresponse(connection):
        wait_until(lambda: HANGING.is_set() or select.select([connection.sock], [], [], 0)[0], "an answer")
        if HANGING.is_set():
            HANGING.clear()
            assert connection.sock.gettimeout() == client.TIMEOUT_SECONDS
            connection.sock.settimeout(0.01)
        return wait(connection)

    wait = http.client.HTTPConnection.getresponse
    HANGING.clear()
    monkeypatch.setattr(http.client.HTTPConnection, "getresponse", getresponse)


@pytest.mark.parametrize("applied", [True, False])
@pytest.mark.parametrize("fault", [502, "drop", "hang"])
def test_a_post_with_no_answer_is_made_once(desk, hub, sleeps, monkeypatch, fault, applied):
    if fault == "hang":
        end_waits_that_are_in_vain(monkeypatch)
    hub.fail("POST", "/comments$", fault, applied=applied)
    hub.fail("POST", "/check-runs$", fault, applied=applied)
    assert desk.by_hand(FAILING).exit_code == 0
    assert (len(hub.comments), len(hub.checks), hub.checks[0]["output"]["annotations_count"]) == (1, 1, 1)


@pytest.mark.parametrize("status", [403, 429])
def test_retry_after_is_obeyed(desk, hub, sleeps, status):
    hub.rate_limit("POST", "/comments$", 45, status)
    assert desk.by_hand(FAILING).comment.result == "created"
    assert sleeps == [45]


def test_a_limit_that_names_no_time_waits_a_minute(desk, hub, sleeps):
    hub.fail("GET", "/pulls/7$", 403, message="You have exceeded a secondary rate limit.")
    desk.by_hand(FAILING)
    assert sleeps == [60]


def test_the_hourly_limit_is_waited_out_only_if_it_ends_soon(desk, hub, sleeps):
    hub.remaining = 0
    with pytest.raises(InputError, match="rate limit exceeded") as refusal:
        desk.by_hand(FAILING)
    assert (refusal.value.exit_code, sleeps, len(hub.exchanges)) == (3, [], 1)
    hub.reset = int(time.time()) + 100
    assert desk.by_hand(FAILING).exit_code == 0
    assert len(sleeps) == 1


def test_retries_end(desk, hub, sleeps):
    hub.fail("GET", "", 503, times=1000)
    with pytest.raises(InputError, match=r"503.*verdict stand"):
        desk.by_hand(FAILING)
    assert len(hub.exchanges) == len(sleeps) + 1 > 3
    assert sum(sleeps) <= 180


def test_a_reply_that_is_not_githubs_is_named(desk, hub):
    hub.fail("GET", "", 200)
    with pytest.raises(InputError, match="does not answer like GitHub"):
        desk.by_hand(FAILING)


def test_a_link_to_another_host_is_followed_on_this_one(api, hub):
    run = hub.add_run(HEAD)
    ids = [hub.add_artifact(run, "history", {}) for _ in range(3)]
    hub.page_limit, hub.url = 1, hub.storage
    assert [artifact.id for artifact in artifacts.named(api, "history")] == ids[::-1]
    assert hub.downloads == []


@pytest.mark.parametrize(
    ("api_url", "page", "accepted"),
    [
        ("", "https://github.com/a/b", True),
        ("", "https://github.com.example.org/a/b", False),
        ("", "https://github.com@example.org/a/b", False),
        ("https://git.example.org/api/v3", "https://git.example.org/a/b", True),
        ("https://git.example.org/api/v3", "https://github.com/a/b", False),
        ("https://api.acme.ghe.com", "https://acme.ghe.com/a/b", True),
        ("https://api.acme.ghe.com", "https://github.com/a/b", False),
        ("https://proxy.example.org", "https://github.com/a/b", True),
        ("https://proxy.example.org", "https://git.example.org/a/b", False),
    ],
)
def test_which_pages_belong_to_an_api(api_url, page, accepted):
    try:
        require_same_host({"GITHUB_API_URL": api_url}, page)
    except InputError:
        assert not accepted
    else:
        assert accepted


def test_artifacts_tell_forks_apart_and_are_bounded(api, hub, sleeps):
    hub.add_artifact(hub.add_run(HEAD, branch="main"), "history", {"a.json": b"own"})
    hub.add_artifact(hub.add_run(HEAD), "history", {}, expired=True)
    hub.add_artifact(hub.add_run(HEAD, branch="main", fork="x/ops"), "history", {"a": b"0" * 10**6})
    forks, own = artifacts.named(api, "history")
    assert (forks.from_fork, own.from_fork) == (True, False)
    hub.fail("GET", f"^/{own.id}$", "drop")
    assert artifacts.read_files(api, own, limit=10**4) == {"a.json": b"own"}
    with pytest.raises(ServiceError, match="more than 10,000 bytes"):
        artifacts.read_files(api, forks, limit=10**4)


def test_an_issue_is_opened_once_and_closed(api, hub, sleeps):
    hub.fail("POST", "/issues$", 504, applied=True)
    issue = issues.create(api, "f00d", title="Flaky", body="It flakes", label="flaky")
    hub.issues.append({**hub.issues[0], "number": 1, "user": {"login": "someone"}})
    issues.update(api, issue, "f00d", title="Flaky", body="Not lately", state="closed")
    assert [one["state"] for one in hub.issues] == ["closed", "open"]
    assert issues.own(api, "flaky")["f00d"].number == issue.number


TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 3, in f\nValueError: bad shape\n'
LOST = "The self-hosted runner: gpu-3 lost communication with the server. Verify the machine is running."


@pytest.fixture
def failed_run(hub, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    for name, value in {**hub.env, "NETRC": str(tmp_path / "netrc")}.items():
        monkeypatch.setenv(name, value)
    hub.add_job(hub.add_run(HEAD), "stale", "failure", log="No space left on device")
    run = hub.add_run(HEAD)
    for number in range(105):
        hub.add_job(run, f"lint {number}")
    hub.add_job(run, "unit", "failure", log=TRACEBACK + "##[error]Process completed with exit code 1.")
    hub.add_job(run, "lost", "failure", log=None, annotations=[LOST])
    return hub.runs[run]["html_url"]


@pytest.mark.parametrize("page", ["{run}", "{run}/attempts/1?pr=7", "{web}/pull/7/files#top"])
def test_a_run_is_triaged_and_published(desk, hub, failed_run, sleeps, page):
    hub.fail("GET", "/logs$", 502)
    triaged = triage_urls([page.format(run=failed_run, web=hub.web)])
    assert [(one.cause, one.jobs) for one in triaged.findings] == [
        ("exception", ("unit",)),
        ("agent-lost", ("lost",)),
    ]
    assert [download.authorization for download in hub.downloads] == [None]
    desk.by_hand(triaged)
    assert f"line 3]({hub.jobs[-2]['html_url']})" in desk.comment
    assert "`lint 0`" in desk.comment


def test_a_single_job_is_triaged(hub, failed_run):
    assert triage_urls([hub.jobs[-1]["html_url"]]).verdict == "infra"


def test_an_expired_log_is_unknown(hub, failed_run):
    hub.fail("GET", "/logs$", 410, message="Gone")
    assert triage_urls([hub.jobs[-1]["html_url"]]).verdict == "unknown"


def test_wrong_addresses(hub, failed_run):
    with pytest.raises(InputError, match="check the address"):
        triage_urls([f"{hub.web}/actions/runs/1"])
    with pytest.raises(InputError, match="no request was made"):
        triage_urls([f"{hub.storage}/acme/ops/pull/7"])
    assert hub.downloads == []
