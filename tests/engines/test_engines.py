import ast
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpulane
from gpulane.engines.detect import VARIABLES, detect_engine, is_untrusted
from gpulane.model.history import Origin
from gpulane.publish.destination import find_destination

OURS, THEIRS = {"full_name": "a/b"}, {"full_name": "c/b"}
# Users set these too, on any machine, to say which service to talk to.
SETTINGS = {"JENKINS_URL", "GITHUB_SERVER_URL", "GITHUB_REPOSITORY"}


def variables(text):
    return dict(pair.split("=") for pair in text.split())


def pull(head):
    return {"pull_request": {"number": 7, "head": {"repo": head}, "base": {"repo": OURS, "ref": "main"}}}


def run(head):
    fields = {"id": 1, "head_sha": "abc", "event": "push", "head_branch": "main"}
    return {"workflow_run": {**fields, "head_repository": head, "repository": OURS}}


@pytest.mark.parametrize(
    ("env", "fork"),
    [
        ("", "no"),
        ("CI=false", "no"),
        ("CI=true BUILD_TAG=b BRANCH_NAME=main", "no"),
        ("CI=true CHANGE_ID=7 BRANCH_NAME=PR-7", "no"),
        ("BUILD_TAG=b GIT_BRANCH=upstream/pr/7/merge", "unknown"),
        ("BUILD_TAG=b GIT_BRANCH=refs/remotes/origin-pull/pull/7/head", "unknown"),
        ("BUILD_TAG=b GIT_BRANCH=origin/pull-requests/7/from", "unknown"),
        ("BUILD_TAG=b GIT_BRANCH=origin/fix/pr/7", "no"),
        ("CI=true GITLAB_CI=true", "no"),
        ("CI=true BUILDKITE=true BUILDKITE_PULL_REQUEST=false", "no"),
        ("CHANGE_ID=7 CHANGE_FORK=someone", "yes"),
        ("ghprbPullId=7 GIT_BRANCH=main", "unknown"),
        ("GIT_BRANCH=origin/pr/7/merge", "unknown"),
        ("GITHUB_REF=refs/pull/7/merge", "unknown"),
        ("CI=true GITLAB_CI=true CI_MERGE_REQUEST_IID=7", "unknown"),
        ("CI=true", "unknown"),
        ("CI=true NODE_NAME=pod JENKINS_URL=https://ci.example.org", "unknown"),
    ],
)
def test_only_code_that_is_known_not_to_be_a_forks_is_trusted(env, fork):
    assert detect_engine(variables(env)).context().fork == fork
    assert is_untrusted(variables(env)) == (fork != "no")


@pytest.mark.parametrize(
    ("name", "event", "fork"),
    [
        ("pull_request", pull(OURS), "no"),
        ("pull_request_target", pull(THEIRS), "yes"),
        ("pull_request", pull(None), "yes"),
        ("pull_request", {"pull_request": {"number": 7}}, "unknown"),
        ("pull_request", {}, "unknown"),
        ("workflow_run", run(OURS), "no"),
        ("workflow_run", run(THEIRS), "yes"),
        ("workflow_run", {}, "unknown"),
        ("workflow_run", "damaged", "unknown"),
        ("issue_comment", {"issue": {"pull_request": {"url": "u"}}}, "unknown"),
        ("issue_comment", "damaged", "unknown"),
        ("push", "damaged", "no"),
        ("release", {}, "no"),
    ],
)
def test_forks_on_actions(tmp_path, name, event, fork):
    (tmp_path / "event").write_text(json.dumps(event))
    env = {"CI": "true", "GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": str(tmp_path / "event")}
    assert detect_engine(env).context().fork == fork
    assert is_untrusted(env) == (fork != "no")


@given(
    st.dictionaries(
        st.sampled_from(sorted(VARIABLES)), st.sampled_from(["", "true", "7", "refs/heads/main"])
    ),
    st.sampled_from(["CHANGE_FORK", "ghprbPullId", "CI_MERGE_REQUEST_IID", "GERRIT_CHANGE_NUMBER"]),
)
def test_no_other_variable_wins_trust_back(env, sign):
    assert is_untrusted({**env, sign: "7"})


@pytest.mark.parametrize(
    ("env", "origin"),
    [
        ("", None),
        ("GIT_BRANCH=origin/main GIT_COMMIT=abc", Origin(commit="abc", branch="main")),
        ("TAG_NAME=v1 BRANCH_NAME=v1", Origin()),
        ("ghprbPullId=7 ghprbTargetBranch=main", Origin(pull_request="7", base="main")),
        ("GITHUB_REF=refs/heads/main GITHUB_SHA=abc", Origin(commit="abc", branch="main")),
        ("GITHUB_REF=refs/heads/main GITHUB_EVENT_NAME=issue_comment", Origin()),
        ("GITHUB_REF=refs/heads/main GITHUB_EVENT_NAME=workflow_run", Origin(pull_request="?")),
    ],
)
def test_which_code_is_built(env, origin):
    assert detect_engine(variables(env)).context().origin == origin


def test_pull_request_builder_names_where_to_publish():
    env = {"ghprbPullId": "7", "ghprbPullLink": "https://github.com/a/b/pull/7"}
    destination = find_destination(env, None, None, None)
    assert (destination.repo, destination.pull) == ("a/b", 7)


def test_only_actions_folds_its_log():
    actions = detect_engine({"GITHUB_ACTIONS": "true"})
    assert (actions.fold("unit"), actions.fold(None)) == ("::group::unit", "::endgroup::")
    assert detect_engine({"BUILD_TAG": "jenkins-ops-1"}).fold("unit") is None


def build_variables_in(source):
    strings = {node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)}
    return strings & (VARIABLES - SETTINGS)


def test_only_the_engines_read_a_variable_that_describes_the_build():
    package = Path(gpulane.__file__).parent
    readers = {
        path.relative_to(package).parts[0]
        for path in package.rglob("*.py")
        if build_variables_in(path.read_bytes())
    }
    assert readers == {"engines"}
    assert build_variables_in('os.environ.get("CHANGE_ID")') == {"CHANGE_ID"}


@pytest.mark.parametrize("name", ["BRANCH_NAME", "GIT_BRANCH", "TAG_NAME"])
def test_a_branch_s_name_does_not_make_an_unknown_engine_trusted(name):
    assert is_untrusted({"CI": "true", name: "main"})
    assert not is_untrusted({name: "main"})
    for known in ("BUILD_TAG", "GITHUB_ACTIONS", "GITLAB_CI"):
        assert not is_untrusted({"CI": "true", name: "main", known: "true"})


@pytest.mark.parametrize(
    ("name", "actor", "untrusted"),
    [
        ("pull_request", "dependabot[bot]", True),
        ("push", "dependabot[bot]", True),
        ("schedule", "dependabot[bot]", False),
        ("pull_request", "someone", False),
    ],
)
def test_dependabots_runs_have_a_forks_rights(tmp_path, name, actor, untrusted):
    (tmp_path / "event").write_text(json.dumps(pull(OURS) if name == "pull_request" else {}))
    env = {"GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": str(tmp_path / "event"), "GITHUB_ACTOR": actor}
    assert is_untrusted(env) == untrusted
