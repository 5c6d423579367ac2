"""A disk that fills at a chosen moment, which the random faults seldom find."""

import json

import pytest

from gpulane.engines.detect import new_manifest
from gpulane.model.attempts import Note
from gpulane.results.folder import DiskReserve
from gpulane.run.recording import Recorder
from support.chaos.faults import fill
from support.cli import gpulane, write_files
from support.runs import records

FILLS_THEN_FAILS = """
    import os, shutil
    def test_fails():
        with open(os.environ["FILLER"], "wb", buffering=0) as file:
            file.write(bytes(shutil.disk_usage(file.name).free))
        raise ValueError("too long for the file's last block " * 200)
"""
MEETS_A_FULL_DISK_IN_ITS_RETRY = """
    import os, pathlib
    def test_writes():
        tries = pathlib.Path("tries")
        tries.write_text(tries.read_text() + ".")
        assert tries.read_text() != "."
        if tries.read_text() == "..":
            print("too long for the file's last block " * 200)
            with open(os.environ["FILLER"], "wb", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 20))
"""


@pytest.fixture
def filler(folder):
    yield folder / "disk/filler"
    (folder / "disk/filler").unlink()


def test_a_failure_that_meets_a_full_disk_is_stored_and_is_not_infrastructure(folder, filler, tmp_path):
    out = folder / "disk/failure"
    write_files(tmp_path, {"test_it.py": FILLS_THEN_FAILS})
    done = gpulane("run", ".", "--out", out, "--json", cwd=tmp_path, env={"FILLER": str(filler)})
    assert [f["cause"] for f in done.json["findings"] if f["blocking"]] == ["exception", "disk-full"]
    assert [result["outcome"] for result in records(out, "result")] == ["failed"]
    assert json.loads((out / "report.json").read_text()) == done.json


def test_a_resumed_run_tries_again_what_met_the_full_results_disk(folder, filler, tmp_path):
    out, source = folder / "disk/resumed", MEETS_A_FULL_DISK_IN_ITS_RETRY
    write_files(tmp_path, {"test_it.py": source, "tries": ""})
    assert gpulane("run", ".", "--out", out, cwd=tmp_path, env={"FILLER": str(filler)}).code == 1
    filler.write_bytes(b"")
    assert gpulane("run", "--resume", out, "--json", cwd=tmp_path).json["verdict"] == "passed"


@pytest.mark.parametrize("full_from_the_start", [True, False])
def test_records_that_can_never_be_stored_still_reach_the_report(folder, filler, full_from_the_start):
    out, notes = folder / "disk", [Note(text="long " * 2000), Note(text="short")]
    reserve = DiskReserve(out)
    reserve.close()
    with filler.open("wb", buffering=0) as file:
        if full_from_the_start:
            fill(file)
        recorder = Recorder(out, new_manifest("run", "plan", "job", None))
        fill(file)
    for note in notes:
        recorder.append(note)
    assert not recorder.end("finished", reserve)
    *kept, fault = recorder.attempt().records
    assert (kept, fault.finding.cause) == (notes, "disk-full")
