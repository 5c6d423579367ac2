"""Events, schedules, drafts and ignored paths as triggers."""

import json
from datetime import UTC, datetime

import pytest
from cronsim import CronSim
from hypothesis import given
from hypothesis import strategies as st

from gpulane.config.loading import parse_project
from gpulane.init.needs import triggers_of
from gpulane.model.planning import PlanRequest
from gpulane.plan.command import plan_project
from gpulane.plan.matrix import make_matrix
from gpulane.util.errors import InputError
from gpulane.util.schedules import for_jenkins, latest_due
from support.cli import write_files
from support.engines.machine import commit, git, new_repository

ON = {
    "pull": ["pull_request"],
    "ready": ["pull_request && !draft && base:main", "merge_group && base:main"],
    "pushed": ["push && main"],
    "nightly": ["schedule:0  3 * * *"],
    "weekly": ["schedule:0 3 * * sat"],
    "daytime": ["!schedule"],
    "manual": ["manual"],
}


def config(on, top=""):
    suites = (
        f'suite.{name} = {{ command = "true", on = {json.dumps(entries)} }}' for name, entries in on.items()
    )
    return "\n".join(["version = 1", top, *suites])


def planned(root, **request):
    return plan_project(PlanRequest(config=root / "gpulane.toml", **request))[0]


def pull(**fields):
    return {"pull_request": {"base": {"ref": "main"}, **fields}}


def at(time):
    return f"BRANCH_NAME=main BUILD_TAG=b GPULANE_TIMER={int(datetime.fromisoformat(time).timestamp())}000"


@pytest.mark.parametrize(
    ("env", "event", "suites"),
    [
        ("pull_request", pull(), "pull ready daytime"),
        ("pull_request", pull(draft=True), "pull daytime"),
        ("pull_request", pull(base={"ref": "release"}), "pull daytime"),
        ("merge_group", {"merge_group": {"base_ref": "refs/heads/main"}}, "ready daytime"),
        ("push", {}, "pushed daytime"),
        ("workflow_dispatch", {}, "pushed daytime"),
        ("schedule", {"schedule": "0 3 * * sat"}, "weekly"),
        ("schedule", {}, "nightly weekly"),
        ("CHANGE_ID=1 CHANGE_TARGET=main", None, "pull ready daytime"),
        ("BRANCH_NAME=gh-readonly-queue/main/pr-7-abc BUILD_TAG=b", None, "ready daytime"),
        ("BRANCH_NAME=main BUILD_TAG=b", None, "pushed daytime"),
        (at("2030-01-04T03:00:00Z"), None, "nightly"),
        (at("2030-01-05T03:20:00Z"), None, "nightly weekly"),
        ("", None, "pull pushed daytime"),
    ],
)
def test_a_suite_runs_on_its_own_events(tmp_path, monkeypatch, env, event, suites):
    write_files(tmp_path, {"gpulane.toml": config(ON), "event": json.dumps(event)})
    if event is not None:
        env = f"GITHUB_EVENT_NAME={env} GITHUB_EVENT_PATH={tmp_path}/event GITHUB_REF=refs/heads/main"
    for setting in env.split():
        monkeypatch.setenv(*setting.split("="))
    assert list(planned(tmp_path).suites) == suites.split()


def test_the_command_line_shows_what_an_event_would_run(tmp_path):
    write_files(tmp_path, {"gpulane.toml": config(ON)})
    assert list(planned(tmp_path, event="schedule:0 3 * * *", also=["manual"]).suites) == [
        "nightly",
        "manual",
    ]
    assert make_matrix(planned(tmp_path, event="draft", base="main")).draft
    assert not make_matrix(planned(tmp_path, event="draft", base="release")).draft
    for event in ("schedule:0 4 * * *", "schedule", "main"):
        with pytest.raises(InputError, match="--event"):
            planned(tmp_path, event=event)


def test_a_draft_runs_everything_under_a_workflow_that_would_not_run_again(tmp_path, monkeypatch):
    files = {"event": json.dumps(pull(draft=True)), ".github/workflows/gpulane.yml": "on: pull_request"}
    write_files(tmp_path, {"gpulane.toml": config(ON), **files})
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event"))
    assert "ready" in planned(tmp_path).suites


@pytest.mark.parametrize(
    ("changed", "suites"),
    [
        (["p/docs/a.rst", "p/src/README.md"], ["docs"]),
        (["p/docs/a.rst", "p/src/a.py"], ["unit", "docs"]),
        (["p/docs/a.rst", "outside.py"], ["unit", "docs"]),
        ([], ["unit", "docs"]),
    ],
)
def test_a_change_of_only_ignored_paths_runs_nothing(tmp_path, changed, suites):
    text = config({"unit": ["main", "topic"]}, 'ignore_paths = ["docs", "*.md"]')
    commit(
        new_repository(
            tmp_path, {"p/gpulane.toml": f'{text}\nsuite.docs = {{ command = "true", ignore_paths = [] }}'}
        )
    )
    git(tmp_path, "switch", "-qc", "topic")
    commit(tmp_path, dict.fromkeys(changed, "text"))
    assert list(planned(tmp_path / "p", base="main").suites) == suites
    assert "unit" in planned(tmp_path / "p", base="no-such-branch").suites


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("pull-request", 'write "pull_request"'),
        ("workflow_dispatch", 'write "manual"'),
        ("schedule", "give minute"),
        ("schedule:H 3 * * *", "give minute"),
        ("schedule:0 25 * * *", "bad hour"),
        ("schedule:0 3 * * 7", "Sunday as 0"),
        ("schedule:* * * * *", "5 minutes apart"),
        ("push && pull_request", "never hold"),
        ("push:main", "join conditions"),
        ("push and main", "join conditions"),
        ("push &&", "join conditions"),
        ("label:a || label:b", "several entries"),
        ("manual && main", "stands alone"),
        ("push && branch:main", "needs no prefix"),
    ],
)
def test_a_slip_is_an_error_and_not_a_branch(entry, message):
    with pytest.raises(InputError, match=message):
        parse_project(config({"a": [entry]}), "gpulane.toml")


def test_the_pipeline_starts_for_all_that_suites_run_on():
    triggers = triggers_of(parse_project(config(ON | {"b": ["!wip/*", "push && tag:v*"]}), ""), "main")
    assert (triggers.branches, triggers.tags, triggers.drafts) == (["main"], ["v**"], True)
    assert triggers.schedules == ["0 3 * * *", "0 3 * * sat"]
    assert "**" in triggers_of(parse_project(config({"a": ["push"]}), ""), "main").branches


FIELDS = (
    ["0", "*/20", "5,50"],
    ["*", "3", "1-5/2"],
    ["*", "1,15", "*/9"],
    ["*", "jan-mar"],
    ["*", "MON-FRI", "0"],
)


@given(st.tuples(*map(st.sampled_from, FIELDS)).map(" ".join), st.integers(1_800_000_000, 1_900_000_000))
def test_jenkins_starts_when_github_would(cron, moment):
    due = next(CronSim(cron, datetime.fromtimestamp(moment, UTC)))
    lines = for_jenkins(cron)
    # Jenkins asks that every field of a line matches.
    values = (due.minute, due.hour, due.day, due.month, due.isoweekday() % 7)
    fields = ([field.split(",") for field in line.split()] for line in lines)
    assert any(all({"*", str(v)} & set(f) for v, f in zip(values, line, strict=True)) for line in fields)
    assert latest_due([cron, "59 23 31 12 *"], due.timestamp() + 5) == (cron,)


def test_a_suites_own_runner_replaces_the_targets(tmp_path):
    text = """
        version = 1
        target.gfx942.runner = "mi300"
        target.b200.runner = "b200"
        suite.unit.command = "true"
        suite.big = { command = "true", runner = { mi300x = ["mi300", "8gpu"] } }
        suite.odd = { command = "true", runner = "pool" }
    """
    plan = planned(write_files(tmp_path, {"gpulane.toml": text}))
    runners = {slot.name: " ".join(slot.runner) for lane in make_matrix(plan).lanes for slot in lane.jobs}
    assert runners == {
        "gfx942-unit": "mi300",
        "gfx942-big": "mi300 8gpu",
        "gfx942-odd": "pool",
        "b200-unit": "b200",
        "b200-big": "b200",
        "b200-odd": "pool",
    }
    assert [warning.split()[0] for warning in plan.warnings] == ["suite.odd.runner"]
