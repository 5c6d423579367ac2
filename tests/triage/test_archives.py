"""Archives from strangers: what is read, and what is refused."""

import bz2
import gzip
import io
import lzma
import random
import struct
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xopen import xopen

from gpulane.cli.commands.triage import triage_paths
from gpulane.triage import log_archives, log_files, log_streams
from gpulane.util.errors import InputError
from gpulane.util.limits import MEBIBYTE, shown

BUG = b"ValueError: odd shape\n"
FINE = b"Finished: SUCCESS\n"
JUNIT = '<testsuite><testcase name="t"><failure message="KeyError: 1"/></testcase></testsuite>'
BLANK = b" \n" * MEBIBYTE


def zipped(*members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return data.getvalue()


def zstd_compress(data):
    packed = io.BytesIO()
    with xopen(packed, "wb", format="zst", threads=0) as file:
        file.write(data)
    return packed.getvalue()


COMPRESSORS = {"gz": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress, "zst": zstd_compress}


def nested(depth):
    return zipped(("a.zip", nested(depth - 1))) if depth > 1 else zipped(("b.log", BUG))


def with_field(archive, offset, value):
    """Changes a field of the first member in the list of files."""
    start = archive.index(b"PK\x01\x02") + offset
    return archive[:start] + value + archive[start + len(value) :]


@pytest.fixture
def triage(tmp_path):
    def run(data):
        (tmp_path / "input").write_bytes(data)
        return triage_paths([str(tmp_path / "input")], config=None, junit=None, explain=False)

    return run


FAILURES = {
    "B.LOG": BUG,
    "a folder/größe 1.Txt": BUG,
    "logs\\console": BUG,
    "b.log.GZ": gzip.compress(BUG),
    **{f"b.log.{suffix}": compress(BUG) for suffix, compress in COMPRESSORS.items()},
    "unpacked by a browser.log.gz": BUG,
    "inner.ZIP": nested(log_files.DEEPEST_ZIP - 1),
    "out.XML": JUNIT.encode(),
    "bom.xml": JUNIT.encode("utf-8-sig"),
    "wide.xml": JUNIT.encode("utf-16"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_no_failure_hides_beside_a_pass(triage, name):
    assert triage(zipped(("a.log", FINE), (name, FAILURES[name]))).verdict == "test"


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_members_of_one_name_are_all_read(triage):
    assert triage(zipped(("a.log", BUG), ("a.log", FINE))).verdict == "test"


@pytest.mark.parametrize("text", ["", "<testsuite><testcase"])
def test_a_damaged_report_is_named_as_in_the_archive(triage, text):
    (found,) = triage(zipped(("a.log", FINE), ("out.xml", text))).findings
    assert found.verdict == "unknown"
    assert "input/out.xml" in found.summary


def test_names_are_not_paths(triage, tmp_path, monkeypatch):
    scratch = tmp_path / "a" / "b"
    scratch.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.chdir(scratch)
    names = ["../../up.xml", f"{tmp_path}/absolute.xml", "..\\..\\windows.xml", "x" * 300 + ".xml"]
    report = triage(zipped(*((name, JUNIT) for name in names), ("../../up.zip", nested(1))))
    assert {line.source.rpartition("/")[2] for found in report.findings for line in found.evidence} == {
        *("up.xml", "absolute.xml", "windows.xml", names[-1], "b.log")
    }
    assert {path.name for path in tmp_path.rglob("*")} == {"a", "b", "input"}


@pytest.mark.parametrize(
    "pack",
    [
        *COMPRESSORS.values(),
        lambda text: zipped(("a.log", text)),
        lambda text: zipped(("a.xml", text)),
        lambda text: zipped(("a.log.gz", gzip.compress(text))),
        lambda text: zipped(*((f"{n}.zip", zipped(("a.log", text[::4]))) for n in range(4))),
    ],
    ids=range(8),
)
def test_a_bomb_is_refused(triage, monkeypatch, pack):
    monkeypatch.setattr(log_streams, "SMALL_UNPACKED", MEBIBYTE)
    with pytest.raises(InputError, match="limit of 200 times its size"):
        triage(pack(BLANK))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda text: zipped(("a.log", text))], ids=range(3))
def test_an_ordinary_log_is_no_bomb_but_has_a_limit(triage, monkeypatch, pack):
    log = random.Random(0).randbytes(20_000).hex("\n", 20).encode() + b"\n" + BUG
    monkeypatch.setattr(log_streams, "SMALL_UNPACKED", 0)
    assert triage(pack(log)).verdict == "test"
    monkeypatch.setattr(log_streams, "LARGEST_LOG", 30_000)
    with pytest.raises(InputError, match="limit of 30,000 bytes"):
        triage(pack(log))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_log_that_was_cut_off_is_not_judged_by_its_start(triage, suffix):
    with pytest.raises(InputError, match="input: is cut off"):
        triage(COMPRESSORS[suffix](FINE + BUG)[:-9])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from([b"\0", b"a\0", b"\n", b"\x81", b"\xe2\x82", "é✓错".encode(), BUG])))
def test_utf8_with_stray_bytes_is_never_taken_for_another_encoding(parts):
    data = b"".join(parts)
    assert b"".join(log_streams.read_log_file(io.BytesIO(data), "log")) == data.replace(b"\0", b"")


def test_a_character_may_span_two_chunks(monkeypatch):
    monkeypatch.setattr(log_streams, "_CHUNK", 5)
    text = "größe 🙂🙂 错误\n"
    assert b"".join(log_streams.read_log_file(io.BytesIO(text.encode("utf-16")), "log")) == text.encode()


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.log").open("wb") as file:
        file.truncate(log_streams.LARGEST_LOG + 1)
    with pytest.raises(InputError, match="limit of 16 GiB"):
        next(log_files.open_inputs([str(tmp_path / "a.log")]))


@pytest.mark.parametrize("limit", ["MOST_MEMBERS", "LARGEST_INDEX"])
def test_too_many_members_are_refused(triage, monkeypatch, limit):
    monkeypatch.setattr(log_archives, limit, 100)
    with pytest.raises(InputError, match="lists more than the limit"):
        triage(zipped(*((f"{number}.log", FINE) for number in range(101))))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (nested(log_files.DEEPEST_ZIP + 1), "limit of 3 archives"),
        (gzip.compress(gzip.compress(BUG)), "within an archive"),
        (gzip.compress(nested(1)), "within an archive"),
        (zipped(("a.log", BUG), method=zipfile.ZIP_BZIP2), "another method"),
        (with_field(nested(1), 8, b"\x01"), "encrypted"),
        (with_field(zipped(("a.log", BLANK)), 24, struct.pack("<I", 9)), "cannot be read"),  # a false size
        (zipped(("a.png", BUG)), "holds no logs"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_safely_is_refused(triage, data, complaint):
    with pytest.raises(InputError, match=complaint):
        triage(data)


def test_a_damaged_archive_is_read_or_refused(triage):
    chance = random.Random(0)
    whole = zipped(("é.log", BUG), ("a.xml", JUNIT), ("b.zip", nested(1)), ("c.log.gz", gzip.compress(BUG)))
    refused = 0
    for _ in range(300):
        data = bytearray(whole)
        data[chance.randrange(4, len(data))] = chance.randrange(256)
        try:
            assert triage(data).verdict == "test"
        except InputError:
            refused += 1
    assert 0 < refused < 300


def test_the_manual_gives_the_limits():
    page = (Path(__file__).parents[2] / "docs" / "triage.md").read_text(encoding="utf-8")
    sizes = log_streams.LARGEST_LOG, log_streams.SMALL_UNPACKED, log_archives.LARGEST_INDEX
    counts = (
        f"{log_streams.HIGHEST_RATIO} times its size",
        f"{log_archives.MOST_MEMBERS:,}",
        log_files.DEEPEST_ZIP,
    )
    assert [limit for limit in (*map(shown, sizes), *counts) if f"| {limit} |" not in page] == []
