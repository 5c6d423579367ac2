"""Faults that show only in what newer drivers tell."""

import pytest

from gpulane.gpus.faults import find_fault
from gpulane.gpus.survey import usable_gpus
from support.gpus import AmdHost, NvidiaHost


@pytest.mark.parametrize(("target", "both"), [("gfx90a", False), ("gfx942", False), ("gfx942", True)])
def test_new_ecc_errors_are_counted_once_under_either_name(tmp_path, monkeypatch, target, both):
    host = AmdHost(tmp_path, 1, target).install(monkeypatch)
    [gpu] = usable_gpus(None)
    assert (gpu.health.ecc_enabled, find_fault(gpu)) == (True, None)
    host.set_ecc_errors(0, 2)
    host.write(host.device_file(0, "ras/aca_gfx"), "ue: 1\nce: 0\nde: 0\n")
    host.write(host.device_file(0, "ras/aca_sdma"), "Query currently inaccessible\n")
    if both:
        host.write(host.device_file(0, "ras/umc_err_count"), "ue: 2\nce: 7\n")
    assert "new uncorrected ECC errors: 3" in find_fault(gpu).summary


def test_a_fabric_whose_registration_ended_in_an_error_is_a_fault(tmp_path, monkeypatch):
    host = NvidiaHost(tmp_path, 4).install(monkeypatch)
    gpus = usable_gpus(None)
    for index, status in enumerate(["Success", "N/A", "Insufficient Resources", "Unknown Error"]):
        host.change(index, fabric=status)
    assert [gpu.index for gpu in usable_gpus(None)] == [0, 1]
    assert "Insufficient Resources" in find_fault(gpus[2]).summary
