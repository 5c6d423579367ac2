"""What `--resume` takes up, and that the report then agrees that the job is complete."""

import json

import pytest

from gpulane.model.attempts import WORKER_LOST, Failure, Fault
from gpulane.model.project import Suite
from gpulane.model.runs import Settings
from gpulane.report.command import report_run
from gpulane.run.folder import prepare_folder
from gpulane.run.resuming import EarlierAttempts, remaining_parts
from gpulane.run.selection import RunSelection
from gpulane.triage.explain import Explainer
from support.cli import write_files
from support.results import (
    DISK_FULL,
    Results,
    all_pass,
    collected,
    ended,
    failed,
    job,
    passed,
    plan_of,
    skipped,
)
from support.runs import run

A, X, Y = "test_a.py", "test_a.py::test_x", "test_a.py::test_y"
BOTH = collected(A, "test_x", "test_y")
AGAIN = failed(Y, process=2, repeat="retry")
KILLED = Failure(kind="crash", type="SIGKILL", message="pytest was killed by SIGKILL")
LOST = Failure(kind="crash", type=WORKER_LOST, message="pytest died with its worker")
ABORTED = Failure(kind="crash", type="SIGABRT", message="Python was killed by SIGABRT")


class Folder(Results):
    def __init__(self, out, **suite):
        super().__init__(out, plan_of(job("j", A), suites=[Suite(name="unit", **suite)]))

    def remaining(self):
        selection = RunSelection(self.plan, self.out, list(self.plan.jobs), Settings())
        self.earlier = prepare_folder(self.out, selection, resume=True)["j"]
        earlier = EarlierAttempts(self.plan.jobs[0], self.plan.suites["unit"], self.earlier, Explainer(()))
        return remaining_parts(earlier)

    def resume(self, *records, **options):
        anew = tuple(self.remaining().anew)
        return self.attempt("j", *records, follows=self.earlier[-1].manifest.id, anew=anew, **options)

    def verdict(self):
        return report_run(self.plan, ["j"], self.out).verdict


@pytest.mark.parametrize("failure", [KILLED, LOST, DISK_FULL])
@pytest.mark.parametrize("before", [[], [BOTH, passed(X), passed(Y)]], ids=["collecting", "exiting"])
def test_a_file_that_the_machine_may_have_failed_is_run_from_its_start(tmp_path, failure, before):
    folder = Folder(tmp_path)
    folder.attempt("j", *before, failed(A, failure, "error"), ended(A))
    assert [part.done for part in folder.remaining().parts] == [set()]
    folder.resume(BOTH, passed(X), end=None)
    assert folder.verdict() != "passed"
    assert [part.done for part in folder.remaining().parts] == [set()]
    folder.resume(BOTH, passed(X), passed(Y), ended(A))
    assert (folder.verdict(), folder.remaining().needed) == ("passed", False)


def test_an_unfinished_file_is_run_from_its_start(tmp_path):
    folder = Folder(tmp_path)
    folder.attempt("j", BOTH, passed(X), end=None)
    assert [(part.done, part.finished) for part in folder.remaining().parts] == [(set(), False)]


@pytest.mark.parametrize(
    ("failure", "suite", "end", "verdict", "labels"),
    [
        (KILLED, {}, "finished", "passed", ("flaky",)),
        (KILLED, {"flaky_blocks": True}, "finished", "test", ("flaky",)),
        (KILLED, {}, "cancelled", "test", ()),
        (ABORTED, {}, "finished", "test", ()),
    ],
)
@pytest.mark.parametrize("step", ["command", "teardown"])
def test_resuming_does_not_forget_that_a_command_crashed(
    tmp_path, step, failure, suite, end, verdict, labels
):
    folder = Results(tmp_path, plan_of(job("j"), suites=[Suite(name="unit", kind="command", **suite)]))
    first = folder.attempt("j", passed(X), Fault(step=step, failure=failure))
    folder.attempt("j", passed(X), follows=first, end=end)
    report = report_run(folder.plan, ["j"], folder.out)
    assert report.verdict == verdict
    assert [finding.labels for finding in report.findings if finding.cause == "crash"] == [labels]


@pytest.mark.parametrize("again", [False, True])
def test_an_unexplained_tear_down_is_flaky_only_once_it_passes(tmp_path, again):
    fault = Fault(step="teardown", failure=Failure(kind="exit", message="It exited with status 7"))
    folder = Folder(tmp_path)
    folder.attempt("j", *all_pass(A, "test_x"), fault)
    folder.resume(*[fault] * again)
    (finding,) = report_run(folder.plan, ["j"], folder.out).findings
    assert (finding.verdict, finding.blocking, "flaky" in finding.labels) == ("unknown", again, not again)


def test_a_file_that_crashed_by_itself_has_its_answer(tmp_path):
    folder = Folder(tmp_path)
    folder.attempt("j", BOTH, passed(X), failed(A, ABORTED, "error"), end=None)
    folder.resume(BOTH, passed(Y), ended(A))
    assert (folder.verdict(), folder.remaining().needed) == ("test", False)


def test_resuming_one_of_two_rounds_does_not_complete_the_other(tmp_path):
    folder = Folder(tmp_path)
    first = folder.attempt("j", BOTH, passed(X), failed(A, ABORTED, "error"), end=None)
    folder.attempt("j", end=None)
    folder.attempt("j", BOTH, passed(Y), ended(A), follows=first)
    assert folder.verdict() == "test"


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_killed_test_is_run_again_after_the_tests_before_it(tmp_path, repeatable):
    folder = Folder(tmp_path)
    folder.attempt("j", BOTH, passed(X), failed(Y, KILLED, repeatable=repeatable), ended(A))
    assert [part.done for part in folder.remaining().parts] == [set()]


@pytest.mark.parametrize(
    ("first", "verdict"),
    [(failed(Y, DISK_FULL), "passed"), (failed(Y, KILLED), "passed"), (failed(Y), "test")],
)
def test_only_a_later_attempts_skip_settles_a_spoilt_test(tmp_path, first, verdict):
    folder = Folder(tmp_path)
    folder.attempt("j", BOTH, passed(X), first, skipped(Y), ended(A))
    assert folder.verdict() != "passed"
    assert folder.remaining().needed == (verdict == "passed")
    folder.resume(BOTH, skipped(Y), ended(A))
    assert folder.verdict() == verdict


@pytest.mark.parametrize(
    ("tries", "suite", "owed"),
    [
        ([failed(Y)], {}, {Y: 0}),
        ([failed(Y), AGAIN], {}, {}),
        ([failed(Y), AGAIN], {"retries": 2}, {Y: 1}),
        ([failed(Y), AGAIN], {"retries": 2, "retry_budget": 1}, {}),
        ([failed(Y)], {"retries": 0}, {}),
        ([failed(Y, repeatable=False)], {}, {}),
    ],
)
def test_retries_that_a_stop_cut_off_are_still_owed(tmp_path, tries, suite, owed):
    folder = Folder(tmp_path, **suite)
    folder.attempt("j", BOTH, passed(X), *tries, ended(A), end="cancelled")
    work = folder.remaining()
    assert {test: work.retries.spent[test] for origin in work.owed for test in origin.to_retry} == owed
    assert work.parts == []


def test_attempts_are_ordered_by_what_they_follow_and_not_by_clocks(tmp_path):
    folder = Folder(tmp_path)
    folder.attempt("j", BOTH, passed(X), failed(Y, DISK_FULL), end=None)
    folder.resume(BOTH, passed(Y), ended(A), started=1.0)
    assert not folder.remaining().needed


def test_of_two_copies_the_fuller_is_resumed(tmp_path):
    folder = Folder(tmp_path)
    path = folder.path(folder.attempt("j", *all_pass(A, "test_x")))
    path.with_name(f"z-{path.name}").write_bytes(path.read_bytes()[:-20])
    assert not folder.remaining().needed


@pytest.mark.parametrize("line", [1, 2, 4, 5], ids=["collection", "result", "piece-end", "end"])
def test_damage_is_mended_by_running_the_job_anew(tmp_path, line):
    folder = Folder(tmp_path)
    path = folder.path(folder.attempt("j", *all_pass(A, "test_x", "test_y")))
    lines = path.read_bytes().split(b"\n")
    path.write_bytes(b"\n".join([*lines[:line], bytes(9), *lines[line + 1 :]]))
    assert (folder.verdict(), folder.remaining().anew) == ("unknown", [A])
    folder.resume(*all_pass(A, "test_x", "test_y"))
    assert (folder.verdict(), folder.remaining().needed) == ("passed", False)


def test_a_folder_whose_plan_is_damaged_is_resumed_with_a_copy_of_it(tmp_path):
    files = {
        "test_a.py": "def test_a(): open('ran', 'a').write('x')",
        "other/test_b.py": "def test_b(): pass",
    }
    out = run(tmp_path, files, "test_a.py").out
    write_files(tmp_path, {"copy.json": (out / "plan.json").read_text()})
    run(tmp_path, {}, "other", "--out", "elsewhere")
    (out / "plan.json").write_text("{")
    for flags, said in (([], "with --plan"), (["--plan", "elsewhere/plan.json"], "another plan")):
        done = run(tmp_path, {}, "--resume", out, *flags).done
        assert (done.code, said in done.stderr) == (2, True)
    assert run(tmp_path, {}, "--resume", out, "--plan", "copy.json").verdict == "passed"
    assert (tmp_path / "ran").read_text() == "x"


def test_a_retry_that_a_kill_cut_off_is_run_on_resuming(tmp_path):
    source = """
        import os, psutil
        def test_flaky():
            with open("tries", "a") as file:
                file.write("x")
            if os.path.getsize("tries") == 2:
                next(p for p in psutil.Process().parents() if "run" in p.cmdline()).kill()
            assert os.path.getsize("tries") >= 3
    """
    assert run(tmp_path, {"test_it.py": source}, ".").done.code == -9
    assert run(tmp_path, {}, "--resume", "gpulane-results").outcomes == {"test_flaky": "flakyFailure"}


def test_the_password_of_a_history_is_not_stored(tmp_path):
    files = {"gpulane.toml": "version = 1\n[suite.a]\ncommand = 'true'"}
    result = run(tmp_path, files, "--history", "memory://ci:hunter2hunter2@store/history")
    assert json.loads((result.out / "run.json").read_text())["against"] == {
        "history": "memory://store/history"
    }
