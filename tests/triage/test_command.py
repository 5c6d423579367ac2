"""`gpulane triage`: its inputs, options and outputs."""

import gzip
import os
import re
import zipfile
from pathlib import Path

import pytest

from gpulane.cli.commands.triage import triage_paths
from gpulane.results.junit.reader import read_junit
from gpulane.util.errors import InputError
from support.cli import gpulane, write_files

DISK = "unpacking é\n\ntar: a: No space left on device\n"
BUG = "ValueError: odd shape\n"


def report_of(*paths):
    return triage_paths([str(path) for path in paths], config=None, junit=None, explain=False)


@pytest.mark.parametrize(
    "data",
    [
        DISK.encode("utf-8-sig"),
        DISK.replace("\n", "\r\n").encode("utf-16"),
        DISK.encode("utf-16-be"),
        DISK.encode("latin-1"),
        DISK.replace(" ", "\xa0").encode(),
        gzip.compress(DISK.encode("utf-16")),
        gzip.compress(DISK[:9].encode()) + gzip.compress(DISK[9:].encode()),
        gzip.compress(DISK.encode()) + bytes(512),
        DISK.encode("utf-16-le"),
        DISK.encode("utf-32"),
        DISK[:13].encode() + DISK[13:].encode("utf-16-le"),  # as PowerShell's ">>" appends
        bytes(5000) + DISK.encode(),  # as a log that was rotated while it was open
        b"\x81\xff\0" + DISK.encode() + "€".encode()[:2],
        DISK.replace("tar", "\x1b[8mha:////AAAA\x1b[0m\x1b[31m[2030-01-02T03:04:05.678Z] tar").encode(),
        DISK.replace("tar", "\ufeff2030-01-02T03:04:05.1234567Z tar").encode(),
        DISK.replace("tar", "\x1b_bk;t=1\x0710%\rtar").encode(),
    ],
    ids=range(16),
)
def test_logs_as_they_are_saved(tmp_path, data):
    (tmp_path / "a log").write_bytes(data)
    (found,) = report_of(tmp_path / "a log").findings
    assert (found.evidence[0].line, found.evidence[0].text) == (3, "tar: a: No space left on device")


def test_an_actions_archive_is_read_job_by_job(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        for name, text in {
            "0_rocm.txt": DISK,
            "1_cuda.txt": DISK,
            "2_lint.txt": "Cleaning up orphan processes",
        }.items():
            archive.writestr(name, text)
        archive.writestr("lint/3_Run.txt", BUG)
    (found,) = report_of(tmp_path / "logs.zip").findings
    assert (found.cause, found.jobs) == ("disk-full", ("rocm", "cuda"))


def test_a_log_without_a_result_keeps_a_folder_from_being_green(tmp_path):
    write_files(tmp_path, {"a.log": "Finished: SUCCESS", "b.log": "starting"})
    assert report_of(tmp_path).verdict == "unknown"


def test_a_cut_off_job_is_not_excused_by_another_s_outage(tmp_path):
    write_files(tmp_path, {"a.log": DISK, "b.log": "starting"})
    assert report_of(tmp_path).verdict == "unknown"


@pytest.mark.parametrize("text", ["", "<testsuite><testcase", "<testsuite/>"])
def test_junit_without_results_is_unknown(tmp_path, text):
    write_files(tmp_path, {"out.xml": text})
    assert report_of(tmp_path).verdict == "unknown"


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"PK\x03\x04cut", "ZIP cannot be read"),
        (b"\x1f\x8bnot gzip at all", "damaged"),
        (b"BZh91", "cut off"),
        (b"7z\xbc\xaf\x27\x1c", "unpack it"),
        (bytes(257) + b"ustar", "tar archive cannot be read"),
    ],
)
def test_bad_archives_are_named(tmp_path, data, complaint):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(InputError, match=complaint):
        report_of(tmp_path / "a")


@pytest.mark.parametrize("arguments", [["missing.log"], ["."], ["-", "--json", "--markdown"]])
def test_wrong_usage(tmp_path, arguments):
    done = gpulane("triage", *arguments, cwd=tmp_path)
    assert (done.code, done.stdout) == (2, "")
    assert done.stderr.startswith("gpulane: ")


@pytest.mark.parametrize("end", [[], ["-"], ["--", "-"]])
def test_a_compressed_log_can_be_piped_in(tmp_path, end):
    done = gpulane("triage", "--exit-code", *end, cwd=tmp_path, stdin=gzip.compress(DISK.encode()))
    assert done.code == 3


def test_a_log_s_name_need_not_be_utf8(tmp_path):
    name = os.fsdecode(b"pr\xfcf.log")
    write_files(tmp_path, {name: DISK})
    assert gpulane("triage", name, "--exit-code", cwd=tmp_path).code == 3


def test_exit_codes_and_junit(tmp_path):
    assert gpulane("triage", cwd=tmp_path, stdin=DISK.encode()).code == 0
    assert gpulane("triage", "--exit-code", "--junit", "out.xml", cwd=tmp_path, stdin=DISK.encode()).code == 3
    (case,) = read_junit(tmp_path / "out.xml")
    assert case.outcome == "error"
    assert "No space left" in case.failure.message


@pytest.mark.parametrize("form", [["--json"], ["--markdown"], []])
def test_no_output_holds_a_secret(tmp_path, form):
    log = b"##[group]Run TOKEN=hunter22 ./a\nfatal: Authentication failed for 'https://me:hunter22@git.example/'\n"
    done = gpulane("triage", *form, "--explain", "--junit", "out.xml", cwd=tmp_path, stdin=log)
    assert "git.example" in done.stdout
    assert "hunter22" not in done.stdout + (tmp_path / "out.xml").read_text()


def test_the_documented_rules_add_and_override(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/verdicts.md").read_text(encoding="utf-8")
    config = re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1]
    log = "probe: No space left on device (expected)\nlmgrd: all 8 seats are taken\n"
    write_files(tmp_path, {"gpulane.toml": config, "a.log": log})
    document = gpulane("triage", "a.log", "--json", "--explain", cwd=tmp_path).json
    (found,) = document["findings"]
    assert (found["cause"], found["retryable"]) == ("credentials", True)
    assert found["action"].startswith("Retry in an hour")
    assert any("a.log:2: rule licence-seats" in note for note in document["notes"])
