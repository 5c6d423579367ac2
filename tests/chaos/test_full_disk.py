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
FILL = """
    import os, pathlib
    def fill_once():
        if not pathlib.Path("filled").exists():
            pathlib.Path("filled").touch()
            with open(os.environ["FILLER"], "wb", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 20))
"""
# The next claim needs another block of the disk, as happens in any long file.
TAKES_THE_LAST_BLOCK = """
    import contextlib, os, pathlib, fill, pytest
    @pytest.mark.parametrize("number", range(4))
    def test_it(number):
        for claims in pathlib.Path(os.environ["FILLER"]).parent.rglob("*.claims"):
            with claims.open("ab") as file:
                file.write(b"\\n" * (-file.tell() % os.statvfs(claims).f_bsize))
        with contextlib.suppress(OSError):
            fill.fill_once()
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


def test_a_claim_that_meets_a_full_disk_is_blamed_on_no_test(folder, filler, tmp_path):
    out, env = folder / "disk/claims", {"FILLER": str(filler)}
    write_files(tmp_path, {"test_it.py": TAKES_THE_LAST_BLOCK, "fill.py": FILL})
    done = gpulane("run", "test_it.py", "--workers", "2", "--out", out, "--json", cwd=tmp_path, env=env)
    assert (done.json["verdict"], done.json["findings"][0]["cause"]) == ("infra", "disk-full")
    filler.write_bytes(b"")
    resumed = gpulane("run", "--resume", out, "--json", cwd=tmp_path, env=env).json
    assert (resumed["verdict"], resumed["counts"]["passed"]) == ("passed", 4)


def test_a_resumed_run_collects_again_what_met_the_full_results_disk(folder, filler, tmp_path):
    out, env = folder / "disk/collecting", {"FILLER": str(filler)}
    source = "import fill\nprint('more than a block ' * 400)\nfill.fill_once()\ndef test_it(): pass\n"
    write_files(tmp_path, {"test_it.py": source, "fill.py": FILL})
    assert gpulane("run", "test_it.py", "--out", out, cwd=tmp_path, env=env).code == 1
    filler.write_bytes(b"")
    assert gpulane("run", "--resume", out, "--json", cwd=tmp_path, env=env).json["verdict"] == "passed"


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
