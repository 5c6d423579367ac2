"""Which logs travel with a report, and where their pages open."""

import random

import pytest

from gpulane.model.attempts import Failure, Fault
from gpulane.report.command import report_paths
from gpulane.report.formats.page import log_view
from gpulane.report.formats.page.log_view import Mark, log_parts
from support.results import ASSERTION, Results, collected, ended, failed, job, plan_of

ATTEMPT = "a-0123456789ab"
LOG = f"logs/{ATTEMPT}/1-a.log"


def results_naming(log, out, text="=== a.py::t\nprinted\n"):
    failure = Failure(type="ValueError", message="bad", log=log)
    Results(out, plan_of(job("a", "a.py"))).attempt(
        "a", collected("a.py", "t"), failed("a.py::t", failure), ended("a.py"), id=ATTEMPT
    )
    (out / LOG).write_text(text)
    return out


def everything_in(folder):
    return "".join(path.read_text() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "log", [f"logs/{ATTEMPT}/link.log", f"logs/{ATTEMPT}/../../../private.log", "{}/private.log"]
)
def test_no_file_outside_the_results_travels(tmp_path, log):
    (tmp_path / "private.log").write_text("for my eyes only")
    results = results_naming(log.format(tmp_path), tmp_path / "in")
    (results / f"logs/{ATTEMPT}/link.log").symlink_to(tmp_path / "private.log")
    report_paths([results], tmp_path / "out")
    assert "for my eyes only" not in everything_in(tmp_path / "out")
    assert "is not with this report" in (tmp_path / "out/report.html").read_text()


def test_secrets_are_masked_on_the_way(tmp_path, monkeypatch):
    results = results_naming(LOG, tmp_path / "in", "printed s3cr3t-v4lue-123\n")
    monkeypatch.setenv("HF_TOKEN", "s3cr3t-v4lue-123")
    report_paths([results], tmp_path / "out")
    assert (tmp_path / "out" / LOG).read_text().startswith("printed ")
    assert "s3cr3t-v4lue-123" not in everything_in(tmp_path / "out")


def test_the_fullest_copy_travels_however_it_was_downloaded(tmp_path):
    results_naming(LOG, tmp_path / "in/early", "start\n")
    late = results_naming(LOG, tmp_path / "in/late", "start\nend\n")
    for attempt in (late / "attempts").iterdir():
        attempt.rename(late / attempt.name)
    report_paths([tmp_path / "in"], tmp_path / "out")
    assert (tmp_path / "out" / LOG).read_text() == "start\nend\n"


def test_past_the_limits_the_page_says_so_or_links_the_plain_log(tmp_path, monkeypatch):
    results = results_naming(LOG, tmp_path / "in")
    monkeypatch.setattr("gpulane.util.limits.LOG_PAGES", 0)
    report_paths([results], tmp_path / "plain")
    assert f'href="{LOG}"' in (tmp_path / "plain/report.html").read_text()
    monkeypatch.setattr("gpulane.util.limits.CARRIED_LOGS", 3)
    report_paths([results], tmp_path / "none")
    assert "is not with this report" in (tmp_path / "none/report.html").read_text()


def test_a_new_report_removes_the_old_pages_and_no_more(tmp_path):
    out = tmp_path / "out"
    report_paths([results_naming(LOG, tmp_path / "in")], out)
    assert list(out.rglob("*.log.html"))
    (out / "report-files/mine.txt").write_text("")
    (tmp_path / "in" / LOG).unlink()
    (out / LOG).unlink()
    report_paths([tmp_path / "in"], out)
    assert sorted(path.name for path in (out / "report-files").iterdir()) == ["mine.txt", "style.css"]


def test_a_failed_set_up_s_log_opens_at_the_evidence(tmp_path):
    line = "ModuleNotFoundError: No module named 'kernels'"
    fault = Fault(step="setup", failure=Failure(kind="exit", message="exit 1", output=line, log=LOG))
    Results(tmp_path, plan_of(job("a", "a.py"))).attempt("a", fault, id=ATTEMPT)
    (tmp_path / LOG).write_text(f"before\n{line}\nafter\n")
    (finding,) = report_paths([tmp_path], tmp_path).findings
    anchor = f"finding-{finding.fingerprint}"
    assert f'1-a.log.html#{anchor}"' in (tmp_path / "report.html").read_text()
    head, tail = (tmp_path / f"report-files/{ATTEMPT}/1-a.log.html").read_text().split(f'id="{anchor}"')
    assert ">before<" in head
    assert "ModuleNotFoundError" in tail


@pytest.mark.parametrize(
    ("test", "opens_at"),
    [
        ("a.py::test_loud", "=== a.py::test_loud\nhello\n"),
        ("a.py::TestB::test_x", "___ TestB.test_x ___\n"),
        ("pkg.a.TestA::test_x", "___ TestA.test_x ___\n"),
        ("a.py::test_y", "_ ERROR at setup of test_y _\n"),
        ("Gemm::Half", "[ RUN      ] Gemm.Half\n"),
        ("a.py::test_silent", ""),
        ("a.py", ""),
    ],
)
def test_where_a_test_opens(test, opens_at):
    log = (
        "a.py\n=== a.py::test_loud\nhello\n===== FAILURES =====\n___ TestA.test_x ___\n___ TestB.test_x ___\n"
        "_ ERROR at setup of test_y _\n[ RUN      ] Gemm.HalfWide\n[ RUN      ] Gemm.Half\n"
    )
    (part,) = (
        part for part in log_parts(log, [Mark(anchor="a", text=test, failure=ASSERTION)]) if part.marks
    )
    assert part.text.startswith(opens_at)
    assert bool(part.text) == bool(opens_at)
    assert "FAILURES" not in part.text


@pytest.mark.parametrize("seed", range(20))
def test_parts_hold_the_whole_log_and_each_mark_once(seed):
    rng = random.Random(seed)
    lines = [*(f"=== a.py::t{n}" for n in range(5)), "== FAILURES ==", "", "text", "_ t1 _"]
    log = "\n".join(rng.choices(lines, k=rng.randrange(30)))
    marks = [Mark(anchor=str(n), text=f"a.py::t{n}", failure=ASSERTION) for n in range(6)]
    parts = log_parts(log, [*marks, Mark(anchor="6", text="text")])
    assert "".join(part.text for part in parts) == log
    assert sorted(mark.anchor for part in parts for mark in part.marks) == list("0123456")


def test_a_huge_log_keeps_the_test_s_own_output(monkeypatch):
    monkeypatch.setattr(log_view, "MAX_TEXT", 30_000)
    noise, own = "=== a.py::other\n" + "noise\n" * 50_000, "=== a.py::t\n" + "own\n" * 1000
    parts = log_parts(noise + own + noise, [Mark(anchor="t", text="a.py::t", failure=ASSERTION)])
    assert parts[1].text == own
    assert sum(len(part.text) for part in parts) < 31_000
