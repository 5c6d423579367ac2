import json
import os
import subprocess
import time

import pytest

from gpulane.clients.github import client
from gpulane.report.formats.document import render_json
from gpulane.util.errors import InputError
from support.cli import gpulane
from support.github import BOT, READ_TOKEN, USER_TOKEN, GitHub
from support.github_data import BASE_SHA
from support.publishing import HEAD, NEWER, OLD, Desk, finding, report, summary

FAILING = report(finding(tests=("tests/test_a.py::test_x",)))


def writes(hub):
    return [one for one in hub.exchanges if one.verb != "GET" and one.template]


def test_one_comment_goes_from_red_to_green(desk, hub):
    assert desk.by_hand(FAILING).comment.result == "created"
    assert desk.comment.startswith("### ❌ Possibly your change")
    hub.add_pull(7, NEWER)
    assert desk.by_hand(report(commit=NEWER)).comment.result == "updated"
    assert desk.comment.startswith("### ✅ Passed")
    assert [(check["head_sha"], check["conclusion"]) for check in hub.checks] == [
        (HEAD, "failure"),
        (NEWER, "success"),
    ]


def test_publishing_again_writes_nothing(desk, hub):
    desk.by_hand(FAILING)
    before = len(writes(hub))
    outcome = desk.by_hand(FAILING)
    assert (outcome.comment.result, outcome.check.result) == ("unchanged", "unchanged")
    assert len(writes(hub)) == before


def test_a_check_that_passes_again_is_posted_again(desk, hub):
    for content in (report(), FAILING, report()):
        desk.by_hand(content)
    assert [check["conclusion"] for check in hub.checks] == ["success", "failure", "success"]


@pytest.mark.parametrize("token", ["app-token", USER_TOKEN])
def test_copies_of_the_comment_by_others_are_left_alone(desk, hub, token):
    env = {"GITHUB_TOKEN": token}
    desk.by_hand(FAILING, env)
    original = hub.comments.pop()["body"]
    others = [{"login": "someone", "type": "User"}, {"login": "other[bot]", "type": "Bot"}, None]
    for user in others:
        hub.add_comment(7, original, user)
    hub.add_comment(7, f"{original}\nquoted by another workflow", BOT)
    for _ in range(230):
        hub.add_comment(7, "+1")
    assert [desk.by_hand(one, env).comment.result for one in (FAILING, report())] == ["created", "updated"]
    assert [comment["body"] for comment in hub.comments[:3]] == [original] * 3
    assert len(hub.comments) == 235


def test_another_app_finds_its_own_comment(desk, hub):
    hub.tokens["jenkins-app"] = ({"login": "jenkins[bot]", "type": "Bot"}, {"pull-requests", "checks"})
    for content in (FAILING, report()):
        desk.by_hand(content, {"GITHUB_TOKEN": "jenkins-app"})
    assert "Passed" in desk.comment


def test_doubles_are_removed_and_names_are_kept_apart(desk, hub):
    desk.by_hand(FAILING)
    hub.add_comment(7, desk.comment, BOT)
    desk.by_hand(FAILING, name="nightly")
    desk.by_hand(report())
    assert [comment["body"][:5] for comment in hub.comments] == ["### ✅", "### ❌"]


def test_an_older_commit_never_replaces_a_newer(desk, hub):
    hub.add_commit(OLD)
    desk.by_hand(FAILING)
    assert desk.by_hand(report(commit=OLD)).comment.result == "skipped"
    hub.add_pull(7, NEWER)
    assert desk.by_hand(report(commit=OLD)).comment.result == "skipped"
    assert "❌" in desk.comment
    assert [check["head_sha"] for check in hub.checks] == [HEAD]


def test_a_push_during_publishing_keeps_its_result(desk, hub, monkeypatch):
    desk.by_hand(report())
    newer = desk.comment.replace(HEAD, NEWER)
    hub.fail("PATCH", "/comments/", 503)

    def meanwhile(seconds):
        hub.add_pull(7, NEWER)
        hub.comments[0]["body"] = newer

    monkeypatch.setattr(time, "sleep", meanwhile)
    assert desk.by_hand(FAILING).comment.result == "skipped"
    assert desk.comment == newer


def test_an_unknown_commit_does_not_replace_the_heads_result(desk):
    desk.by_hand(FAILING)
    outcome = desk.by_hand(report(commit="d4" * 20))
    assert "--commit" in outcome.comment.detail
    assert "❌" in desk.comment
    assert desk.by_hand(report(commit="d4" * 20), commit=HEAD[:8]).commit == HEAD
    assert "✅" in desk.comment


def test_a_first_result_for_an_older_commit_says_so(desk, hub):
    hub.add_commit(OLD)
    desk.by_hand(report(commit=OLD))
    assert "not the pull request's latest commit" in desk.comment


def test_githubs_merge_commit_counts_as_the_head(desk, hub):
    hub.add_commit(NEWER, [BASE_SHA, HEAD])
    desk.by_hand(report(commit=NEWER))
    assert hub.checks[0]["head_sha"] == HEAD
    assert "latest commit" not in desk.comment


def test_a_pull_request_event_needs_no_flags(desk, hub):
    env = desk.event("pull_request", {"pull_request": hub.pulls[7]})
    outcome = desk.publish(report(commit=NEWER), {**env, "GITHUB_SHA": NEWER, "GITHUB_RUN_ID": "55"})
    assert (outcome.pr, outcome.commit) == (7, HEAD)
    assert f"({hub.web}/actions/runs/55)" in desk.comment


def jenkins(hub, number):
    return {
        "CHANGE_ID": "7",
        "CHANGE_URL": f"{hub.web}/pull/7",
        "BUILD_URL": f"https://ci.example.org/job/ops/job/PR-7/{number}/",
        "BUILD_NUMBER": str(number),
    }


def git(*args):
    who = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    return subprocess.check_output(["git", *who, *args], text=True, stdin=subprocess.DEVNULL).strip()


@pytest.mark.parametrize("known", [False, True])
def test_the_checkout_orders_commits_that_are_not_the_head(desk, hub, known):
    git("init", "-q")
    commits = [git("commit-tree", git("mktree"), "-m", "first")]
    for _ in range(2):
        commits.append(git("commit-tree", git("mktree"), "-m", "next", "-p", commits[-1]))
    for commit in commits if known else ():
        hub.add_commit(commit)
    results = [desk.by_hand(report(commit=commits[n])).comment.result for n in (1, 0, 2)]
    assert results == ["created", "skipped", "updated"]
    assert "the pull request's latest commit" in desk.comment


@pytest.fixture(params=[403, 404])
def bare(request, hub):
    """A GitHub that knows only the pull request and its comments. Gives the variables of a token for it."""
    for verb in ("GET", "POST"):
        hub.fail(verb, r"^(?!.*/pulls/7$|.*/issues/)", request.param, times=999)
    return {"GITHUB_TOKEN": USER_TOKEN}


def test_a_token_that_can_only_comment_keeps_one_comment(desk, hub, bare, sleeps):
    hub.fail("POST", "/comments$", 502, applied=True)
    assert desk.by_hand(FAILING, bare).comment.result == "created"
    copy = desk.comment
    hub.add_comment(7, copy, {"login": "copycat", "type": "User"})
    hub.comments.reverse()
    outcome = desk.by_hand(report(), bare)
    assert (outcome.exit_code, outcome.comment.result, outcome.check.result) == (0, "updated", "skipped")
    assert [comment["body"][:5] for comment in hub.comments] == [copy[:5], "### ✅"]


def test_a_renewed_token_of_an_unnamed_account_leaves_one_comment(desk, hub, bare):
    hub.tokens["renewed"] = hub.tokens[USER_TOKEN]
    desk.by_hand(FAILING, bare)
    assert desk.by_hand(report(), {"GITHUB_TOKEN": "renewed"}).comment.result == "updated"
    assert desk.comment.startswith("### ✅")


def test_a_refused_check_is_a_failure_where_there_is_no_comment(desk, bare):
    assert desk.by_hand(FAILING, bare, pull=None, commit=HEAD).exit_code == 3


def test_jenkins_own_merge_commit_is_traced_to_the_pull_request(desk, hub):
    git("init", "-q")
    tree = git("mktree")
    base = git("commit-tree", tree, "-m", "base")
    first = git("commit-tree", tree, "-m", "first", "-p", base)
    second = git("commit-tree", tree, "-m", "second", "-p", first)
    merges = [git("commit-tree", tree, "-m", "merge", "-p", head, "-p", base) for head in (first, second)]
    hub.add_commit(first)
    hub.add_pull(7, second)
    desk.publish(report(finding(), commit=merges[1]), {**jenkins(hub, 2), "GITHUB_TOKEN": USER_TOKEN})
    # A replay of the older build has the higher number.
    desk.publish(report(commit=merges[0]), {**jenkins(hub, 3), "GITHUB_TOKEN": USER_TOKEN})
    assert [(one["sha"], one["state"]) for one in hub.statuses] == [(second, "failure")]
    assert "❌" in desk.comment
    assert "(https://ci.example.org/job/ops/job/PR-7/2/console)" in desk.comment


def test_an_earlier_build_of_the_same_commit_does_not_replace_a_later(desk, hub):
    desk.publish(FAILING, jenkins(hub, 10))
    outcome = desk.publish(report(), jenkins(hub, 9))
    assert (outcome.comment.result, outcome.check.result) == ("skipped", "skipped")
    assert desk.publish(report(), jenkins(hub, 11)).comment.result == "updated"


def test_a_jenkins_build_with_no_report_takes_the_green_away(desk, hub):
    desk.publish(report(), jenkins(hub, 1))
    assert desk.publish(None, jenkins(hub, 2)).verdict == "unknown"
    assert "no readable report" in desk.comment


@pytest.mark.parametrize("remote", ["git@github.com:acme/ops.git", "https://github.com/acme/ops"])
def test_a_branch_build_gets_only_a_check(desk, hub, remote):
    desk.publish(
        FAILING, {"BUILD_URL": "https://ci.example.org/job/main/4/", "GIT_URL": remote, "GIT_COMMIT": HEAD}
    )
    assert (len(hub.checks), hub.comments) == (1, [])


def test_an_enterprise_token_is_not_sent_to_the_default_host(desk, hub, monkeypatch):
    monkeypatch.setattr(client, "PUBLIC_API", hub.url)
    env = {**jenkins(hub, 1), "CHANGE_URL": "https://git.example.org/acme/ops/pull/7", "GITHUB_API_URL": ""}
    with pytest.raises(InputError, match="set GITHUB_API_URL"):
        desk.publish(FAILING, env)
    branch = {
        "BUILD_URL": env["BUILD_URL"],
        "GIT_URL": "git@git.example.org:acme/ops.git",
        "GITHUB_API_URL": "",
    }
    with pytest.raises(InputError, match="set GITHUB_API_URL"):
        desk.by_hand(FAILING, branch)
    assert hub.exchanges == []


def test_enterprise_server(tmp_path):
    with GitHub("/api/v3") as hub:
        hub.add_pull(7, HEAD)
        hub.page_limit = 1
        hub.add_comment(7, "first")
        hub.tokens["own-app"] = ({"login": "own[bot]", "type": "Bot"}, {"pull-requests", "checks"})
        desk, env = Desk(hub, tmp_path), {"GITHUB_TOKEN": "own-app", "GITHUB_API_URL": f"{hub.url}/"}
        assert [desk.by_hand(one, env).comment.result for one in (FAILING, report())] == [
            "created",
            "updated",
        ]


@pytest.mark.parametrize(
    ("kind", "conclusion", "state"),
    [
        ("build/compile", "failure", "failure"),
        ("infra/network", "failure", "error"),
        ("unknown", "failure", "error"),
        ("cancelled", "cancelled", "error"),
    ],
)
def test_only_a_pass_passes_the_check(desk, hub, kind, conclusion, state):
    desk.by_hand(report(finding(kind)))
    desk.by_hand(report(finding(kind)), {"GITHUB_TOKEN": USER_TOKEN}, name="other")
    assert (hub.checks[0]["conclusion"], hub.statuses[0]["state"]) == (conclusion, state)


def test_the_check_points_into_the_change(desk, hub):
    frame = 'File "/opt/venv/lib/python3.12/site-packages/tinyops/norm.py", line 31, in rms'
    desk.by_hand(report(finding(lines=[frame], tests=("tests/test_a.py::test_x",))))
    (annotation,) = hub.annotations[hub.checks[0]["id"]]
    assert (annotation["path"], annotation["start_line"]) == ("src/tinyops/norm.py", 31)
    assert "`src/tinyops/norm.py:31`, in a file that this pull request changes" in desk.comment


def test_ten_thousand_failures_fit(desk, hub):
    one = finding()
    tests = (f"tests/test_{n}.py::test_é" for n in range(10_000))
    many = [finding(summary=f"誤差 {test}", tests=(test,), repro=one.summary * 80) for test in tests]
    outcome = desk.by_hand(report(*many, finding("infra/disk-full", "No space left")))
    assert outcome.exit_code == 0
    assert "10,000 test failures" in desk.comment
    assert "No space left" in desk.comment
    assert hub.checks[0]["output"]["annotations_count"] == 50


def test_a_read_only_token_fails_and_says_what_it_needs(desk):
    outcome = desk.by_hand(FAILING, {"GITHUB_TOKEN": READ_TOKEN})
    assert outcome.exit_code == 3
    assert "write access to pull-requests" in outcome.as_text()


def test_the_check_is_posted_though_the_comment_fails(desk, hub):
    hub.fail("POST", "/comments$", 403, message="Unable to create comment because issue is locked.")
    outcome = desk.by_hand(FAILING)
    assert (outcome.comment.result, outcome.check.result) == ("failed", "created")


def test_text_that_cannot_be_encoded_and_absurd_numbers_are_published(desk):
    odd = "a\ud800\x00.py"
    document = json.loads(render_json(report(finding(), jobs=[summary("a-b"), summary("c-d")])))
    document["findings"][0] |= {"summary": odd, "tests": [odd], "jobs": [odd], "repro": odd, "labels": [odd]}
    document["findings"][0]["evidence"] = [{"source": odd, "line": 10**400, "text": f"{odd}:0: x"}]
    document["jobs"][0] |= {"target": odd, "counts": {"passed": -(10**400)}}
    assert desk.by_hand(json.dumps({**document, "notes": [odd], "commit": "../../user"})).exit_code == 0


def test_secrets_in_a_report_are_hidden(desk, hub):
    hub.tokens["plain_word_42"] = hub.tokens["app-token"]
    document = json.loads(render_json(FAILING))
    document["findings"][0]["summary"] = "plain_word_42 ghp_" + "x" * 36
    desk.by_hand(json.dumps(document), {"GITHUB_TOKEN": "plain_word_42"})
    assert "`*** ***`" in desk.comment
    assert "plain_word_42" not in json.dumps([hub.checks, hub.annotations])


@pytest.mark.parametrize(
    "change",
    [
        {"verdict": "passed"},
        {"findings": []},
        {"verdict": "passed", "findings": [], "counts": {"failed": 1}},
        {"findings": [{"verdict": "passed", "summary": "x", "action": "", "fingerprint": "f"}]},
    ],
)
def test_a_report_that_contradicts_itself_is_not_green(desk, change):
    assert desk.by_hand(json.dumps({**json.loads(render_json(FAILING)), **change})).verdict != "passed"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "holds no report.json"),
        ("", "not a gpulane report"),
        ("[" * 100_000, "not a gpulane report"),
        ('{"verdict": "fine", "findings": []}', "not a gpulane report"),
        ('{"schema_version": 99}', "upgrade"),
    ],
    ids=["missing", "empty", "deep", "verdict", "newer"],
)
def test_a_bad_report_is_refused_before_any_request(desk, hub, content, message):
    with pytest.raises(InputError, match=message):
        desk.by_hand(content)
    assert hub.exchanges == []


@pytest.mark.parametrize(
    ("request_", "env", "message"),
    [
        ({"repo": "acme/../x"}, {}, "OWNER/NAME"),
        ({"repo": None}, {}, "--repo"),
        ({"pull": None}, {}, "--pr"),
        ({"pull": 8}, {}, "no pull request 8"),
        ({"commit": "main"}, {}, "--commit"),
        ({"name": "a --> b"}, {}, "--name"),
        ({"rerun": True}, {}, "workflow_run"),
        ({"wait_seconds": 60}, {}, "--rerun"),
        ({}, {"GITHUB_TOKEN": ""}, "GITHUB_TOKEN is not set"),
        ({}, {"GITHUB_TOKEN": "a\nb"}, "set it again"),
        ({}, {"GITHUB_TOKEN": "revoked"}, "Bad credentials; check GITHUB_TOKEN"),
        ({}, {"GITHUB_API_URL": "127.0.0.1"}, "GITHUB_API_URL"),
    ],
)
def test_wrong_usage(desk, request_, env, message):
    with pytest.raises(InputError, match=message):
        desk.by_hand(FAILING, env, **request_)


def test_from_a_log_to_a_comment_on_the_command_line(hub, tmp_path):
    log = b'Traceback (most recent call last):\n  File "a.py", line 1, in f\nValueError: caf\xc3\xa9\n'
    triaged = gpulane(
        "triage", "-", "--json", cwd=tmp_path, stdin=log + b"##[error]Process completed with exit code 1.\n"
    )
    (tmp_path / "report.json").write_text(triaged.stdout, encoding="utf-16")
    preview = gpulane("publish", ".", "--dry-run", cwd=tmp_path, env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert (preview.code, hub.exchanges) == (0, [])
    done = gpulane("publish", ".", "--repo", "acme/ops", "--pr", "7", "--json", cwd=tmp_path, env=hub.env)
    assert (done.code, done.json["verdict"], done.json["comment"]["result"]) == (0, "test", "created")
    assert all("`ValueError: café`" in text for text in (preview.stdout, hub.comments[0]["body"]))
    assert os.listdir(tmp_path) == ["report.json"]
