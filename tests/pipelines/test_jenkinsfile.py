"""The generated Jenkinsfile, under real Groovy."""

import re
from datetime import datetime
from functools import partial

import pytest

from support.cli import write_files
from support.engines.configs import BY_EVENT, STOPPING
from support.engines.jenkinsfile import run_jenkinsfile
from support.engines.machine import commit, git, init, new_repository, quick_install
from support.jenkins import TOKEN, USER, Jenkins
from support.page import missing_logs

AGENTS = {"any": [], "gpu-1": ["big", "linux"], "gpu-2": ["big", "linux"]}
ONE_COMMAND = 'version = 1\n[suite.smoke]\ncommand = "true"\n'
OUTAGE = "[suite.outage]\ncommand = \"echo 'curl: (6) Could not resolve host: example.org'; exit 6\"\n"
PRIVATE_IMAGE = """
[image.ci]
ref = "example.org/ci"
login = { username_env = "REGISTRY_USER", password_env = "REGISTRY_PASSWORD" }
container.secrets = ["HF_TOKEN"]
"""
PARAMETERS = {"parameters": ["GPULANE_SUITES", "GPULANE_TARGETS"]}
ON_MAIN = {
    **dict.fromkeys(("CHANGE_ID", "CHANGE_URL", "CHANGE_BRANCH", "CHANGE_TARGET")),
    "BRANCH_NAME": "main",
}
IMAGE_SECRETS = {"REGISTRY_USER": "ci", "REGISTRY_PASSWORD": "secret", "HF_TOKEN": "token"}

# Checked against the script security plugin's list of what the sandbox allows. Check any that you add.
SANDBOX_METHODS = {"add", "call", "collect", "each", "every", "join", "toString", "trim"}
SANDBOX_METHODS |= {
    "addAll",
    "any",
    "getBuildCauses",
    "currentTimeMillis",
    "randomUUID",
    "contains",
    "startsWith",
}


def secrets_of(command):
    return {name: value for name, value in command["env"].items() if not name.startswith("LANE_")}


@pytest.fixture
def build(repository, tmp_path, hub, marks):
    """Builds a pull request with these changes, which main has moved on from."""

    def run(changes=None, env=None, agents=AGENTS, credentials=None, **options):
        commit(repository)
        git(repository, "checkout", "--quiet", "-B", "topic")
        hub.add_pull(7, commit(repository, changes))
        git(repository, "checkout", "--quiet", "main")
        hub.add_commit(commit(repository, {"other.txt": "Someone else's work"}))
        variables = {
            **quick_install(tmp_path),
            "MARKS": str(marks),
            "GITHUB_API_URL": hub.url,
            "REMOTE_URL": f"{hub.site}/acme/ops.git",
            "JENKINS_URL": f"{hub.site}/jenkins/",
            "BRANCH_NAME": "PR-7",
            "CHANGE_ID": "7",
            "CHANGE_URL": f"{hub.site}/acme/ops/pull/7",
            "CHANGE_BRANCH": "topic",
            "CHANGE_TARGET": "main",
            **(env or {}),
        }
        return run_jenkinsfile(
            repository / "Jenkinsfile",
            tmp_path / "jenkins",
            agents=agents,
            env={name: value for name, value in variables.items() if value},
            credentials={
                "gpulane-github": ["ci", hub.env["GITHUB_TOKEN"]],
                "REGISTRY_PASSWORD": ["ci", "secret"],
                "HF_TOKEN": "token",
                **(credentials or {}),
            },
            watched=[*IMAGE_SECRETS, "GITHUB_TOKEN"],
            **options,
        )

    return run


def test_a_lost_agent_is_replaced_and_the_build_is_green(build, repository, hub, marks):
    init(repository, "jenkins")

    done = build(mishaps=[{"during": "gpulane run", "kind": "lose", "times": 1}])

    assert done.result == "SUCCESS", done.log
    assert done.stages == ["plan", "prepare built", "built-unit", "cpu-smoke", "report"]
    assert done.properties == [{"disableConcurrentBuilds": {"abortPrevious": True}}, PARAMETERS]
    assert [command["agent"] for command in done.ran("gpulane run")] == ["gpu-1", "gpu-2", "any"]
    assert (marks / "builds").read_text() == "built\n"
    assert [case["failed"] for case in done.junit] == [False] * 4
    assert not list(done.archive.glob("**/*.artifact"))
    assert len(list(done.archive.glob("history/*.history.zip"))) == 1
    assert "✅" in hub.comments[0]["body"].splitlines()[0]


def test_only_retryable_jobs_are_rerun_and_only_once(build, repository, hub, marks):
    init(repository, "jenkins", rerun=True)
    (marks / "outage").touch()
    config = (repository / "gpulane.toml").read_text().replace('"true"', "\"python3 -c 'assert 1 == 2'\"")

    done = build({"gpulane.toml": f'{config}{OUTAGE}targets = ["cpu"]'})

    assert done.result == "FAILURE", done.log
    runs = [(run["env"]["LANE_JOBS"], run["agent"], run["code"]) for run in done.ran("gpulane run")]
    assert sorted(runs) == [
        ("--job=built-unit", "gpu-1", 3),
        ("--job=built-unit", "gpu-2", 0),
        ("--job=cpu-outage", "any", 3),
        ("--job=cpu-outage", "any", 3),
        ("--job=cpu-smoke", "any", 1),
    ]
    assert {path.name: path.read_text() for path in marks.iterdir()} == {"builds": "built\n", "runs": "run\n"}
    verdicts = {job["id"]: job["verdict"] for job in done.report["jobs"]}
    assert verdicts == {"built-unit": "passed", "cpu-outage": "infra", "cpu-smoke": "test"}
    assert done.caught == ["gpulane ended with exit code 1"]  # left to the report, unlike the outage
    assert sum(case["failed"] for case in done.junit) == 2
    assert "AssertionError" in hub.comments[0]["body"]
    assert missing_logs(done.archive) == []


def test_retries_are_bounded_reruns_are_opt_in_and_a_fork_gets_no_credentials(build, repository):
    write_files(repository, {"gpulane.toml": ONE_COMMAND + OUTAGE + PRIVATE_IMAGE})
    init(repository, "jenkins")

    done = build(
        env={"CHANGE_FORK": "stranger"},
        agents=AGENTS | {"spare": []},
        mishaps=[{"during": "gpulane run", "kind": "lose", "times": 3}],
    )

    assert done.result == "FAILURE", done.log
    runs = done.ran("gpulane run")
    assert [run["env"]["LANE_JOBS"] for run in runs] == ["--job=local-smoke"] * 3 + ["--job=local-outage"]
    assert [job["verdict"] for job in done.report["jobs"]] == ["unknown", "infra"]
    assert [secrets_of(run) for run in runs] == [{}] * 4


def test_an_aborted_build_of_a_branch_reports_what_it_has(build, repository, hub):
    write_files(repository, {"gpulane.toml": ONE_COMMAND + "shards = 2"})
    init(repository, "jenkins")

    done = build(
        env=ON_MAIN,
        mishaps=[{"during": "gpulane run", "kind": "abort", "times": 1}],
    )

    assert (done.result, done.properties, done.caught) == ("ABORTED", [PARAMETERS], []), done.log
    assert [case["failed"] for case in done.junit] == [False, True]
    assert [check["head_sha"] for check in hub.checks] == [git(repository, "rev-parse", "main")]


def test_a_build_of_the_head_alone_knows_its_changed_paths(build, repository):
    docs = '[suite.docs]\ncommand = "false"\non = ["path:docs", "path:other.txt"]'
    write_files(repository, {"gpulane.toml": f'{ONE_COMMAND}on = "path:src"\n{docs}'})
    init(repository, "jenkins")

    done = build({"src/ops.py": ""}, merges=False)

    assert (done.result, done.stages) == ("SUCCESS", ["plan", "local-smoke", "report"]), done.log


def test_a_rerun_may_return_to_the_built_in_node(build, repository):
    write_files(repository, {"gpulane.toml": "version = 1\n" + OUTAGE})
    init(repository, "jenkins", runner="linux", rerun=True)

    done = build(agents={"built-in": ["linux"]})

    assert [run["agent"] for run in done.ran("gpulane run")] == ["built-in"] * 2, done.log


def test_private_submodules_are_fetched_but_not_for_a_fork(build, repository, tmp_path):
    commit(new_repository(tmp_path / "private", {"kernel.h": ""}))
    git(repository, "-c", "protocol.file.allow=always", "submodule", "add", str(tmp_path / "private"), "deps")
    write_files(repository, {"gpulane.toml": ONE_COMMAND.replace("true", "test -f deps/kernel.h")})
    init(repository, "jenkins")

    # A fork could point a submodule at a server of its own, which would then be sent the credentials.
    assert "Could not check out" in build(env={"CHANGE_FORK": "stranger"}).log
    done = build()

    assert done.result == "SUCCESS", done.log


def test_labels_that_nothing_serves_end_at_once_and_others_at_the_limit(build, repository, tmp_path):
    targets = "".join(
        f'[target.{name}]\narch = "cpu"\nrunner = {labels}\n'
        for name, labels in {"typo": ["big", "linx"], "full": ["cloud"], "fine": ["big"]}.items()
    )
    write_files(repository, {"gpulane.toml": f'queue_timeout = "90m"\n{ONE_COMMAND}{targets}'})
    assert "gpulane-jenkins" in init(repository, "jenkins")

    with Jenkins() as jenkins:
        jenkins.add_node("gpu-1", "big", "linux")
        jenkins.cloud_labels = ["cloud"]
        jenkins.add_job("ops/PR-7")
        done = build(
            env={"JENKINS_URL": jenkins.url, "JOB_URL": jenkins.job_url("ops/PR-7")},
            credentials={"gpulane-jenkins": [USER, TOKEN]},
        )

    assert (done.result, done.waited, done.report["verdict"]) == ("FAILURE", [90], "infra"), done.log
    assert {job["id"]: job["verdict"] for job in done.report["jobs"]}["fine-smoke"] == "passed"
    found = {finding["jobs"][0]: finding for finding in done.report["findings"]}
    assert {finding["cause"] for finding in found.values()} == {"no-runner"}
    assert "big, linx" in found["typo-smoke"]["summary"]
    assert "cloud" in found["full-smoke"]["summary"]


def test_a_runner_may_be_an_expression(build, repository):
    target = '[target.cpu]\nrunner = ["big", "(gfx908 || big) && !vm"]\n'
    write_files(repository, {"gpulane.toml": ONE_COMMAND + target})
    init(repository, "jenkins")
    done = build()
    assert (done.result, done.report["verdict"]) == ("SUCCESS", "passed"), done.log


def test_history_is_read_from_a_controller_that_needs_a_login(build, repository):
    write_files(repository, {"gpulane.toml": ONE_COMMAND + 'on = "main"'})
    said = init(repository, "jenkins")

    with Jenkins() as jenkins:
        jenkins.add_job("ops/PR-7")
        done = build(
            env={"JENKINS_URL": jenkins.url, "JOB_URL": jenkins.job_url("ops/PR-7")},
            credentials={"gpulane-jenkins": [USER, TOKEN]},
        )

    assert jenkins.asked("PR-7")
    assert "Jenkins refused" not in done.log
    assert "gpulane-jenkins" in said


def test_a_broken_config_is_reported(build, repository, hub):
    init(repository, "jenkins")

    done = build({"gpulane.toml": ONE_COMMAND + "shard = 2"})

    assert (done.result, done.report["verdict"]) == ("FAILURE", "build"), done.log
    assert [case["failed"] for case in done.junit] == [True]
    assert "suite.smoke.shard" in hub.comments[0]["body"]


def test_each_stage_gets_its_credentials_and_publishing_decides_nothing(build, repository, hub, tmp_path):
    kept = 'command = "echo $PHRASE > said.txt"\nsecrets = "PHRASE"\nartifacts = "*.txt"'
    config = ONE_COMMAND.replace('command = "true"', kept)
    write_files(repository, {"it's here/gpulane.toml": config + PRIVATE_IMAGE})
    init(repository / "it's here", "jenkins")
    hub.fail("GET", "", 401, times=99)

    done = build(credentials={"PHRASE": "open sesame"})

    assert (done.result, len(done.caught)) == ("SUCCESS", 1), done.log
    said = list(tmp_path.glob("jenkins/**/logs/*/artifacts/said.txt"))
    assert {path.read_text() for path in said} == {"***\n"}
    assert any((path.parents[3] / "history").is_dir() for path in said)  # where the report was made
    assert secrets_of(done.ran("gpulane run")[0]) == IMAGE_SECRETS
    assert secrets_of(done.ran("gpulane publish")[0]) == {"GITHUB_TOKEN": hub.env["GITHUB_TOKEN"]}
    assert len([command for command in done.commands if secrets_of(command)]) == 2


def test_a_pull_request_cannot_replace_the_wheel(build, repository):
    init(repository, "jenkins")
    (wheel,) = repository.glob(".gpulane/*.whl")

    done = build({wheel.relative_to(repository): "something else"})

    assert done.result == "FAILURE", done.log
    assert not done.ran("exec gpulane")


def test_a_timer_runs_the_suites_that_are_due_and_a_person_those_chosen(build, repository, hub):
    write_files(repository, {"gpulane.toml": BY_EVENT})
    init(repository, "jenkins")

    timed = build(env=ON_MAIN, timer=datetime.fromisoformat("2030-01-02T03:00:07Z").timestamp())

    assert (timed.result, timed.stages) == ("SUCCESS", ["plan", "a-nightly", "report"]), timed.log
    assert timed.properties == [PARAMETERS, {"triggers": ["TZ=UTC\n0 3 * * *\n30 2 * * 6"]}]

    chosen = build(env=ON_MAIN, params={"GPULANE_SUITES": "slow, weekly", "GPULANE_TARGETS": "b"})

    assert (chosen.result, chosen.stages) == ("SUCCESS", ["plan", "b-slow", "b-weekly", "report"]), chosen.log
    assert [check["name"] for check in hub.checks] == ["gpulane-scheduled", "gpulane-manual"]


def test_a_draft_that_ran_less_is_not_green(build, repository, hub):
    write_files(repository, {"gpulane.toml": BY_EVENT})
    init(repository, "jenkins")
    hub.add_pull = partial(hub.add_pull, draft=True)

    done = build(params={"GPULANE_SUITES": "nightly"})

    assert (done.result, done.stages) == ("NOT_BUILT", ["plan", "a-nightly", "report"]), done.log
    assert "triggers" not in done.properties[-1]


def test_no_job_starts_after_too_many_real_failures(build, repository):
    write_files(repository, {"gpulane.toml": STOPPING})
    init(repository, "jenkins")

    done = build()

    assert done.result == "FAILURE", done.log
    assert [job["verdict"] for job in done.report["jobs"]] == ["test", "cancelled"]


def test_it_calls_only_what_the_sandbox_allows(repository):
    in_image = '[target.c]\narch = "cpu"\nimage = "ci"\nin_image = true\nbuild = "b"\n[build.b]\nrun = "true"'
    config = f"max_failures = 1\n{BY_EVENT}{PRIVATE_IMAGE}{in_image}"
    write_files(repository, {"gpulane.toml": config, ".gitmodules": "path = x"})
    init(repository, "jenkins")
    text = (repository / "Jenkinsfile").read_text()
    code = re.sub(r"'''.*?'''|'[^'\n]*'|//[^\n]*", "", text, flags=re.DOTALL)

    assert set(re.findall(r"\.(\w+) ?[({]", code)) <= SANDBOX_METHODS
    assert not re.search(r"\bnew \w|@NonCPS|=~|\bclass ", code)
