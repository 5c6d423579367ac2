"""Shared sessions and helpers, on scripted workers."""

import random

import pytest

from gpulane.model.plan import Item
from gpulane.model.project import Override, Suite
from gpulane.plan.items import split_choices
from gpulane.run.scheduler import FilePart
from gpulane.run.split_advice import split_advice
from gpulane.worker.claims import Claims
from support.fake_executor import CRASH, FAIL, HANG, KILL_WORKER, PASS, FakeExecutor
from support.fake_jobs import run_job


def shared(script, **more):
    return [Item(file=file, isolation="none", timeout=60, **more.get(file[:-3], {})) for file in script]


def test_a_new_session_starts_only_after_a_crash_and_imports_the_same_files(tmp_path):
    script = {"a.py": {"a": FAIL}, "b.py": {"b": CRASH, "after": PASS}, "c.py": {"c": PASS}}
    executor = FakeExecutor(script)
    result = run_job(tmp_path, executor, items=shared(script), workers=1, retries=0)
    assert result.outcomes == {"a": "failure", "b": "failure", "after": "passed", "c": "passed"}
    assert [[part.finished for part in task.parts] for task in executor.tasks] == [
        [False, False, False],
        [True, False, False],
    ]
    assert [record["file"] for record in result.records("piece-end")] == list(script)


def test_files_that_need_other_gpus_or_the_whole_machine_get_their_own_session(tmp_path):
    script = {f"{name}.py": {name: PASS} for name in "abcdef"}
    wide, exclusive = {"gpus": 2}, {"exclusive": True}
    executor = FakeExecutor(script)
    items = shared(script, a=wide, b=wide, c=exclusive, d=exclusive)
    assert run_job(tmp_path, executor, items=items, leased=2, workers=2).report.verdict == "passed"
    sessions = ["".join(part.file[0] for part in task.parts) for task in executor.tasks]
    assert sessions == ["cd", "ab", "ef", "ef"]
    assert executor.beside[1] == executor.beside[2] == []
    assert set(executor.tries.values()) == {1}


def polluted(task, earlier):
    return FAIL if "a" in earlier else PASS


def test_resume_runs_an_unfinished_session_from_its_start(tmp_path):
    script = {"a.py": {"a": PASS}, "b.py": {"b": [HANG, PASS]}, "c.py": {"c": polluted}}
    run_job(tmp_path, FakeExecutor(script), items=shared(script), workers=1, job_timeout=10)
    script["b.py"]["b"] = PASS
    result = run_job(tmp_path, FakeExecutor(script), items=shared(script), workers=1, resume=True)
    assert result.outcomes["c"] == "failure"


def test_resume_owes_a_replay_of_the_earlier_files(tmp_path):
    script = {"a.py": {"a": PASS}, "b.py": {"b": polluted}}
    run_job(tmp_path, FakeExecutor(script), items=shared(script), workers=1, retries=0)
    executor = FakeExecutor(script)
    result = run_job(tmp_path, executor, items=shared(script), workers=1, resume=True)
    assert [task.repeat for task in executor.tasks] == [("b.py::b",), ("a.py::a", "b.py::b")]
    assert result.outcomes["b"] == "failure"


@pytest.mark.parametrize(
    ("settings", "exclusive", "processes"),
    [
        ({"workers": 2}, False, 2),
        ({"leased": 2, "split_stated": True}, False, 2),
        ({"leased": 2, "shards": 2}, False, 2),
        ({"leased": 2}, False, 1),
        ({"workers": 2}, True, 1),
        ({"workers": 2, "split": False}, False, 1),
        ({"workers": 2, "overrides": (Override(paths=("long.py",), split=False),)}, False, 1),
    ],
)
def test_a_long_file_is_divided_only_where_the_user_asked(tmp_path, settings, exclusive, processes):
    executor = FakeExecutor({"long.py": {f"t{n}": PASS for n in range(20)}}, seconds_a_test=1)
    result = run_job(tmp_path, executor, items=[Item(file="long.py", exclusive=exclusive)], **settings)
    assert len({record["process"] for record in result.records("result")}) == processes
    assert (result.report.verdict, executor.tries.total(), len(executor.tries)) == ("passed", 20, 20)
    assert len(result.records("piece-end")) == 1
    assert not list(tmp_path.rglob("*.claims"))


def test_a_short_file_stays_whole(tmp_path):
    executor = FakeExecutor({"short.py": {f"t{n}": PASS for n in range(20)}}, seconds_a_test=0.05)
    run_job(tmp_path, executor, workers=4)
    assert len(executor.tasks) == 1


def test_a_replay_repeats_what_a_helper_really_ran(tmp_path):
    tests = {f"t{n:02}": PASS for n in range(20)} | {"t15": [FAIL, PASS]}
    executor = FakeExecutor({"long.py": tests}, seconds_a_test=1)
    results = run_job(tmp_path, executor, workers=2).records("result")
    process = next(record["process"] for record in results if record["outcome"] == "failed")
    ran = [record["test"] for record in results if record["process"] == process]
    assert executor.tasks[-1].repeat == tuple(ran[: ran.index("long.py::t15") + 1])
    assert len(executor.tasks[-1].repeat) < 16


@pytest.mark.parametrize("seed", range(40))
def test_no_test_is_lost_or_run_twice(tmp_path, monkeypatch, seed):
    if is_once := seed % 2:  # otherwise a hang or a kill beside others makes its file run again alone
        monkeypatch.setattr(
            "gpulane.run.suites.pytest_sharing.sign_of_contention", lambda *args, **options: None
        )
    chance = random.Random(seed)
    actions = [PASS] * 12 + [FAIL, CRASH, HANG, KILL_WORKER]
    script = {
        f"f{file}.py": {f"t{file}_{n}": chance.choice(actions) for n in range(chance.choice([0, 1, 3, 15]))}
        for file in range(chance.randint(1, 5))
    }
    items = [Item(file=file, timeout=5, isolation=chance.choice(["none", "none", "fork"])) for file in script]
    executor = FakeExecutor(script, seconds_a_test=1)
    settings = {"workers": chance.randint(1, 4), "split": chance.random() < 0.7, "retries": 0}
    result = run_job(tmp_path, executor, items=items, **settings)
    tests = {name: action for file in script.values() for name, action in file.items()}
    assert len(executor.tries) == len(tests)
    assert not is_once or executor.tries.total() == len(tests)
    passed = {name for name, outcome in result.outcomes.items() if outcome == "passed"}
    assert passed == {name for name, action in tests.items() if action == PASS}
    assert {record["file"] for record in result.records("piece-end")} == set(script)


def test_the_first_claim_wins_until_it_is_released(tmp_path):
    path = tmp_path / "claims"
    path.write_bytes(b"\n0123")  # what a full disk left
    one, two = Claims(str(path)), Claims(str(path))
    assert (one.take("a", 1), one.take("b", 1), two.take("a", 2), two.take("b", 2)) == (1, 1, 0, 0)
    two.release(1, done=["a"])
    assert (two.take("a", 2), two.take("b", 2)) == (False, True)
    one.close()
    two.close()


@pytest.mark.parametrize(
    ("tests", "others", "suite", "saving"),
    [
        ([10] * 10, [5], {}, "47.5s"),
        ([100], [5], {}, None),
        ([10] * 10, [99], {}, None),
        ([0.2] * 10, [], {}, None),
        ([10] * 10, [5], {"split": False}, None),
        ([10] * 10, [5], {"workers": 2}, None),
    ],
)
def test_the_report_says_what_split_would_have_saved(tests, others, suite, saving):
    times = {"long.py": tests} | {f"f{n}.py": [seconds] for n, seconds in enumerate(others)}
    parts = [FilePart(Item(file=file), seconds=sum(own), test_seconds=own) for file, own in times.items()]
    note = split_advice(parts, split_choices(Suite(name="s", **suite), times), 2)
    assert note is None if saving is None else "long.py" in note and f"save up to {saving}" in note
