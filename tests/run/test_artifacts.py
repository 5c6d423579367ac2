"""A suite's `artifacts`, from the checkout to the report and the comment."""

import os
import shutil

import pytest
from msgspec.structs import replace

from gpulane.config.loading import parse_project
from gpulane.model.attempts import Note
from gpulane.model.publishing import CommentContext
from gpulane.publish.comment.render import render_comment
from gpulane.publish.reading import read_report
from gpulane.report.command import read_paths, report_paths
from gpulane.results.kept_files import is_plain_path
from gpulane.run.artifacts import Artifacts
from gpulane.util import limits
from gpulane.util.errors import InputError
from support.cli import write_files
from support.runs import run

SECRET = "correct-horse-battery"


def keep(root, write):
    out = root / "results"
    artifacts = Artifacts(root, ["**/*.log", "out"], out, out / "logs/job-0123456789ab")
    (root / "out").mkdir(exist_ok=True)
    write(root / "out")
    records = list(artifacts.keep())
    paths = [record.file for record in records if not isinstance(record, Note)]
    assert all(map(is_plain_path, paths))
    notes = "\n".join(record.text for record in records if isinstance(record, Note))
    return {path.split("/", 3)[3]: (out / path).read_bytes() for path in paths}, notes


def test_only_new_files_of_the_project_are_kept_with_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    root = write_files(tmp_path / "project", {"old.log": "", ".git/config": "login", "../private/key": "key"})
    long = b"." * (limits.MEBIBYTE - 5)

    def write(out):
        files = {
            "a:b.txt": long + SECRET.encode(),
            "a?b.txt": b"",
            ".hidden": b"caf\xe9",
            "image": b"\0\xff\r\n",
        }
        files |= {"wide": SECRET.encode("utf-16"), "core": b"\0" + SECRET.encode(), SECRET: b""}
        for name, data in {**files, os.fsdecode(b"\xff"): b""}.items():
            (out / name).write_bytes(data)
        for name, target in {"key": "../../private/key", "git": "../.git/config", "own": "image"}.items():
            (out / name).symlink_to(target)
        os.mkfifo(out / "pipe")
        write_files(root, {"results/logs/own.log": ""})

    kept, notes = keep(root, write)

    assert {name.removeprefix("out/"): data for name, data in kept.items()} == {
        "a_b.txt": b"",
        "a_b-2.txt": long + b"***",
        "_hidden": b"caf\xe9",
        "wide": b"***",
        "image": b"\0\xff\r\n",
        "own": b"\0\xff\r\n",
        "___": b"",
        "_": b"",
    }
    assert "outside the project, or in .git: `out/git`, `out/key`" in notes
    assert "holds a secret: `out/core`" in notes


@pytest.mark.parametrize(("limit", "value"), [("KEPT_BYTES", 5), ("KEPT_FILES", 2)])
def test_the_smallest_files_are_kept_within_the_limits(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    kept, notes = keep(tmp_path, lambda out: write_files(out, {"a": "four", "b": "1", "c": "two"}))
    assert sorted(kept) == ["out/b", "out/c"]
    assert "a job keeps at most" in notes


@pytest.mark.parametrize("pattern", ["/etc/*", "../*", "a/../../b"])
def test_a_pattern_outside_the_project_is_refused(pattern):
    with pytest.raises(InputError, match="inside the project"):
        parse_project(f"version = 1\n[suite.u]\ncommand = 'true'\nartifacts = '{pattern}'", "")


def test_a_failed_jobs_files_reach_a_report_elsewhere_and_its_comment(tmp_path):
    junit = '<testsuite><testcase name="no test of ours"/></testsuite>'
    command = "mkdir out; cp sample out/junit.xml; cp sample out/plan.json; exit 1"
    config = f"version = 1\n[suite.u]\ncommand = '{command}'\nartifacts = 'out'"
    results = run(tmp_path / "project", {"gpulane.toml": config, "sample": junit}).out
    out = tmp_path / "report"

    (job,) = report_paths([results], out).jobs

    path = job.artifacts[0]
    assert (out / path).read_text() == junit
    assert f'<a href="{path}">out/junit.xml</a>' in (out / "report.html").read_text()
    assert path in (out / "summary.md").read_text()
    again = read_paths([out, results], None, (), ())
    assert (again.counts, len(again.findings)) == (job.counts, 1)

    report = read_report(out, "")
    jenkins = CommentContext(run_url="https://ci.test/1/", files_url="https://ci.test/1/artifact/")
    assert f"[`out/junit.xml`](https://ci.test/1/artifact/{path})" in render_comment(report, jenkins)
    assert "(https://hub.test/1#artifacts)" in render_comment(
        report, CommentContext(run_url="https://hub.test/1")
    )
    astray = replace(report, jobs=(replace(job, artifacts=(f"{path}/../../x",)),))
    assert "Artifacts" not in render_comment(astray, jenkins)

    shutil.rmtree(out)
    (results / path).unlink()
    (results / path).symlink_to(tmp_path / "project/sample")
    assert report_paths([results], out).jobs[0].artifacts == job.artifacts[1:]
    assert not (out / path).exists()
