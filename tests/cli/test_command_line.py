import pkgutil
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from gpulane.cli import commands
from support.cli import GPULANE, gpulane, write_files


def test_help_lists_every_command(tmp_path):
    listed = gpulane("--help", cwd=tmp_path).stdout.partition("Commands:\n")[2]
    names = {line.split()[0] for line in listed.splitlines()}
    assert names == {module.name for module in pkgutil.iter_modules(commands.__path__)}


def test_a_closed_standard_output_leaves_the_exit_code_alone(tmp_path):
    (tmp_path / "ok.xml").write_text('<testsuite><testcase name="a"/></testsuite>')
    assert (
        subprocess.run(f"{shlex.join(GPULANE)} report ok.xml >&-", shell=True, cwd=tmp_path).returncode == 0
    )


def test_a_misspelt_command_is_wrong_usage(tmp_path):
    done = gpulane("traige", cwd=tmp_path)
    assert (done.code, done.stdout) == (2, "")
    assert "traige" in done.stderr


@pytest.mark.parametrize("group", [[], ["history"], ["jenkins"], ["pipeline"]])
def test_no_summary_is_cut_short(tmp_path, group):
    listed = gpulane(*group, "--help", cwd=tmp_path, env={"COLUMNS": "80"}).stdout.partition("Commands:\n")[2]
    assert {line.endswith("...") for line in listed.splitlines()} == {False}


def test_the_manual_names_every_variable():
    root = Path(__file__).parents[2]
    sources = [*root.glob("ci/**/*.py"), root / "pipelines/install.sh"]
    # Those that gpulane only passes to its own worker start with "_".
    variables = {name for file in sources for name in re.findall(r"\bGPULANE_[A-Z_]+", file.read_text())}
    page = (root / "docs/commands.md").read_text()
    assert [name for name in sorted(variables) if f"`{name}`" not in page] == []


@pytest.mark.parametrize(("options", "shown"), [([], True), (["--plan", "plan.json"], False)])
def test_a_run_shows_itself_in_an_actions_step_unless_a_report_follows(tmp_path, options, shown):
    write_files(tmp_path, {"gpulane.toml": "version = 1\n[suite.a]\ncommand = 'false'"})
    gpulane("plan", "--out", ".", cwd=tmp_path)
    done = gpulane("run", *options, cwd=tmp_path, env={"GITHUB_STEP_SUMMARY": "step.md"})
    assert ((tmp_path / "step.md").exists(), "::error" in done.stderr) == (shown, shown)
