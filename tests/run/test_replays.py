"""A failure is flaky only if the same work was repeated and passed. No process is started."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulane.model.attempts import Failure
from gpulane.model.plan import Item
from gpulane.run.replays import ProcessRun
from support.fake_executor import CRASH, FAIL, HANG, KILL_WORKER, PASS, SKIP, FakeExecutor
from support.fake_jobs import run_job
from support.results import DISK_FULL

ILLEGAL_ACCESS = Failure(
    type="RuntimeError", message="RuntimeError: CUDA error: an illegal memory access was encountered"
)
LOCKED = Failure(type="FileExistsError", message="FileExistsError: server.lock")


def after(name, action=FAIL):
    return lambda task, earlier: action if name in earlier else PASS


def names(tests):
    return "".join(test.partition("::")[2] for test in tests)


def repeats(executor):
    return [names(task.repeat) for task in executor.tasks if task.repeat]


def states(run):
    """Gives each finding's tests with "flaky", "order-dependent" or "blocks"."""
    found = {}
    for finding in run.report.findings:
        assert finding.blocking == ("flaky" not in finding.labels and "recovered" not in finding.labels)
        found |= {names([test]): next(iter(finding.labels), "blocks") for test in finding.tests}
    return found


def repro_of(run):
    return names(word for word in shlex.split(run.report.findings[0].repro) if "::" in word)


ONCE = [FAIL, PASS]
CASES = {
    "fails alone": ({"a": PASS, "b": FAIL}, ["b"], {"b": "blocks"}),
    "flaky": ({"a": PASS, "b": ONCE, "c": PASS}, ["b", "ab"], {"b": "flaky"}),
    "order": ({"a": PASS, "b": after("a"), "c": PASS}, ["b", "ab"], {"b": "order-dependent"}),
    "one replay for all": (
        {"a": ONCE, "b": PASS, "c": after("b"), "d": PASS, "e": SKIP, "f": FAIL},
        ["a", "c", "f", "abcef"],
        {"a": "flaky", "c": "order-dependent", "f": "blocks"},
    ),
    "behind a flake": ({"a": ONCE, "b": [SKIP, FAIL]}, ["a", "ab"], {"a": "flaky", "b": "blocks"}),
    "an earlier test now fails": ({"a": [PASS, FAIL], "b": ONCE}, ["b", "ab"], {"a": "blocks", "b": "flaky"}),
    "a replay does not clear a failure alone": (
        {"a": ONCE, "b": [FAIL, FAIL, PASS]},
        ["a", "b", "ab"],
        {"a": "flaky", "b": "blocks"},
    ),
    "the replay crashes": ({"a": [PASS, CRASH], "b": ONCE}, ["b", "ab"], {"a": "blocks", "b": "blocks"}),
    "the retry skips": ({"a": PASS, "b": [FAIL, SKIP]}, ["b"], {"b": "blocks"}),
    "the replay skips": ({"a": PASS, "b": [FAIL, PASS, SKIP]}, ["b", "ab"], {"b": "blocks"}),
    "a hang parted the file": (
        {"a": PASS, "b": [HANG, PASS], "c": after("a")},
        ["b", "abc"],
        {"b": "flaky", "c": "blocks"},
    ),
    "after a crash": (
        {"a": PASS, "b": CRASH, "c": PASS, "d": after("c")},
        ["b", "d", "cd"],
        {"b": "blocks", "d": "order-dependent"},
    ),
    "a real hang is not replayed": ({"a": ONCE, "b": HANG}, ["a", "b", "a"], {"a": "flaky", "b": "blocks"}),
    "a segfault": ({"a": [CRASH, PASS]}, ["a", "a"], {"a": "blocks"}),
    "an illegal access": ({"a": [ILLEGAL_ACCESS, PASS]}, ["a", "a"], {"a": "blocks"}),
    "a kill": ({"a": [KILL_WORKER, PASS]}, ["a", "a"], {"a": "flaky"}),
}


@pytest.mark.parametrize(("tests", "repeated", "expected"), CASES.values(), ids=CASES)
def test_what_is_repeated_and_what_blocks(tmp_path, tests, repeated, expected):
    executor = FakeExecutor({"a.py": tests})
    run = run_job(tmp_path, executor)
    assert (sorted(repeats(executor)), states(run)) == (sorted(repeated), expected)
    failed = {name for name, outcome in run.outcomes.items() if outcome in ("failure", "error")}
    assert failed == {name for name, state in expected.items() if state != "flaky"}


def test_a_failure_that_looks_like_the_machines_also_needs_its_replay(tmp_path):
    run = run_job(tmp_path, FakeExecutor({"a.py": {"a": PASS, "b": after("a", DISK_FULL)}}))
    assert (run.outcomes["b"], run.report.findings[0].blocking) == ("failure", True)


def test_a_piece_is_replayed_and_reproduced_without_the_other_pieces(tmp_path):
    executor = FakeExecutor({"a.py": {"a": PASS, "b": PASS, "c": after("a"), "d": PASS}})
    run = run_job(tmp_path, executor, items=[Item(file="a.py", piece=n, pieces=2) for n in (1, 2)])
    assert (repeats(executor), states(run), repro_of(run)) == (["c", "ac"], {"c": "order-dependent"}, "ac")


def test_a_long_run_of_earlier_tests_is_named_by_its_file(tmp_path):
    tests = {f"test_{n}": PASS for n in range(200)} | {"last": after("test_0")}
    (finding,) = run_job(tmp_path, FakeExecutor({"a.py": tests})).report.findings
    assert finding.repro.endswith("pytest a.py")


def test_with_no_budget_for_the_replay_the_failure_blocks(tmp_path):
    executor = FakeExecutor({"a.py": {"a": PASS, "b": ONCE}})
    run = run_job(tmp_path, executor, retry_budget=1)
    assert (repeats(executor), states(run), repro_of(run)) == (["b"], {"b": "blocks"}, "ab")
    assert "retry_budget is 1" in run.report.notes[0]
    executor = FakeExecutor({"a.py": {"a": PASS, "b": PASS}})
    assert states(run_job(tmp_path, executor, retry_budget=1, resume=True)) == {"b": "blocks"}
    assert executor.tasks == []


def test_the_first_failure_is_the_finding_and_the_others_are_shown(tmp_path):
    run = run_job(tmp_path, FakeExecutor({"a.py": {"a": [HANG, LOCKED]}}))
    (finding,) = run.report.findings
    assert (finding.cause, "FileExistsError" in finding.action) == ("timeout", True)
    junit = (run.out / "junit.xml").read_text()
    assert '<failure type="timeout' in junit
    assert '<rerunFailure type="FileExistsError"' in junit
    tries = (run.out / "report.html").read_text().partition("<dt>Tries</dt>")[2].partition("</ol>")[0]
    assert "FileExistsError" in tries


@pytest.mark.parametrize(
    ("flaky", "retries", "state"),
    [((), 1, "blocks"), (("a.py::a",), 1, "flaky"), (("a.py::a",), 0, "blocks")],
)
def test_a_known_flaky_test_gets_more_tries(tmp_path, flaky, retries, state):
    executor = FakeExecutor({"a.py": {"a": [FAIL, FAIL, FAIL, PASS]}})
    assert states(run_job(tmp_path, executor, flaky=flaky, retries=retries)) == {"a": state}


def test_a_replay_that_the_jobs_limit_cut_off_clears_nothing_and_is_owed(tmp_path):
    run = run_job(tmp_path, FakeExecutor({"a.py": {"a": ONCE, "b": [SKIP, HANG]}}), job_timeout=30)
    assert states(run) == {"a": "blocks"}
    executor = FakeExecutor({"a.py": {"a": PASS, "b": FAIL}})
    run = run_job(tmp_path, executor, job_timeout=30, resume=True)
    assert (repeats(executor), states(run)) == (["ab"], {"a": "flaky", "b": "blocks"})


def test_a_replay_may_span_files_and_is_whole_where_a_hook_checks_the_session():
    tests = ["a.py::a", "b.py::b", "b.py::c", "c.py::d"]
    run = ProcessRun(tests=tests, not_passed={"b.py::b", "c.py::d"})
    assert names(run.replay_for(["b.py::b"])) == "abd"
    assert names(ProcessRun(tests=tests, checks_session=True).replay_for(["b.py::b"])) == "abcd"


FATES = {"passes": PASS, "fails": FAIL, "flaky": ONCE, "order": after("a"), "hangs once": [HANG, PASS]}


@settings(max_examples=25, deadline=None)
@given(st.lists(st.sampled_from(list(FATES)), min_size=1, max_size=4), st.floats(0, 1))
def test_a_stop_at_any_record_and_a_resume_give_pytests_answer(tmp_path_factory, fates, share):
    root, tests = tmp_path_factory.mktemp("run"), dict(zip("bcde", fates, strict=False))
    script = {"a.py": {"a": PASS, **{name: FATES[fate] for name, fate in tests.items()}}}
    real = {name for name, fate in tests.items() if fate in ("fails", "order")}

    def check(run):
        failed = {name for name, outcome in run.outcomes.items() if outcome in ("failure", "error")}
        assert (run.report.verdict == "passed") == (not real)
        # A test that hangs once parts the file, and what then passes first may fail only in a replay.
        assert failed == real or ("hangs once" in fates and real and failed <= set(tests))

    first = FakeExecutor(script)
    check(run_job(root, first, retry_budget=20))
    (path,) = (root / "results" / "attempts").iterdir()
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[: 1 + int(share * (len(lines) - 1))]))
    second = FakeExecutor(script)
    second.tries = first.tries
    check(run_job(root, second, retry_budget=20, resume=True))
