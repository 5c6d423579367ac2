"""Tar archives, Buildkite's JSON, and the files of a folder that are not read."""

import gzip
import io
import json
import tarfile

import pytest

from gpulane.triage.inputs import triage_files
from gpulane.util.errors import InputError

PASSED = b"Finished: SUCCESS\n"
BROKEN = b"KeyError: 3\nFinished: FAILURE\n"
JUNIT = b'<testsuite><testcase name="a"><failure message="KeyError: 3"/></testcase></testsuite>'


def tar(files, packing=""):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=f"w:{packing}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def triage(folder, files):
    for name, content in {"ok.log": PASSED, **files}.items():
        (folder / name).write_bytes(content)
    return triage_files([str(folder)], (), None, False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("logs.tar", tar({"a.log": PASSED, "../b.log": BROKEN})),
        ("logs.tgz", tar({"./run/b.log.gz": gzip.compress(BROKEN)}, "gz")),
        ("logs.tar.xz", tar({"reports/junit.xml": JUNIT}, "xz")),
        ("logs.tar.bz2", tar({"inner.tar": tar({"b.log": BROKEN})}, "bz2")),
        ("junit.xml.gz", gzip.compress(JUNIT)),
        ("job.gz", gzip.compress(BROKEN)),
        (
            "job.json",
            json.dumps(
                {"url": "https://ci.example/1", "content": f"\x1b_bk;t=1\x07{BROKEN.decode()}"}
            ).encode(),
        ),
        ("job.log", b'{"content": "only the first line is JSON"}\n' + BROKEN),
        ("bzh.log", b"BZh9 is how this log begins\n" + BROKEN),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_found(tmp_path, name, content):
    report = triage(tmp_path, {name: content})
    assert (report.verdict, report.findings[0].summary) == ("test", "KeyError: 3")
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([name, "ok.log"])


@pytest.mark.parametrize("size", [600, 1024, 1100, 1540])
def test_a_tar_that_was_cut_off_is_refused(tmp_path, size):
    with pytest.raises(InputError, match="tar archive cannot be read"):
        triage(tmp_path, {"logs.tar": tar({"a.log": PASSED, "b.log": BROKEN})[:size]})


def test_what_cannot_be_read_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"logs\.7z"):
        triage(tmp_path, {"logs.7z": b"7z\xbc\xaf\x27\x1c"})
    (tmp_path / "logs.7z").unlink()
    (tmp_path / "gone.log").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"gone\.log: cannot be read"):
        triage(tmp_path, {})


def test_what_is_not_read_is_named(tmp_path):
    report = triage(tmp_path, {"run.html": BROKEN, "a.json": b"{}", "more.tar": tar({"core.7": b""})})
    assert report.verdict == "passed"
    assert all(name in report.notes[0] for name in ("run.html", "a.json", "more.tar/core.7"))
