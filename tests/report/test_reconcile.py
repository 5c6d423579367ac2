import errno
import json
import xml.etree.ElementTree as ET

import pytest
from msgspec.structs import replace

from gpulane.model.attempts import Failure, Fault, Note
from gpulane.model.plan import Item
from gpulane.model.project import Suite
from gpulane.model.report import Counts
from gpulane.model.root_causes import make_finding
from gpulane.report import outputs
from gpulane.report.command import report_run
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

A, X, Y = "test_a.py", "test_a.py::test_x", "test_a.py::test_y"
NO_TOKEN = make_finding("infra", "registry-auth", "The registry refused the token")
CRASH = Failure(kind="crash", type="SIGABRT", message="aborted at exit")


def one_job(out, **suite):
    return Results(out, plan_of(job("j", A), suites=[Suite(name="unit", **suite)]))


def two_pieces(out):
    jobs = [job(f"j{n}", Item(file=A, piece=n, pieces=2), shard=n, shards=2) for n in (1, 2)]
    return Results(out, plan_of(*jobs))


def reported(results, *jobs):
    """Also checks what must hold of every report."""
    report = report_run(results.plan, jobs or [job.id for job in results.plan.jobs], results.out)
    cases = list(ET.parse(results.out / "junit.xml").iter("testcase"))
    document = json.loads((results.out / "report.json").read_text())
    assert len(cases) == sum(document["counts"].values()) == len(report.cases)
    assert len({(case.get("classname"), case.get("name")) for case in cases}) == len(cases)
    if report.verdict != "passed":
        assert any(child.tag in ("failure", "error") for case in cases for child in case)
    return report


def not_run(report):
    return [case.id for case in report.cases if case.failure and case.failure.kind == "not-run"]


def test_counts_each_outcome_and_groups_failures_by_cause(tmp_path):
    results = one_job(tmp_path)
    collection = collected(A, "test_x", "test_y", "test_z", "test_s")
    tries = [failed(X), failed(Y), passed(f"{A}::test_z"), skipped(f"{A}::test_s")]
    results.attempt("j", collection, *tries, ended(A), Note(text="ran without forking"))
    report = reported(results)
    assert (report.verdict, report.counts) == ("test", Counts(passed=1, failed=2, skipped=1))
    [finding] = report.findings
    assert (finding.cause, finding.tests, finding.jobs) == ("assertion", (X, Y), ("j",))
    assert finding.repro == f"pytest {X}"
    assert report.notes == (
        "ran without forking",
        "1 test skipped for want of GPUs. To run them, set `gpus` to 2 or more.",
        "1 skipped: needs 2 GPUs",
    )


@pytest.mark.parametrize(
    ("tries", "verdict", "outcome", "earlier", "labels"),
    [
        ([failed(X), passed(X)], "passed", "passed", 1, ("flaky",)),
        ([failed(X), failed(X)], "test", "failed", 1, ()),
        ([failed(X), skipped(X)], "test", "failed", 0, ()),
        ([failed(X), passed(X), skipped(X)], "passed", "passed", 1, ("flaky",)),
        ([passed(X), failed(X)], "test", "failed", 0, ()),
        ([failed(X, DISK_FULL), passed(X)], "passed", "passed", 0, ("recovered",)),
        ([failed(X), failed(X, DISK_FULL)], "test", "failed", 1, ()),
        ([failed(X), failed(X, DISK_FULL), passed(X)], "passed", "passed", 1, ("flaky",)),
    ],
)
def test_retries(tmp_path, tries, verdict, outcome, earlier, labels):
    results = one_job(tmp_path)
    results.attempt("j", collected(A, "test_x"), *tries, ended(A))
    report = reported(results)
    [case] = report.cases
    assert (report.verdict, case.outcome, len(case.earlier)) == (verdict, outcome, earlier)
    assert [finding.labels for finding in report.findings] == [labels]


@pytest.mark.parametrize(("first", "verdict"), [(failed(X), "test"), (failed(X, DISK_FULL), "passed")])
def test_flaky_blocks_only_for_the_tests_own_failures(tmp_path, first, verdict):
    results = one_job(tmp_path, flaky_blocks=True)
    results.attempt("j", collected(A, "test_x"), first, passed(X), ended(A))
    assert reported(results).verdict == verdict


@pytest.mark.parametrize(
    ("end", "fault", "expected"),
    [
        (None, None, [("unknown", None)]),
        ("finished", None, [("unknown", None)]),
        ("cancelled", None, [("cancelled", None)]),
        ("timeout", None, [("test", "timeout")]),
        ("finished", "pull", [("infra", "registry-auth")]),
        (None, "pull", [("infra", "registry-auth")]),
        ("finished", "teardown", [("unknown", None), ("infra", "registry-auth")]),
    ],
)
def test_what_did_not_run_folds_into_its_reason(tmp_path, end, fault, expected):
    results = Results(tmp_path, plan_of(job("j", A, "test_b.py", Item(file="test_c.py", piece=2, pieces=3))))
    faults = [Fault(step=fault, finding=NO_TOKEN)] if fault else []
    results.attempt("j", collected(A, "test_x", "test_y"), passed(X), *faults, end=end)
    report = reported(results)
    assert [(finding.verdict, finding.cause) for finding in report.findings] == expected
    assert not_run(report) == list(report.findings[0].tests) == [Y, "test_b.py", "test_c.py::(piece 2 of 3)"]


@pytest.mark.parametrize(
    ("end", "verdict"), [(None, "unknown"), ("cancelled", "cancelled"), ("timeout", "test")]
)
def test_every_result_is_not_enough_without_a_proper_end(tmp_path, end, verdict):
    results = one_job(tmp_path)
    results.attempt("j", *all_pass(A, "test_x"), end=end)
    assert reported(results).verdict == verdict


def test_a_piece_that_ends_without_a_collection_is_not_green(tmp_path):
    results = Results(tmp_path, plan_of(job("j", A, "test_b.py")))
    results.attempt("j", *all_pass(A, "test_x"), ended("test_b.py"))
    assert not_run(reported(results)) == ["test_b.py"]


@pytest.mark.parametrize("clock", [{}, {"started": 1.0}], ids=["in step", "behind"])
def test_a_resumed_job_adds_up(tmp_path, clock):
    results = one_job(tmp_path)
    collection = collected(A, "test_x", "test_y")
    first = results.attempt("j", collection, passed(X), Fault(step="worker", finding=NO_TOKEN), end=None)
    results.attempt("j", collection, passed(Y), ended(A), follows=first, **clock)
    report = reported(results)
    assert (report.verdict, report.counts, report.jobs[0].attempts) == ("passed", Counts(passed=2), 2)


def test_a_killed_rerun_is_not_green_for_an_earlier_success(tmp_path):
    results = one_job(tmp_path)
    results.attempt("j", *all_pass(A, "test_x"))
    results.attempt("j", end=None)
    assert reported(results).verdict == "unknown"


@pytest.mark.parametrize(("resumes", "verdict"), [(True, "test"), (False, "passed")])
def test_a_crash_at_exit_stays_until_the_file_is_run_anew(tmp_path, resumes, verdict):
    results = one_job(tmp_path)
    first = results.attempt("j", collected(A, "test_x"), passed(X), failed(A, CRASH, "error"), ended(A))
    results.attempt("j", *all_pass(A, "test_x"), follows=first if resumes else None)
    assert reported(results).verdict == verdict


def test_pieces_that_repeat_an_import_error_give_one_case(tmp_path):
    results = two_pieces(tmp_path)
    error = Failure(kind="collection", type="ModuleNotFoundError", message="No module named 'triton'")
    results.attempt("j1", failed(A, error, "error"), ended(A, 1))
    results.attempt("j2", failed(A, error, "error"), ended(A, 2))
    report = reported(results)
    assert report.counts == Counts(error=1)
    assert [(finding.cause, finding.jobs) for finding in report.findings] == [("import", ("j1", "j2"))]


@pytest.mark.parametrize(
    ("second", "evidence"),
    [
        (all_pass(A, "test_y", piece=2, total=2, parameters={"f": ("ab", "s")}), None),
        (all_pass(A, "test_y", piece=2, total=2, parameters={"f": ("0x7f", "0x7f")}), None),
        (all_pass(A, "test_y", piece=2, total=2, parameters={"f": ("ba", "s")}), "parameters of f"),
        (all_pass(A, "test_y", piece=2, total=2, digest="other"), "different ids"),
        (all_pass(A, "test_x", piece=2, total=2), "more than once"),
        (all_pass(A, piece=2, total=2), "its pieces hold 1"),
        ([skipped(A), ended(A, 2)], "its pieces hold 1"),
    ],
)
def test_pieces_must_agree_and_add_up(tmp_path, second, evidence):
    results = two_pieces(tmp_path)
    results.attempt("j1", *all_pass(A, "test_x", total=2, parameters={"f": ("ab", "s")}))
    results.attempt("j2", *second)
    report = reported(results)
    assert report.verdict == ("unknown" if evidence else "passed")
    assert not evidence or evidence in report.findings[0].evidence[0].text
    assert reported(results, "j1").verdict == "passed"


def test_jobs_that_could_not_start_fold_into_the_stage_that_failed(tmp_path):
    results = two_pieces(tmp_path)
    results.attempt("rocm", Fault(step="pull", finding=NO_TOKEN), stage="image", serves=("j1", "j2"))
    report = reported(results)
    assert [(finding.cause, finding.jobs) for finding in report.findings] == [("registry-auth", ("j1", "j2"))]
    assert report.counts == Counts(error=2)
    results.attempt("rocm", stage="image", serves=("j1", "j2"))
    assert [finding.verdict for finding in reported(results).findings] == ["unknown"]


def test_a_check_that_passed_for_another_job_does_not_clear_this_one(tmp_path):
    results = two_pieces(tmp_path)
    results.attempt("cpu", Fault(step="registry", finding=NO_TOKEN), stage="doctor", serves=("j1",))
    results.attempt("cpu", stage="doctor", serves=("j2",))
    results.attempt("j2", *all_pass(A, "test_y", piece=2, total=2))
    assert [job.verdict for job in reported(results).jobs] == ["infra", "passed"]
    results.attempt("j1", *all_pass(A, "test_x", total=2))
    report = reported(results)
    assert (report.verdict, report.findings[0].labels) == ("passed", ("recovered",))


@pytest.mark.parametrize(("stage", "verdict"), [("doctor", "passed"), ("build", "unknown")])
def test_a_job_that_ran_after_all_clears_a_check_but_not_a_build(tmp_path, stage, verdict):
    results = one_job(tmp_path)
    results.attempt("name", Fault(step=stage), stage=stage, serves=("j",))
    results.attempt("j", *all_pass(A, "test_x"))
    assert reported(results).verdict == verdict


def test_commits_are_never_mixed_into_green(tmp_path):
    results = two_pieces(tmp_path)
    results.attempt("j1", *all_pass(A, "test_x", total=2), commit="aaaa")
    results.attempt("j2", *all_pass(A, "test_y", piece=2, total=2), commit="bbbb")
    report = reported(results)
    assert (report.verdict, report.commit) == ("unknown", None)
    assert "different commits" in report.findings[0].summary


def test_a_suite_with_no_tests_on_one_target_is_not_green(tmp_path):
    results = Results(tmp_path, plan_of(job("a", A), job("b", A, target="b200")))
    results.attempt("a", *all_pass(A, "test_x"))
    results.attempt("b", *all_pass(A))
    [finding] = reported(results).findings
    assert (finding.summary, finding.blocking) == ("No test ran in suite unit on b200", True)


def test_a_shard_whose_tests_lie_elsewhere_is_fine(tmp_path):
    results = two_pieces(tmp_path)
    results.attempt("j1", *all_pass(A, "test_x"))
    results.attempt("j2", *all_pass(A, piece=2, total=1))
    alone = reported(results, "j2")
    assert (alone.verdict, alone.notes) == (
        "passed",
        ("The tests of suite unit on cpu are on other shards.",),
    )
    assert reported(results).counts == Counts(passed=1)


def test_a_shard_of_empty_files_is_fine_only_beside_one_with_tests(tmp_path):
    results = Results(tmp_path, plan_of(job("j1", A, shards=2), job("j2", "test_b.py", shard=2, shards=2)))
    results.attempt("j1", *all_pass(A, "test_x"))
    results.attempt("j2", *all_pass("test_b.py"))
    assert (reported(results).verdict, reported(results, "j2").verdict) == ("passed", "unknown")


def test_a_plan_without_jobs_passes_only_if_nothing_was_triggered(tmp_path):
    report = reported(Results(tmp_path, plan_of(untriggered={"slow": "runs only on main"})))
    assert report.verdict == "passed"
    assert "slow: runs only on main" in report.notes[0]
    assert reported(Results(tmp_path, plan_of())).verdict == "unknown"


def test_all_skipped_is_not_green(tmp_path):
    results = one_job(tmp_path)
    results.attempt("j", skipped(A), ended(A))
    report = reported(results)
    assert (report.verdict, report.findings[0].summary) == ("unknown", "Every test was skipped")


@pytest.mark.parametrize("records", [[collected(A, "test_x"), failed(X), ended(A)], [], all_pass(A)])
def test_advisory_suites_are_shown_but_do_not_block(tmp_path, records):
    results = one_job(tmp_path, advisory=True)
    results.attempt("j", *records)
    report = reported(results)
    assert report.verdict == "passed"
    assert [(finding.labels, finding.blocking) for finding in report.findings] == [(("advisory",), False)]
    assert report.jobs[0].verdict != "passed"


def test_scripts_are_retried_and_commands_keep_their_classes_apart(tmp_path):
    suites = [Suite(name="s", kind="script", script="ring.py"), Suite(name="c", kind="command", command="x")]
    results = Results(tmp_path, plan_of(job("s", suite="s"), job("c", suite="c"), suites=suites))
    assert not_run(reported(results)) == ["ring.py", "c 1/1"]
    results.attempt("s", failed("ring.py"), passed("ring.py"))
    results.attempt("c", failed("test_x", classname="Gloo"), passed("test_x", classname="Nccl"))
    report = reported(results)
    assert report.counts == Counts(passed=2, failed=1)
    assert [(f.tests, f.blocking) for f in report.findings] == [
        (("Gloo::test_x",), True),
        (("ring.py",), False),
    ]


def test_a_fault_is_read_by_triage_and_turns_junit_red(tmp_path):
    results = one_job(tmp_path)
    failure = Failure(
        kind="exit", message="exit status 1", output="cp: error writing 'x': No space left on device"
    )
    results.attempt("j", *all_pass(A, "test_x"), Fault(step="teardown", failure=failure, repro="cp a x"))
    report = reported(results)
    assert (report.findings[0].cause, report.findings[0].repro) == ("disk-full", "cp a x")
    assert report.counts == Counts(passed=1, error=1)


@pytest.mark.parametrize(("resumes", "verdict"), [(True, "unknown"), (False, "passed")])
def test_damage_is_named_and_blocks_until_the_job_is_run_anew(tmp_path, resumes, verdict):
    results = one_job(tmp_path)
    first = results.attempt("j", collected(A, "test_x"), failed(X), ended(A))
    path = results.path(first)
    path.write_bytes(path.read_bytes().replace(b'"outcome"', b"\0\0\0"))
    results.attempt("j", *all_pass(A, "test_x"), follows=first if resumes else None)
    report = reported(results)
    assert report.verdict == verdict
    assert path.name in report.findings[0].summary


@pytest.mark.parametrize("stage", ["doctor", "image", "build"])
@pytest.mark.parametrize("end", [b"", b"\0\0\0\n"], ids=["cut", "damaged"])
def test_a_stages_lost_records_stop_blocking_once_the_job_has_run(tmp_path, stage, end):
    results = one_job(tmp_path)
    path = results.path(results.attempt("name", stage=stage, serves=("j",), end=None))
    path.write_bytes(path.read_bytes() + end)
    assert reported(results).verdict == "unknown"
    results.attempt("j", *all_pass(A, "test_x"))
    assert reported(results).verdict == "passed"


def test_an_attempt_that_died_before_its_first_record_does_not_spoil_the_next(tmp_path):
    results = one_job(tmp_path)
    results.path(results.attempt("j")).write_bytes(b"")
    assert reported(results).verdict == "unknown"
    results.attempt("j", *all_pass(A, "test_x"))
    assert reported(results).verdict == "passed"


def test_secrets_reach_no_file(tmp_path):
    results = one_job(tmp_path)
    text = "GET https://ci:hunter2hunter2@registry.invalid failed"
    failure = Failure(type="RuntimeError", message=text, details=text, output=text)
    fault = Fault(step="teardown", failure=failure, repro=text)
    tries = [failed(X, failure), failed(X, failure)]
    results.attempt("j", collected(A, "test_x"), *tries, ended(A), Note(text=text), fault)
    reported(results)
    for name in ("junit.xml", "report.json", "summary.md"):
        written = (tmp_path / name).read_text()
        assert "registry.invalid" in written
        assert "hunter2" not in written


def test_masking_leaves_a_repro_its_test_id(tmp_path):
    results = one_job(tmp_path)
    collection = collected(A, "test_x[eos_token=2]")
    [test] = collection.tests
    result = replace(failed(test), repro=f"HF_TOKEN=hunter2 pytest '{test}'")
    results.attempt("j", collection, result, ended(A))
    assert reported(results).findings[0].repro == f"HF_TOKEN=*** pytest '{test}'"


def test_a_full_disk_still_gives_a_report_and_leaves_no_green_one(tmp_path, monkeypatch):
    def full(path, report):
        raise OSError(errno.ENOSPC, "No space left on device")

    results = one_job(tmp_path)
    results.attempt("j", *all_pass(A, "test_x"))
    assert reported(results).verdict == "passed"
    monkeypatch.setattr(outputs, "write_junit", full)
    report = report_run(results.plan, ["j"], tmp_path)
    assert (report.verdict, report.findings[0].cause) == ("infra", "disk-full")
    assert "could not be written" in report.notes[0]
    assert not (tmp_path / "junit.xml").exists()
    assert json.loads((tmp_path / "report.json").read_text())["verdict"] == "infra"
