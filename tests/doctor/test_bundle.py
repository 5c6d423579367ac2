"""`gpulane doctor --bundle`, and the stand-in host that its files make."""

import json

import pytest

from gpulane.doctor.bundle import write_bundle
from gpulane.gpus.survey import take_inventory
from gpulane.model.findings import FindingError
from support.cli import gpulane
from support.gpus import AmdHost, NvidiaHost, RecordedHost


def everything_in(folder):
    return "".join(path.read_text() for path in folder.rglob("*") if path.is_file())


def test_an_nvidia_host_comes_back_without_its_secrets(tmp_path, monkeypatch):
    host = NvidiaHost(tmp_path / "host", 4).install(monkeypatch)
    host.use_memory(0, 40960)
    host.change(1, mig=["MIG-a", "MIG-b"])
    host.change(2, readings={"vbios_version": "open-sesame-1234"})
    host.lose(3)
    host.log("NVRM: Xid (PCI:0000:1d:00): 79, GPU has fallen off the bus.")
    host.log("audit: cmdline=hunter2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setenv("HF_TOKEN", "open-sesame-1234")
    seen = take_inventory(None)

    done = gpulane("doctor", "--no-gpus", "--bundle", "bundle", cwd=tmp_path)

    assert done.code == 0, done.stderr
    text = everything_in(tmp_path / "bundle")
    assert [
        secret for secret in ("hunter2", "open-sesame", "1650000000001", str(tmp_path)) if secret in text
    ] == []
    assert "fallen off the bus" in text
    host.break_driver()
    RecordedHost(tmp_path / "again", tmp_path / "bundle").install(monkeypatch)
    assert (take_inventory(None), len(seen.present), len(seen.allotted)) == (seen, 5, 3)
    again = gpulane("doctor", "--bundle", "bundle", cwd=tmp_path)
    assert (again.code, "already exists" in again.stderr) == (2, True)


def test_an_amd_host_comes_back_without_its_secrets(tmp_path, monkeypatch):
    host = AmdHost(tmp_path / "host", 2, partitions=2, firmware=149).install(monkeypatch)
    host.set_ecc_errors(1, 3)
    host.use_memory(0, 1000)
    host.withhold(3)
    host.write("etc/podinfo/gha-gpu-isolation-settings", "KEY=hunter2\nROCR_VISIBLE_DEVICES=0,1\n")
    host.write("etc/podinfo/gha-render-devices", "--device /dev/dri/renderD129 -e KEY=hunter2")
    card = {"gpu": 0, "asic": {"market_name": "MI300X", "asic_serial": "0xhunter2"}, "bdf": "0000:c0:00.0"}
    host.tool("amd-smi", f"echo '{json.dumps([card])}'")
    seen = take_inventory(None)

    write_bundle(tmp_path / "bundle")

    assert "hunter2" not in everything_in(tmp_path / "bundle")
    RecordedHost(tmp_path / "again", tmp_path / "bundle").install(monkeypatch)
    assert (take_inventory(None), seen.present[0].name, len(seen.allotted)) == (seen, "MI300X", 1)


def test_a_broken_driver_comes_back_broken(tmp_path, monkeypatch):
    host = NvidiaHost(tmp_path / "host", 1).install(monkeypatch)
    host.break_driver()
    write_bundle(tmp_path / "bundle")
    host.break_driver(None)
    RecordedHost(tmp_path / "again", tmp_path / "bundle").install(monkeypatch)
    with pytest.raises(FindingError, match="version mismatch"):
        take_inventory(None)
