import shutil

import pytest

from gpulane.report.command import report_run
from support.cli import gpulane, write_files
from support.results import Results, all_pass, job, plan_of

GREEN = '<testsuite name="s"><testcase classname="c" name="fine"/></testsuite>'
RED = """<testsuite name="s"><testcase classname="c" name="brokén">
<failure message="AssertionError: 1 != 2"/></testcase></testsuite>"""
PLAN = plan_of(job("j1", "test_a.py", shards=2), job("j2", "test_b.py", shard=2, shards=2))


def run_shard(out, number, plan=PLAN):
    results = Results(out, plan)
    shard = plan.jobs[number - 1]
    results.attempt(shard.id, *all_pass(shard.items[0].file, "test_x", "test_y"))
    report_run(plan, [shard.id], out)


def report(root, *paths):
    done = gpulane("report", *paths, "--out", "merged", "--json", cwd=root)
    return done.code, done.json


def test_nested_copied_and_stale_folders_count_each_test_once(tmp_path):
    run_shard(tmp_path / "in/one", 1)
    run_shard(tmp_path / "in/deep/er/twö 2", 2)
    shutil.copytree(tmp_path / "in/one", tmp_path / "in/one again")
    run_shard(tmp_path / "in/one/previous", 1, plan_of(job("old", "test_gone.py"), id="older"))
    other_files = {"coverage.xml": "<coverage/>", "infra/plan.json": '{"terraform_version": "1"}'}
    [logs] = (tmp_path / "in/one/logs").iterdir()
    write_files(tmp_path / "in", {logs / "gathered.xml": RED, "one/logs/gtest.XML": GREEN, **other_files})
    for _ in range(2):  # the second time, its own report lies under the path too
        code, document = report(tmp_path, ".")
        assert (code, document["counts"]) == (0, {"passed": 5, "failed": 0, "error": 0, "skipped": 0})
    assert report(tmp_path, "merged/junit.xml")[1]["counts"] == document["counts"]


def test_flattened_folders(tmp_path):
    (tmp_path / "flat").mkdir()
    for number in (1, 2):
        run_shard(tmp_path / f"s{number}", number)
        for path in (tmp_path / f"s{number}").rglob("*.*"):
            shutil.copy(path, tmp_path / "flat")
    code, document = report(tmp_path, "flat")
    assert (code, document["counts"]["passed"]) == (0, 4)


def test_a_missing_shard_is_an_error(tmp_path):
    run_shard(tmp_path / "s1", 1)
    code, document = report(tmp_path, "s1")
    [finding] = document["findings"]
    assert (code, finding["jobs"], finding["tests"]) == (4, ["j2"], ["test_b.py"])


def test_hosts_that_planned_differently_are_told_so(tmp_path):
    run_shard(tmp_path / "s1", 1)
    swapped = plan_of(job("j1", "test_b.py", shards=2), job("j2", "test_a.py", shard=2, shards=2), id="other")
    run_shard(tmp_path / "s2", 2, swapped)
    code, document = report(tmp_path, "s1", "s2")
    assert (code, document["counts"]["passed"]) == (4, 2)
    assert ["different plans" in finding["summary"] for finding in document["findings"]] == [True]


def test_separate_whole_runs_merge(tmp_path):
    run_shard(tmp_path / "a", 1, plan_of(job("j", "test_a.py"), id="a"))
    run_shard(tmp_path / "b", 1, plan_of(job("j", "test_b.py"), id="b"))
    code, document = report(tmp_path, "a", "b")
    assert (code, document["counts"]["passed"]) == (0, 4)


@pytest.mark.parametrize("plan", [None, '{"schema_version": 1, "id'])
def test_attempts_without_their_plan_are_shown_but_not_green(tmp_path, plan):
    run_shard(tmp_path / "s", 1, plan_of(job("j", "test_a.py")))
    (tmp_path / "s/plan.json").unlink()
    write_files(tmp_path, {"s/plan.json": plan} if plan else {})
    code, document = report(tmp_path, "s")
    assert (code, document["counts"]["passed"]) == (4, 2)


def test_a_damaged_file_is_named_and_the_others_are_read(tmp_path):
    write_files(tmp_path, {"x/good.xml": GREEN, "x/cut.xml": GREEN[:40], "x/empty.xml": ""})
    done = gpulane("report", "x", cwd=tmp_path)
    assert done.code == 4
    assert all(text in done.stdout for text in ("cut.xml", "empty.xml", "1 passed"))


def test_a_copy_of_a_junit_file_counts_once_but_a_namesake_does_not_hide_a_failure(tmp_path):
    write_files(tmp_path, {"a/j.xml": GREEN, "b/j.xml": GREEN, "c/j.xml": RED.replace("brokén", "fine")})
    code, document = report(tmp_path, "a", "b", "c", "a/j.xml")
    assert (code, document["counts"]) == (1, {"passed": 1, "failed": 1, "error": 0, "skipped": 0})


def test_a_folder_without_results_is_not_green(tmp_path):
    (tmp_path / "nothing").mkdir()
    code, document = report(tmp_path, "nothing")
    assert (code, document["findings"][0]["summary"]) == (4, "No test ran")


def test_wrong_usage_loses_nothing(tmp_path):
    write_files(tmp_path, {"junit.xml": RED})
    for arguments, message in [
        (["absent.xml"], "absent.xml: no such file"),
        (["junit.xml", "--out", "."], "would overwrite"),
        (["junit.xml", "--out", "junit.xml"], "takes a folder"),
    ]:
        done = gpulane("report", *arguments, cwd=tmp_path)
        assert (done.code, message in done.stderr) == (2, True)
    assert (tmp_path / "junit.xml").read_text() == RED


def test_a_c_locale(tmp_path):
    write_files(tmp_path, {"dé/j.xml": RED})
    environment = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = gpulane("report", "dé", cwd=tmp_path, env=environment)
    assert done.code == 1
    assert "brokén" in (tmp_path / "gpulane-results/summary.md").read_text()
