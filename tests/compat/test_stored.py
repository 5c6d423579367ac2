"""What users stored with a release opens whole. A released folder of samples never changes."""

import json
import shutil
import zipfile
from pathlib import Path

import msgspec
import pytest

from gpulane.history.store.archive import StoredRun
from gpulane.model.images import FinishedBuild, ResolvedImage
from gpulane.publish.ordering import read_stamp
from gpulane.results.attempts import read_attempt
from gpulane.results.folder import read_selection
from gpulane.results.handoffs import read_handoff
from gpulane.results.plans import read_plan
from gpulane.util.data import SCHEMA_VERSION
from support.cli import gpulane
from support.runs import junit_outcomes, records
from support.samples import IMAGE, MADE_IN, STAMP, check_out, git

FORMATS = range(1, SCHEMA_VERSION + 1)


@pytest.fixture(params=FORMATS)
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path / "stored")


@pytest.fixture
def root(stored, tmp_path):
    return check_out(stored, tmp_path / "project")


def load(path):
    return json.loads(path.read_text())


def lost(old, new, path=""):
    """The places where `new` lacks what `old` holds. It may hold more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in lost(old[key], new.get(key, ...), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        return [place for pair in zip(old, new, strict=True) for place in lost(*pair, f"{path}[]")]
    return [] if old == new else [path]


def lost_on_reading(old, data):
    return lost(old, msgspec.to_builtins(data))


def gist(report):
    """All but the wording, which may improve."""
    kept = ("verdict", "cause", "blocking", "retryable", "fingerprint", "labels", "tests", "jobs")
    findings = [{key: finding[key] for key in kept} for finding in report["findings"]]
    return {**report, "findings": findings, "notes": None}


def test_a_lost_or_changed_field_shows():
    assert lost({"a": [{"b": 1, "c": None}], "d": 2}, {"a": [{"b": 2}], "d": 2, "e": 3}) == [
        ".a[].b",
        ".a[].c",
    ]


def test_every_field_is_read(stored):
    results = stored / "results"
    for file in stored.glob("*/plan.json"):
        assert lost_on_reading(load(file), read_plan(file)) == []
    plan = load(results / "plan.json")["id"]
    assert lost_on_reading(load(results / "run.json"), read_selection(results, plan)) == []
    for file in results.glob("attempts/*"):
        attempt, lines = read_attempt(file), [json.loads(line) for line in file.read_text().splitlines()]
        assert attempt.damage is None
        assert lost_on_reading(lines, [attempt.manifest, *attempt.records, attempt.end]) == []
    (build,) = results.rglob("*.build.json")
    assert lost_on_reading(load(build), read_handoff(results, FinishedBuild, load(build)["name"], plan)) == []
    assert read_handoff(stored / "fleet", ResolvedImage, "rocm", "1").reference == IMAGE
    assert read_stamp((stored / "comment.md").read_text(), "gpulane") == STAMP


def test_a_history_record_is_whole(stored):
    (file,) = (stored / "history").iterdir()
    run = StoredRun(file)
    with zipfile.ZipFile(file) as archive:
        assert lost_on_reading(json.loads(archive.read("run.json")), run.summary) == []
    assert run.is_sound()
    assert [metric.value for metric in run.metrics()] == [0.003]
    assert sorted(row.status for _, row in run.rows(("cpu", "unit"))) == [
        *("failed", "failed", "passed", "passed", "skipped")
    ]


def test_a_config_means_the_same(stored, root):
    plan = gpulane("plan", "--config", "fleet.toml", "--branch", "main", "--json", cwd=root).json
    old = load(stored / "fleet/plan.json")
    assert lost({key: old[key] for key in ("targets", "suites", "images", "builds")}, plan) == []
    assert [job["id"] for job in plan["jobs"]] == [job["id"] for job in old["jobs"]]


def test_results_history_and_quarantine_give_the_same_report(stored, root):
    options = ("--history", stored / "history", "--base", "main", "--out", "../again", "--json")
    report = gpulane("report", stored / "results", *options, cwd=root).json
    assert lost(gist(load(stored / "results/report.json")), gist(report)) == []
    assert {label for finding in report["findings"] for label in finding["labels"]} >= {
        *("new", "on-base", "quarantined")
    }
    assert junit_outcomes(root / "../again/junit.xml") == junit_outcomes(stored / "results/junit.xml")


def test_a_report_can_be_published(stored, root):
    outcome = gpulane("publish", stored / "results", "--dry-run", "--json", cwd=root).json
    assert (outcome["verdict"], outcome["commit"]) == ("test", git(root, "rev-parse", "HEAD"))
    assert "test_breaks" in outcome["body"]


def test_a_run_is_resumed_with_its_build(stored, root):
    results = stored / "results"
    before = load(results / "report.json")["counts"]
    next(results.glob("attempts/*unit-1of2*")).unlink()
    report = gpulane("run", "--resume", results, "--json", cwd=root).json
    assert report["counts"] == before
    assert [record["stage"] for record in records(results, "manifest")].count("build") == 1


def test_a_bisection_is_resumed(stored, root):
    journal = stored / "bisect.json"
    journal.write_text(journal.read_text().replace(str(MADE_IN), str(root.parent)))
    answer = gpulane("bisect", "--resume", stored, "--json", cwd=root).json
    assert answer["first_bad"] == git(root, "rev-parse", "HEAD")
    assert len(answer["steps"]) == len(load(journal)["runs"])
    assert answer.keys() >= {"suspects", "needs_gpu"}
