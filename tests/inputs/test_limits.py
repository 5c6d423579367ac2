"""Past a limit, input is refused without being read, and the message names the limit."""

import io
import os
import re
import zipfile
from functools import partial
from pathlib import Path

import pytest

from gpulane.builds.artifacts import ArtifactError, restore
from gpulane.clients.github import artifacts
from gpulane.clients.github.client import Client
from gpulane.config.project import load_project
from gpulane.history import commands
from gpulane.history.quarantine import load_quarantine
from gpulane.history.store.archive import encode_record
from gpulane.history.store.backends import open_store
from gpulane.history.store.names import name_of
from gpulane.history.store.records import read_history
from gpulane.model.history import Origin, RunRecord, RunSummary
from gpulane.model.images import Artifact
from gpulane.model.plan import MAX_SHARDS
from gpulane.plan.pytest_settings import read_settings
from gpulane.plan.shard_command import shard_files
from gpulane.publish.reading import read_report
from gpulane.results.junit.reader import read_junit
from gpulane.results.junit.stream import DEPTH_LIMIT
from gpulane.results.metrics import read_metrics
from gpulane.results.plans import read_plan
from gpulane.results.timings import read_timings
from gpulane.util import limits
from gpulane.util.errors import InputError
from gpulane.util.files import read_text
from gpulane.util.retry import ServiceError
from support.cli import gpulane, write_files
from support.github import GitHub

COMMIT = "a1" * 20
SUMMARY = RunSummary(id="0" * 16, time=1e9, origin=Origin(commit=COMMIT, branch="main"), sheets=())
RECORD = encode_record(RunRecord(summary=SUMMARY, rows={}, details={}))


def test_the_manual_gives_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| (.+?) \| (\d.*?) \|", page, re.MULTILINE))
    constants = {
        "`gpulane.toml`": "CONFIG",
        "The quarantine": "QUARANTINE",
        "A Dockerfile": "DOCKERFILE",
        "A file of timings": "DATA_FILE",
        "A JUnit file": "JUNIT",
        "One tag": "JUNIT_TAG",
        "`report.json`": "REPORT",
        "A rerun's report": "REPORT_ARTIFACT",
        "A history record, and": "HISTORY_RECORD",
        "A history record, unpacked": "HISTORY_UNPACKED",
        "A CI artifact": "HISTORY_ARTIFACT",
        "One attempt's": "KEPT_BYTES",
        "The logs that": "CARRIED_LOGS",
        "The pages made": "LOG_PAGES",
    }
    defined = set(filter(str.isupper, vars(limits))) - {"MEBIBYTE", "GIBIBYTE"}
    assert {*constants.values(), "KEPT_FILES"} == defined
    wanted = {start: limits.shown(getattr(limits, name)) for start, name in constants.items()}
    wanted |= {"Its nesting": f"{DEPTH_LIMIT} deep", "Shards": f"{MAX_SHARDS:,}"}
    wanted["Their number"] = f"{limits.KEPT_FILES:,}"
    assert {start: rows[row] for row in rows for start in wanted if row.startswith(start)} == wanted
    assert len(rows) == len(wanted)


def sparse(path, size):
    path.touch()
    os.truncate(path, size)
    return path


@pytest.mark.parametrize(
    ("name", "limit", "read"),
    [
        ("gpulane.toml", limits.CONFIG, load_project),
        ("pytest.ini", limits.CONFIG, lambda path: read_settings(path.parent, [path.parent], [])),
        ("gpulane-quarantine.toml", limits.QUARANTINE, load_quarantine),
        ("files", limits.DATA_FILE, lambda path: shard_files(path, [], 1)),
        ("times.json", limits.DATA_FILE, read_timings),
        ("metrics.json", limits.DATA_FILE, partial(read_metrics, shown="metrics.json")),
        ("plan.json", limits.DATA_FILE, read_plan),
        ("junit.xml", limits.JUNIT, read_junit),
        ("report.json", limits.REPORT, partial(read_report, token="")),
    ],
)
def test_a_file_past_its_limit_is_refused(tmp_path, name, limit, read):
    with pytest.raises(InputError, match=f"{name}: larger than the limit of {limits.shown(limit)}"):
        read(sparse(tmp_path / name, limit + 1))


def test_a_file_at_its_limit_is_read(tmp_path):
    (tmp_path / "gpulane.toml").write_text("version = 1\nsuite.a.paths = 't'\n#".ljust(limits.CONFIG))
    assert list(load_project(tmp_path / "gpulane.toml")[0].suites) == ["a"]


def test_input_without_an_end_is_refused():
    with pytest.raises(InputError, match="limit of 4 MiB"):
        read_text(Path("/dev/zero"), limit=limits.CONFIG)


@pytest.mark.parametrize(
    ("start", "read"),
    [("a = ", load_project), ("", read_timings), ("", read_plan), ("", partial(read_metrics, shown="deep"))],
)
def test_endless_nesting_is_refused(tmp_path, start, read):
    (tmp_path / "deep").write_text(start + "[" * 100_000)
    with pytest.raises(InputError, match="deep: "):
        read(tmp_path / "deep")


def test_one_xml_tag_has_a_limit_that_text_has_not(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "JUNIT_TAG", limits.MEBIBYTE)
    path, long = tmp_path / "junit.xml", "x" * 10 * limits.MEBIBYTE
    path.write_text(f"<testsuite>\n<testcase><failure><![CDATA[{long}]]></failure></testcase></testsuite>")
    assert [case.outcome for case in read_junit(path)] == ["failed"]
    path.write_text(f'<testsuite>\n<testcase><failure message="{long}"/></testcase></testsuite>')
    with pytest.raises(InputError, match="the tag at line 2 is larger than the limit of 1 MiB"):
        read_junit(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "doctype",
    ['[<!ENTITY b "text"><!ENTITY a "&b;&b;">]', '[<!ENTITY a SYSTEM "beside.txt">]', 'SYSTEM "beside.txt"'],
)
def test_xml_entities_are_refused(tmp_path, doctype, encoding):
    write_files(tmp_path, {"beside.txt": "text"})
    xml = f"<!DOCTYPE testsuite {doctype}><testsuite><testcase>&a;</testcase></testsuite>"
    (tmp_path / "junit.xml").write_text(xml, encoding=encoding)
    with pytest.raises(InputError, match="has a DOCTYPE"):
        read_junit(tmp_path / "junit.xml")


def test_a_refused_file_beside_a_green_one_is_not_green(tmp_path):
    write_files(tmp_path, {"green.xml": '<testsuite><testcase name="a"/></testsuite>'})
    sparse(tmp_path / "huge.xml", limits.JUNIT + 1)
    done = gpulane("report", ".", "--json", cwd=tmp_path)
    assert (done.json["verdict"], "limit of 4 GiB" in done.stdout) == ("unknown", True)


def with_members(archive, sizes, compression=zipfile.ZIP_DEFLATED):
    """Adds files that claim these sizes."""
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a", compression) as zipped:
        for number, size in enumerate(sizes):
            zipped.writestr(f"extra{number}", b"x")
            zipped.filelist[-1].file_size = size
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (
            with_members(RECORD, [limits.HISTORY_RECORD + 1]),
            "a file in it is larger than the limit of 256 MiB",
        ),
        (with_members(RECORD, [limits.HISTORY_RECORD] * 8), "unpacked, it is larger than the limit of 2 GiB"),
        (with_members(RECORD, [1], zipfile.ZIP_BZIP2), "not compressed with deflate"),
    ],
    ids=["one file", "all files", "bzip2"],
)
def test_a_history_record_that_unpacks_too_far_is_skipped(tmp_path, content, problem):
    (tmp_path / name_of(SUMMARY)).write_bytes(content)
    history = read_history(open_store(str(tmp_path)))
    assert (history.runs, problem in history.problems[0]) == ([], True)


@pytest.mark.parametrize("scheme", ["", "local://"], ids=["folder", "bucket"])
def test_a_history_record_is_read_up_to_its_limit(tmp_path, monkeypatch, scheme):
    (tmp_path / name_of(SUMMARY)).write_bytes(RECORD)
    monkeypatch.setattr(limits, "HISTORY_RECORD", len(RECORD) - 10)
    [problem] = read_history(open_store(f"{scheme}{tmp_path}")).problems
    assert "skipped: it is larger than the limit" in problem
    monkeypatch.setattr(limits, "HISTORY_RECORD", len(RECORD))
    assert [run.summary for run in read_history(open_store(f"{scheme}{tmp_path}")).runs] == [SUMMARY]


@pytest.fixture
def hub(monkeypatch):
    with GitHub() as stand_in:
        for name, value in {**stand_in.env, "GITHUB_API_URL": stand_in.url}.items():
            monkeypatch.setenv(name, value)
        yield stand_in


@pytest.mark.parametrize(
    ("content", "listed", "problem", "downloads"),
    [
        (RECORD, limits.MEBIBYTE + 1, "holds more than 1 MiB", 0),
        (bytes(limits.MEBIBYTE + 1), 1, "holds more than 1 MiB", 1),
        (with_members(b"", [limits.MEBIBYTE, 1]), 1, "holds more than 1 MiB", 1),
        (with_members(b"", [1], zipfile.ZIP_LZMA), 1, "not compressed with deflate", 1),
        (RECORD[:-30], 1, "not a readable archive", 1),
    ],
    ids=["as listed", "as downloaded", "unpacked", "lzma", "cut short"],
)
def test_an_artifact_past_its_limit_is_refused(hub, content, listed, problem, downloads):
    hub.blobs[hub.add_artifact(hub.add_run(COMMIT), "a", {})] = content
    hub.artifacts[0]["size_in_bytes"] = listed
    client = Client.from_env(os.environ, "acme/ops")
    with pytest.raises(ServiceError, match=problem):
        artifacts.read_files(client, next(artifacts.named(client, "a")), limit=limits.MEBIBYTE)
    assert len(hub.downloads) == downloads


def test_names_in_a_downloaded_archive_never_become_paths(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    names = ["../../../../../up.history.zip", f"{tmp_path}/absolute.history.zip"]
    run = hub.add_run(COMMIT, event="push", branch="main")
    hub.add_artifact(run, "gpulane-history", dict.fromkeys(names, RECORD))
    assert commands.fetch("github:acme/ops", tmp_path / "copy", None, "main").startswith("Fetched 1 run ")
    assert {path.name for path in tmp_path.rglob("*.zip")} == {name_of(SUMMARY)}


@pytest.mark.parametrize("name", ["../outside/a", "{tmp_path}/outside/a", "door/a", "..", "."])
def test_a_builds_artifacts_stay_in_the_project(tmp_path, name):
    for folder in ("project", "outside"):
        (tmp_path / folder).mkdir()
    door = Artifact(path="door", link="../outside")
    escaping = Artifact(path=name.format(tmp_path=tmp_path), link="x")
    with pytest.raises(ArtifactError, match="lies outside the project"):
        restore([door, escaping], tmp_path / "project", tmp_path / "results")
    assert os.listdir(tmp_path / "outside") == []
