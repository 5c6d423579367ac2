import pytest

from gpulane.results.folder import readying, set_aside
from support.cli import gpulane, write_files
from support.engines.machine import git, new_repository


def test_git_ignores_a_new_results_folder_but_no_other(tmp_path):
    root = new_repository(tmp_path, {"reports/mine.txt": ""})
    for name in ("gpulane-results", "reports", "new/../reports"):
        with readying(root / name):
            (root / name / "junit.xml").touch()

    assert git(root, "ls-files", "--others", "--exclude-standard").split() == [
        "reports/junit.xml",
        "reports/mine.txt",
    ]


@pytest.mark.parametrize("command", [["triage", "-"], ["plan"]])
def test_git_ignores_what_other_commands_leave_for_later_ones(tmp_path, command):
    config = 'version = 1\n[target.cpu]\n[suite.unit]\ncommand = "true"'
    write_files(tmp_path, {"gpulane.toml": config})
    assert gpulane(*command, "--out", "out", cwd=tmp_path).code == 0
    assert (tmp_path / "out/.gitignore").read_text() == "*\n"


def test_setting_a_run_aside_replaces_the_one_before_and_nothing_else(tmp_path):
    write_files(tmp_path, {"previous/mine.txt": ""})
    for name in ("a", "b"):
        write_files(tmp_path, {f"attempts/{name}.attempt.jsonl": "", f"logs/{name}/1.log": ""})
        set_aside(tmp_path, [tmp_path / f"attempts/{name}.attempt.jsonl"])

    left = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file())
    assert left == ["previous/attempts/b.attempt.jsonl", "previous/logs/b/1.log", "previous/mine.txt"]
