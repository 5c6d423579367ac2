import json
import os
import subprocess

import pytest

from gpulane.model.planning import PlanRequest
from gpulane.plan.command import plan_project
from gpulane.util.git import head_commit
from support.cli import gpulane, write_files

CONFIG = """
    version = 1
    suite.always = { command = "true" }
    suite.trunk = { command = "true", on = ["main", "release/*"] }
    suite.labelled = { command = "true", on = "label:CI-slow" }
    suite.kernels = { command = "true", on = "path:src/**/*.cu" }
    suite.tagged = { command = "true", on = "tag:v*" }
    suite.faults = { command = "true", on = "manual" }
"""


def git(root, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.check_output(["git", *identity, *args], cwd=root, env=env, text=True).strip()


def commit(root, files):
    git(write_files(root, files), "add", ".")
    git(root, "commit", "-qm", "change")


@pytest.fixture
def repo(tmp_path):
    """A project in a folder of its repository, on a branch that has changed only the docs."""
    git(tmp_path, "init", "-qb", "main", "repo")
    root = tmp_path / "repo" / "project"
    commit(root, {"gpulane.toml": CONFIG, "src/a/add.cu": "1"})
    git(root, "branch", "topic")
    commit(root, {"src/a/later on main.cu": "1"})
    git(root, "switch", "-q", "topic")
    commit(root, {"README.md": "1"})
    return root


def planned(root, **request):
    plan, _ = plan_project(PlanRequest(config=root / "gpulane.toml", **request))
    return set(plan.suites) - {"always"}, " ".join(plan.warnings)


@pytest.mark.parametrize(
    ("facts", "suites"),
    [
        ({}, set()),
        ({"branch": "release/2.9"}, {"trunk"}),
        ({"branch": "mainline"}, set()),
        ({"branch": "manual"}, set()),
        ({"labels": ["docs", "ci-SLOW"]}, {"labelled"}),
        ({"suites": ["faults", "trunk"]}, {"faults", "trunk"}),
    ],
)
def test_facts_from_the_command_line(repo, facts, suites):
    assert planned(repo, base="main", **facts) == (suites, "")


@pytest.mark.parametrize("change", ["commit", "edit", "add", "move"])
def test_any_change_to_a_path_counts(repo, change):
    if change == "move":
        git(repo, "mv", "src/a/add.cu", "add.txt")
    elif change == "commit":
        commit(repo, {"src/größe.cu": "2"})
    else:
        write_files(repo, {"src/a/add.cu" if change == "edit" else "src/new.cu": "2"})
    assert planned(repo, base="main") == ({"kernels"}, "")


def test_what_a_shallow_detached_clone_cannot_tell_runs_with_a_warning(repo, tmp_path):
    git(tmp_path, "clone", "-q", "--depth=1", "--no-single-branch", f"file://{repo.parent}", "shallow")
    git(tmp_path / "shallow", "switch", "-q", "--detach")
    suites, warnings = planned(tmp_path / "shallow" / "project", base="main")
    assert suites == {"kernels", "trunk"}
    assert "--base" in warnings
    assert "--branch" in warnings


PULL = {"pull_request": {"labels": [{"name": "ci-slow"}], "base": {"sha": "0" * 40}}}


@pytest.mark.parametrize(
    ("env", "event", "suites"),
    [
        ("GITHUB_REF=refs/pull/1/merge GITHUB_HEAD_REF=main GITHUB_BASE_REF=main", PULL, {"labelled"}),
        ("GITHUB_REF=refs/heads/main GITHUB_BASE_REF=main", PULL, {"labelled"}),
        ("GITHUB_REF=refs/heads/release/2", {"before": "HEAD~1"}, {"trunk"}),
        ("GITHUB_REF=refs/heads/new", {"before": "0" * 40}, {"kernels"}),
        ("GITHUB_REF=refs/heads/queue/1", {"merge_group": {"base_sha": "HEAD~1"}}, set()),
        ("GITHUB_REF=refs/tags/v1", {}, {"tagged", "kernels"}),
        ("GITHUB_REF=refs/pull/1/merge GITHUB_BASE_REF=main", "damaged", {"labelled"}),
        ("CHANGE_ID=1 CHANGE_TARGET=main BRANCH_NAME=PR-1", {}, {"labelled"}),
        ("ghprbPullId=1 ghprbTargetBranch=main GIT_BRANCH=main", {}, {"labelled"}),
        ("BRANCH_NAME=main GIT_PREVIOUS_SUCCESSFUL_COMMIT=HEAD~1", {}, {"trunk"}),
        ("GIT_BRANCH=origin/release/2", {}, {"trunk", "kernels"}),
        ("TAG_NAME=v1 BRANCH_NAME=v1", {}, {"tagged", "kernels"}),
    ],
)
def test_facts_from_the_ci_engine(repo, tmp_path, monkeypatch, env, event, suites):
    (tmp_path / "event.json").write_text(json.dumps(event))
    if env.startswith("GITHUB_"):
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    for setting in env.split():
        monkeypatch.setenv(*setting.split("="))
    assert planned(repo)[0] == suites


@pytest.mark.parametrize("step", [["status"], ["pack-refs", "--all"], ["switch", "-q", "--detach"]])
def test_the_commit_is_known_without_git(repo, monkeypatch, step):
    git(repo, *step)
    expected = git(repo, "rev-parse", "HEAD")
    monkeypatch.setenv("PATH", str(repo))
    assert head_commit(repo) == expected


@pytest.mark.parametrize(
    ("event", "said"), [("push", ""), ("workflow_dispatch", "name one of"), ("schedule", "this schedule")]
)
def test_only_a_change_may_pass_with_no_job(tmp_path, event, said):
    config = 'version = 1\nsuite.a = { command = "true", on = ["manual", "schedule:0 4 * * *"] }'
    write_files(tmp_path, {"gpulane.toml": config, "event.json": '{"schedule": "0 3 * * *"}'})
    env = {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": event, "GITHUB_EVENT_PATH": "event.json"}
    done = gpulane("plan", "--out", "out", "--matrix", "m.json", cwd=tmp_path, env=env)
    assert (done.code, said in done.stderr) == (2 if said else 0, True)
