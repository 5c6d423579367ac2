"""Scheduling, crashes, retries and budgets, from the plan to the report, with no process."""

import logging

import pytest

from gpulane.model.plan import Item
from support.fake_executor import CRASH, FAIL, HANG, KILL_WORKER, PASS, SKIP, FakeExecutor
from support.fake_jobs import run_job


def passing(*files):
    return {file: {f"test_{file[:-3]}": PASS} for file in files}


def gpus_of(task):
    return task.env["CUDA_VISIBLE_DEVICES"]


def test_urgent_files_start_first_then_long_ones_and_retries_last(tmp_path):
    executor = FakeExecutor({**passing("short.py", "long.py"), "urgent.py": {"test_bad": FAIL}})
    items = [
        Item(file="short.py", seconds=1),
        Item(file="long.py", seconds=9),
        Item(file="urgent.py", urgent=True),
    ]
    run_job(tmp_path, executor, items=items)
    order = [task.repeat[0] if task.repeat else task.file for task in executor.tasks]
    assert order == ["urgent.py", "long.py", "short.py", "urgent.py::test_bad"]


def test_each_gpu_gets_a_worker_and_an_exclusive_file_runs_alone(tmp_path):
    executor = FakeExecutor(passing("a.py", "b.py", "c.py", "alone.py"))
    items = [Item(file=file, exclusive=file == "alone.py") for file in executor.script]
    run = run_job(tmp_path, executor, items=items, leased=2)
    assert (run.report.verdict, run.report.counts.passed, len(executor.workers)) == ("passed", 4, 2)
    assert [[task.file for task in tasks] for tasks in executor.beside[:3]] == [[], [], ["a.py"]]
    for task, others in zip(executor.tasks, executor.beside, strict=True):
        assert gpus_of(task) not in map(gpus_of, others)


def test_the_pieces_of_a_file_run_each_test_once(tmp_path):
    executor = FakeExecutor({"a.py": {f"test_{n}": PASS for n in range(7)}})
    items = [Item(file="a.py", piece=piece, pieces=3) for piece in (1, 2, 3)]
    assert run_job(tmp_path, executor, items=items, workers=2).report.verdict == "passed"
    assert list(executor.tries.values()) == [1] * 7


@pytest.mark.parametrize(("action", "kind"), [(CRASH, "crash"), (HANG, "timeout"), (KILL_WORKER, "crash")])
def test_a_file_goes_on_in_a_new_process_after_a_test_ends_its_own(tmp_path, action, kind):
    executor = FakeExecutor({"a.py": {"test_before": PASS, "test_bad": action, "test_after": SKIP}})
    run = run_job(tmp_path, executor, retries=0)
    assert run.outcomes == {"test_before": "passed", "test_bad": "failure", "test_after": "skipped"}
    assert [record["failure"]["kind"] for record in run.records("result") if "failure" in record] == [kind]
    assert (len(executor.tasks), set(executor.tries.values())) == (2, {1})
    assert run.report.verdict != "passed"


def test_a_file_is_given_up_when_every_test_crashes(tmp_path):
    executor = FakeExecutor({"a.py": {f"test_{n}": CRASH for n in range(30)}})
    counts = run_job(tmp_path, executor, retries=0).report.counts
    assert (counts.failed, counts.error) == (25, 5)


def test_files_run_without_preloading_once_it_has_killed_a_worker(tmp_path):
    executor = FakeExecutor(passing("a.py", "b.py"), preload_kills_worker=True)
    run = run_job(tmp_path, executor, workers=2)
    assert (run.report.verdict, run.report.counts.passed) == ("passed", 2)
    assert ["died while preloading" in note["text"] for note in run.records("note")] == [True]


@pytest.mark.parametrize(
    ("actions", "retries", "tries", "outcome"),
    [
        ([FAIL, PASS], 0, 1, "failure"),
        ([FAIL, PASS], 3, 3, "flakyFailure"),
        ([FAIL, FAIL, PASS], 1, 2, "failure"),
        (FAIL, 3, 4, "failure"),
    ],
)
def test_a_failed_test_is_retried_until_it_passes_or_has_had_its_tries(
    tmp_path, actions, retries, tries, outcome
):
    executor = FakeExecutor({"a.py": {"test_it": actions}})
    assert run_job(tmp_path, executor, retries=retries).outcomes == {"test_it": outcome}
    assert executor.tries == {"a.py::test_it": tries}
    assert {task.isolation for task in executor.tasks if task.repeat} <= {"fresh"}


def test_the_retry_budget_is_shared_by_all_files(tmp_path):
    executor = FakeExecutor({f"{name}.py": {f"test_{name}": FAIL} for name in "abcde"})
    run = run_job(tmp_path, executor, retry_budget=2, workers=3)
    assert sorted(executor.tries.values()) == [1, 1, 1, 2, 2]
    assert "3 failed tests were not retried: the job's retry_budget is 2." in "\n".join(run.report.notes)


def test_the_jobs_time_limit_stops_it_and_resuming_runs_the_rest(tmp_path):
    script = {"a.py": {"test_before": PASS, "test_hangs": HANG, "test_after": PASS}, **passing("b.py")}
    run = run_job(tmp_path, FakeExecutor(script), job_timeout=30)
    assert [end["status"] for end in run.records("end")] == ["timeout"]
    assert (run.outcomes["test_after"], run.report.counts.error) == ("error", 2)
    script["a.py"]["test_hangs"] = PASS
    run = run_job(tmp_path, FakeExecutor(script), job_timeout=30, resume=True)
    assert (run.outcomes["test_after"], run.outcomes["test_b"]) == ("passed", "passed")


def test_a_failure_on_a_faulty_gpu_is_retried_on_another_whatever_the_budget(tmp_path):
    executor = FakeExecutor({"a.py": {"test_it": [FAIL, PASS]}})
    run = run_job(tmp_path, executor, leased=2, faulty=[0], retries=0, retry_budget=0)
    assert [span["gpus"] for span in run.records("span")] == [["GPU-0"], ["GPU-1"], ["GPU-1"]]
    assert [fault["finding"]["blocking"] for fault in run.records("fault")] == [False]


def test_a_test_that_wrecks_gpus_gets_only_two(tmp_path):
    executor = FakeExecutor({"a.py": {"test_it": FAIL}})
    run = run_job(tmp_path, executor, leased=4, faulty=range(4))
    assert (len(executor.tasks), run.outcomes) == (2, {"test_it": "failure"})


def test_files_that_no_gpu_remains_for_are_not_green(tmp_path):
    executor = FakeExecutor({"a.py": {"test_a": FAIL}, **passing("b.py")})
    run = run_job(tmp_path, executor, leased=1, faulty=[0])
    assert [task.file for task in executor.tasks] == ["a.py"]
    assert any(finding.blocking and finding.cause == "gpu-hardware" for finding in run.report.findings)


@pytest.mark.parametrize(("budget", "tries", "green"), [(1, 2, False), (5, 3, True)])
def test_a_script_is_retried_within_the_budget(tmp_path, budget, tries, green):
    executor = FakeExecutor({"train.py": [FAIL, FAIL, PASS]})
    run = run_job(tmp_path, executor, kind="script", script="train.py", retries=4, retry_budget=budget)
    assert (executor.tries["train.py"], run.report.verdict == "passed") == (tries, green)


@pytest.mark.parametrize(("setup", "ran"), [(PASS, ["up", "check", "down"]), (FAIL, ["up", "down"])])
def test_a_command_runs_once_after_a_good_set_up_and_tear_down_always_follows(tmp_path, setup, ran):
    executor = FakeExecutor({"up": setup, "check": FAIL, "down": PASS})
    run = run_job(tmp_path, executor, kind="command", command="check", setup=("up",), teardown=("down",))
    assert [task.command for task in executor.tasks] == ran
    assert run.report.verdict != "passed"


def test_the_debug_log_says_what_started_where_and_why(tmp_path, caplog):
    with caplog.at_level(logging.DEBUG, "gpulane.run"):
        run_job(tmp_path, FakeExecutor({"a.py": {"test_it": FAIL}}), leased=1)
    assert "worker 1 starts a.py::test_it (retry) on GPUs ['GPU-0']" in caplog.messages
