"""`gpulane init --upgrade`, and what `plan` says of stale pipelines."""

import re
from contextlib import chdir

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.config.project import load_project
from gpulane.init.merging import CONFLICT_START, merge
from gpulane.init.options import InitRequest
from gpulane.init.pipeline_files import pipeline_files, template_values
from gpulane.init.record import stale_warnings
from gpulane.init.upgrade import upgrade
from gpulane.model.pipelines import PipelineOptions
from gpulane.util.errors import InputError
from support.cli import gpulane, write_files
from support.engines.linters import assert_accepted
from support.engines.machine import init, new_repository

OLD, NEW = (f"git+https://example.org/gpulane@{name}" for name in ("old", "new"))
MAIN, LANE = ".github/workflows/gpulane.yml", ".github/workflows/gpulane-lane.yml"
CONFIG = """\
version = 1
image.ci = { ref = "example.org/ci", container.secrets = ["HF_TOKEN"] }
suite.unit = { command = "true", on = ["main", "label:slow"] }
"""
MORE = (
    'suite.more = { command = "true", on = ["release/*", "schedule:0 3 * * *", "!draft"], runner = "big" }\n'
)
STEP = """\
      - name: Free some disk
        if: always()
        run: df
"""


@pytest.fixture
def repository(tmp_path):
    with chdir(new_repository(tmp_path / "repository", {"gpulane.toml": CONFIG})):
        yield tmp_path / "repository"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def upgraded(engine="github", **options):
    return "\n".join(upgrade(InitRequest(engine=engine, **{"source": NEW, **options})))


def write_as_released(root, engine, **options):
    jenkinsfile = "Jenkinsfile" * (engine == "jenkins")
    options = PipelineOptions(engine=engine, jenkinsfile=jenkinsfile, **{"source": OLD, **options})
    for name, text in pipeline_files(
        options, template_values(options, load_project(None)[0], root), "0.1.0"
    ).items():
        write_files(root, {name: text})


def texts(root):
    files = (path for path in root.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(root): path.read_bytes() for path in files}


@pytest.mark.parametrize("engine", ["github", "jenkins"])
@pytest.mark.parametrize("origin", ["release", "recorded", "record lost"])
def test_unedited_files_become_what_init_writes(repository, tmp_path, engine, origin):
    if origin == "release":
        write_as_released(repository, engine, runner="linux", rerun=True)
    else:
        init(repository, engine, runner="linux", rerun=True, source=OLD)
        assert stale_warnings(None) == []
    if origin == "record lost":
        (repository / f".gpulane/{engine}.json").write_text("<<<<<<< HEAD")
    config = "max_failures = 2\n" + CONFIG.replace('"HF_TOKEN"', '"HF_TOKEN", "AWS_KEY"') + MORE
    write_files(repository, {"gpulane.toml": config})
    assert ["init --upgrade" in warning for warning in stale_warnings(None)] == [True]

    upgraded(engine)

    fresh = new_repository(tmp_path / "fresh", {"gpulane.toml": config})
    init(fresh, engine, runner="linux", rerun=True, source=NEW)
    assert texts(repository) == texts(fresh)
    assert stale_warnings(None) == []
    assert "Updated" not in upgraded(engine)


def test_the_releases_workflows_keep_the_users_steps_and_settings(repository):
    write_as_released(repository, "github", runner="ubuntu-latest")
    main, lane = repository / MAIN, repository / LANE
    edit(main, '["main"]', "[main, 'dev/**'] # ours")
    edit(
        main,
        "  merge_group:\n",
        "  merge_group:\n  schedule:\n    - cron: '0 3 * * *'\n    - cron: '0 9 * * 1'\n",
    )
    edit(
        main,
        "  workflow_dispatch:\n",
        "  workflow_dispatch:\n    inputs:\n      why:\n        type: string\n",
    )
    edit(main, "        id: plan\n", "        id: plan\n        env:\n          OWN: x\n")
    edit(main, "      - name: Report\n", STEP + "      - name: Report\n")
    edit(main, 'plan --history "$RUNNER_TEMP/history"', "plan --history s3://ours")
    edit(lane, 'runs-on: "ubuntu-latest"', "runs-on: [self-hosted, linux]")
    edit(lane, "timeout-minutes: 1440\n", "timeout-minutes: 600\n")
    edit(lane, "      - name: Test\n", STEP + "      - name: Test\n")
    lane.write_bytes((lane.read_text() + STEP).replace("\n", "\r\n").encode())
    (repository / ".github/workflows/gpulane-publish.yml").unlink()
    write_files(repository, {"gpulane.toml": f"max_failures = 2\n{CONFIG}{MORE}"})

    said = upgraded()

    assert_accepted(repository)
    assert """[main, 'dev/**', "release/**"] # ours""" in main.read_text()
    assert [main.read_text().count(text) for text in ("0 3 * * *", "0 9 * * 1", "why:", "OWN: x", STEP)] == [
        1
    ] * 5
    assert [lane.read_text().count(text) for text in ("[self-hosted, linux]", ": 600", STEP)] == [1, 1, 2]
    assert lane.read_bytes().count(b"\n") == lane.read_bytes().count(b"\r\n")
    assert re.search(r"plan --history s3://ours .*LANE_SUITES", main.read_text())
    assert "Left out" in said
    before = texts(repository)
    upgraded()
    assert texts(repository) == before


def test_the_releases_jenkinsfile_keeps_its_settings_and_gets_the_new_wheel(repository):
    wheel = ".gpulane/gpulane-0.0.9-py3-none-any.whl"
    write_as_released(repository, "jenkins", source=wheel, sha256="0" * 64)
    write_files(repository, {wheel: "old"})
    path = repository / "Jenkinsfile"
    edit(path, "JENKINS_CREDENTIALS = ''", "JENKINS_CREDENTIALS = 'reader'")
    edit(path, 'plan --history "$LANE_TOOLS/history"', "plan --history s3://ours")
    edit(path, "RERUNS = 0", "RERUNS = 2")
    edit(
        path,
        "def matrix = null\n",
        "properties([buildDiscarder(logRotator(numToKeepStr: '9'))])\ndef matrix = null\n",
    )
    edit(
        path,
        "    runLanes(matrix.lanes)\n",
        "    runLanes(matrix.lanes)\n    stage('docs') { echo 'ours' }\n",
    )

    done = gpulane("init", "--upgrade", cwd=repository)

    assert done.code == 0, done.stderr
    (new,) = repository.glob(".gpulane/*.whl")
    for kept in (
        "= 'reader'",
        "RERUNS = 2",
        "jobProperties.addAll([buildDiscarder",
        "stage('docs')",
        new.name,
    ):
        assert path.read_text().count(kept) == 1
    assert re.search(r"plan --history s3://ours .*LANE_SUITES", path.read_text())
    assert "0" * 64 not in path.read_text()


def test_a_real_clash_is_marked_and_loses_nothing(repository):
    write_as_released(repository, "github", runner="ubuntu-latest")
    edit(repository / MAIN, "    name: report\n", "    name: ours\n")

    with pytest.raises(InputError, match=r"gpulane.yml:\d+: you and gpulane"):
        upgraded()

    assert all(
        text in (repository / MAIN).read_text() for text in (CONFLICT_START, "name: ours", "manual report")
    )
    assert "conflict" in stale_warnings(None)[0]
    with pytest.raises(InputError, match="settle that first"):
        upgraded()


def test_earlier_options_stay_until_others_are_given(repository):
    init(repository, "github", runner="linux", rerun=True, source=OLD)
    assert "Updated" not in upgraded(source=None)

    upgraded(source=None, rerun=False, runner="large")

    publish = (repository / ".github/workflows/gpulane-publish.yml").read_text()
    assert ('runs-on: "large"' in publish, "--wait" in publish) == (True, False)


def test_a_file_that_is_not_gpulanes_stops_it_before_it_writes(repository):
    with pytest.raises(InputError, match="leave out --upgrade"):
        upgraded()
    init(repository, "github", source=OLD)
    write_files(repository, {"gpulane.toml": CONFIG + MORE, ".github/workflows/gpulane-queue.yml": "ours"})
    before = texts(repository)

    with pytest.raises(InputError, match="rename the file"):
        upgraded()

    assert texts(repository) == before


LINES = st.lists(
    st.sampled_from(["a:", "  - b", "    c", "    d", "", "    runs-on: x", "    runs-on: y"]), max_size=12
)


@given(LINES, LINES)
def test_one_sides_edits_come_through_whole(base, edited):
    assert merge(base, edited, base) == merge(base, base, edited) == merge(base, edited, edited) == edited


@given(LINES, LINES, st.data())
def test_no_line_that_the_user_added_is_lost(base, new, data):
    at = data.draw(st.integers(0, len(base)))
    assert merge(base, [*base[:at], "  - mine", *base[at:]], new).count("  - mine") == 1


def test_a_removed_label_starts_a_run_and_an_expression_is_only_for_jenkins(tmp_path):
    config = 'version = 1\n[target.cpu]\nrunner = "{}"\n[suite.a]\ncommand = "true"\non = "!label:skip"'
    options = PipelineOptions(engine="github")

    def files(runner):
        project = load_project(
            write_files(tmp_path, {"gpulane.toml": config.format(runner)}) / "gpulane.toml"
        )
        return pipeline_files(options, template_values(options, project[0], tmp_path))

    assert "labeled, unlabeled]" in files("a")[".github/workflows/gpulane.yml"]
    with pytest.raises(InputError, match="GitHub Actions takes no expression"):
        files("a || b")
