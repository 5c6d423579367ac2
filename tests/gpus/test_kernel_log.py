"""The kernel's word on a GPU, as evidence for the test that ran meanwhile."""

import pytest

from gpulane.gpus.kernel_log import KernelLog, parse_record
from gpulane.gpus.survey import usable_gpus
from gpulane.run.devices import Devices
from support.cli import gpulane, write_files
from support.gpus import H100, AmdHost, NvidiaHost

AMD = "amdgpu 0000:c0:00.0: amdgpu: "


@pytest.mark.parametrize(
    ("text", "hardware"),
    [
        (
            "NVRM: Xid (PCI:0000:1a:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
            True,
        ),
        ("NVRM: Xid (PCI:0000:1A:00 GPU-I:05): 95, pid=7, Uncontained: FBHUB", True),
        ("NVRM: Xid (PCI:0000:1a:00): 31, pid=7, name=python, Ch 00000008, MMU Fault", False),
        ("NVRM: Xid (PCI:0000:1a:00): 109, pid=7, name=python, errorString CTX SWITCH TIMEOUT", False),
        (f"{AMD}GPU reset begin!", False),
        (f"{AMD}GPU reset begin!. Source:  1", False),
        (f"{AMD}GPU reset begin!. Source:  2", True),
        (f"{AMD}GPU reset(3) failed", True),
        (f"{AMD}10 uncorrectable hardware errors detected in umc block", True),
        (f"{AMD}0 uncorrectable hardware errors detected in total in umc block", None),
        (f"{AMD}3 correctable hardware errors detected in umc block", None),
        (f"{AMD}SMU is resumed successfully!", None),
        ("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal", None),
    ],
)
def test_only_what_no_test_can_cause_blames_the_hardware(text, hardware):
    event = parse_record(f"4,10,5000,-;{text}")
    assert (event and event.hardware) == hardware
    assert parse_record(f"12,10,5000,-;{text}") is None, "a program wrote it"


def test_events_count_only_for_their_gpu_and_their_time(tmp_path, monkeypatch):
    host = AmdHost(tmp_path, 2).install(monkeypatch)
    assert KernelLog().events() == [], "the log cannot be read"
    host.log(f"{AMD}GPU reset(1) failed")
    devices = Devices(usable_gpus(None), in_container=False, hidden=False)
    host.log(f"{AMD}GPU reset begin!")
    assert [event.text for event in devices.kernel_events([0], None)] == [f"{AMD}GPU reset begin!"]
    assert devices.kernel_events([1], None) == devices.kernel_events([0], -60) == []
    assert list(devices.retire_faulty([0, 1])) == []
    host.log(f"{AMD}GPU reset(2) failed")
    assert ["GPU reset(2) failed" in finding.summary for finding in devices.retire_faulty([0, 1])] == [True]
    assert [gpu.index for gpu in usable_gpus(None)] == [1]


@pytest.mark.parametrize(
    ("xid", "error", "verdict"),
    [
        (31, "CUDA error: an illegal memory access was encountered", "test"),
        (48, "CUDA error: uncorrectable ECC error encountered", "infra"),
    ],
)
def test_an_xid_during_a_test_is_its_evidence(tmp_path, monkeypatch, xid, error, verdict):
    host = NvidiaHost(tmp_path / "host", 1).install(monkeypatch)
    kmsg = host.log("NVRM: Xid (PCI:0000:1a:00): 79, from before the job")
    line = f"NVRM: Xid (PCI:0000:1a:00): {xid}, pid=7, name=python"
    host.write("site-packages/driver.py", f"def launch():\n    raise RuntimeError({error!r})")
    test = f"""
        import sys
        sys.path.append({str(host.root / "site-packages")!r})
        import driver
        def test_it():
            with open({str(kmsg)!r}, "a") as log:
                log.write("4,2,2,-;{line}\\n")
            driver.launch()
    """
    config = 'version = 1\n[target.h100]\n[suite.unit]\npaths = ["test_a.py"]\nretries = 0\npreload = []'
    root = write_files(tmp_path / "project", {"gpulane.toml": config, "test_a.py": test})
    document = gpulane("run", "--json", cwd=root).json
    [finding] = [finding for finding in document["findings"] if error in finding["summary"]]
    assert document["verdict"] == finding["verdict"] == verdict
    assert [each["text"] for each in finding["evidence"] if each["source"] == "kernel log"] == [line]
    assert len(usable_gpus(H100)) == (verdict == "test")
