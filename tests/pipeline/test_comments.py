"""`/gpulane` comments, against the stand-in for GitHub."""

import json

import pytest

from gpulane.pipeline.comments import Command, DeclinedError, answer_comment, parse_command, request_outputs
from support.github import GitHub
from support.publishing import HEAD, NEWER

FORK = "friend/ops"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with GitHub() as server:
        variables = {"GITHUB_REPOSITORY": "acme/ops", "GITHUB_EVENT_PATH": str(tmp_path / "event")}
        for name, value in {**server.env, **variables, "GITHUB_EVENT_NAME": "issue_comment"}.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def answer(hub, tmp_path):
    def run(comment):
        issue = {"number": 7, "pull_request": {"url": ""}}
        (tmp_path / "event").write_text(json.dumps({"issue": issue, "comment": comment}))
        return " ".join(answer_comment(0))

    return run


def push(hub, sha=HEAD, fork=None, conclusion="failure"):
    hub.add_pull(7, sha, fork=fork)
    main = hub.add_run(sha, conclusion, fork=fork, name="gpulane")
    hub.add_job(main, "cpu / cpu-unit", conclusion)
    return main, hub.add_run(sha, "skipped", fork=fork, name="gpulane requested")


@pytest.mark.parametrize(
    ("body", "command"),
    [
        ("/gpulane rerun\r\nIt was the network.", Command(())),
        ("/gpulane rerun ABCDEF0", Command((), "abcdef0")),
        (" /GPULANE run slow, py3.12 slow", Command(("slow", "py3.12"))),
        ("/gpulane run defaced", Command(("defaced",))),
        ("/gpulane run slow abcdef0", Command(("slow",), "abcdef0")),
        ("/gpulanes run slow", None),
        ("Try\n/gpulane rerun", None),
    ],
)
def test_commands_are_read_as_people_write_them(body, command):
    assert parse_command(body) == command


@pytest.mark.parametrize("rest", ["", "run", "rerun slow", "stop", "run --config=x", "run $(id)"])
def test_anything_else_gets_the_usage(rest):
    with pytest.raises(DeclinedError, match="Write `/gpulane run"):
        parse_command(f"/gpulane {rest}")


def test_without_write_access_nothing_happens(hub, answer):
    push(hub)
    hub.roles.clear()
    assert "no write access" in answer(hub.add_comment(7, "/gpulane rerun"))
    assert (hub.reruns, hub.checks, len(hub.comments)) == ([], [], 1)


@pytest.mark.parametrize(
    ("body", "state", "reply"),
    [
        ("run slow", {"fork": FORK}, "This is a fork"),
        ("rerun", {"fork": FORK}, "This is a fork"),
        (f"run slow {NEWER}", {"fork": FORK}, f"latest commit, which is {HEAD}"),
        ("rerun", {"conclusion": "success"}, "No job of"),
        ("rerun", {"conclusion": None}, "still going"),
        (f"rerun {HEAD}", {"conclusion": "action_required", "fork": FORK}, "waits for approval"),
    ],
)
def test_a_declined_request_is_told_why(hub, answer, body, state, reply):
    push(hub, **state)
    answer(hub.add_comment(7, f"/gpulane {body}"))
    assert (hub.reruns, hub.checks) == ([], [])
    assert reply in hub.comments[-1]["body"]


def test_a_commit_that_was_pushed_after_the_comment_is_not_run(hub, answer):
    push(hub)
    comment = hub.add_comment(7, "/gpulane run slow")
    push(hub, NEWER)
    assert "pushed after the comment" in answer(comment)
    assert hub.reruns == []


def test_each_attempt_learns_what_was_asked_of_it(hub, answer, tmp_path, monkeypatch):
    main, requested = push(hub, fork=FORK)
    hub.add_run(HEAD, "skipped", fork="copycat/ops", name="gpulane requested")
    answer(hub.add_comment(7, f"/gpulane run slow big {HEAD[:7]}"))
    answer(hub.add_comment(7, f"/gpulane rerun {HEAD}"))
    assert [rerun["run"] for rerun in hub.reruns] == [requested, main]

    def outputs(run, attempt):
        monkeypatch.setenv("GITHUB_RUN_ID", str(run))
        monkeypatch.setenv("GITHUB_RUN_ATTEMPT", str(attempt))
        return request_outputs().splitlines()

    (tmp_path / "event").write_text(json.dumps({"pull_request": hub.pulls[7]}))
    assert outputs(requested, 2) == ["suites=slow big", "asked=true"]
    assert outputs(requested, 3) == ["suites=slow big", "asked="]
    assert outputs(main, 2) == ["suites=", "asked=true"]
    assert outputs(main, 3) == ["suites=", "asked="]
