import pytest

from gpulane.model.attempts import Result
from gpulane.model.project import Suite
from gpulane.model.skips import gpus_wanted
from gpulane.report.command import report_paths, report_run
from support.results import Results, all_pass, ended, job, plan_of, skipped

A, B = "test_a.py", "test_b.py"


@pytest.mark.parametrize(
    ("reason", "gpus"),
    [
        ("Skipping test because not enough GPUs are available: 4 required, 1 available", 4),
        ("Need at least 2 CUDA devices", 2),
        ("Need at least 4 GPUs to run the test.", 4),
        ("test requires multiple GPUs", 2),
        ("multi-GPU not supported", 2),
        ("fewer than 2 devices detected", 2),
        ("only one GPU detected", 2),
        ("condition: torch.cuda.device_count() < 2", 2),
        ("requires eight H100 GPUs", 8),
        ("needs 2+ gpus", 2),
        ("Requires world_size >= 4", 4),
        ("requires a GPU", None),
        ("needs 1 GPU", None),
        ("needs an sm 90 GPU", None),
        ("needs an A100 GPU", None),
        ("needs 80 GB GPU memory", None),
        ("not enough GPU memory", None),
        ("needs CUDA 12.4 on the device", None),
        ("xfail: wrong on 2 GPUs", None),
    ],
)
def test_how_many_gpus_a_reason_asks_for(reason, gpus):
    assert gpus_wanted(reason) == gpus


def two_shards(out, second, *, suite=None, **manifest):
    jobs = job("j1", A, shard=1, shards=2), job("j2", B, shard=2, shards=2)
    results = Results(out, plan_of(*jobs, suites=[suite or Suite(name="unit")]))
    results.attempt("j1", skipped(A), ended(A), **manifest)
    results.attempt("j2", *second)
    return results


def verdict(results, *jobs):
    return report_run(results.plan, jobs or ["j1", "j2"], results.out).verdict


def test_a_suite_is_judged_over_all_its_shards(tmp_path):
    results = two_shards(tmp_path / "none", [skipped(B), ended(B)])
    assert (verdict(results, "j1"), verdict(results)) == ("passed", "unknown")
    assert verdict(two_shards(tmp_path / "some", all_pass(B, "test_x"))) == "passed"


def test_an_expected_failure_has_run(tmp_path):
    expected = Result(test=B, outcome="skipped", reason="xfail: known")
    assert verdict(two_shards(tmp_path, [expected, ended(B)])) == "passed"


@pytest.mark.parametrize(
    "how", [{"suite": Suite(name="unit", allow_all_skipped=True)}, {"allow_all_skipped": True}]
)
def test_the_key_or_the_runs_flag_allows_it(tmp_path, how):
    assert verdict(two_shards(tmp_path, [skipped(B), ended(B)], **how)) == "passed"


@pytest.mark.parametrize(("allowed", "expected"), [(False, "unknown"), (True, "passed")])
def test_other_tools_junit_with_only_skips(tmp_path, allowed, expected):
    file = tmp_path / "a.xml"
    file.write_text('<testsuite><testcase name="a"><skipped message="no GPU"/></testcase></testsuite>')
    report = report_paths([file], tmp_path / "out", allow_all_skipped=allowed)
    assert (report.verdict, report.notes) == (expected, ("1 skipped: no GPU",))
