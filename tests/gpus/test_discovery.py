import json
import time

import psutil
import pytest

from gpulane.gpus.faults import find_fault, set_aside
from gpulane.gpus.survey import take_inventory, usable_gpus
from gpulane.gpus.visibility import visibility
from gpulane.model.findings import FindingError
from gpulane.util.errors import InputError
from support.gpus import B200, CPU, GFX90A, GFX942, H100, AmdHost, Host, NvidiaHost


@pytest.fixture
def nvidia(tmp_path, monkeypatch):
    return NvidiaHost(tmp_path / "a host é", 4).install(monkeypatch)


@pytest.fixture
def amd(tmp_path, monkeypatch):
    return AmdHost(tmp_path / "a host é", 4).install(monkeypatch)


@pytest.fixture(params=["nvidia", "amd"])
def host(request):
    return request.getfixturevalue(request.param)


def ids(arch=None):
    return [gpu.id for gpu in usable_gpus(arch)]


def failure(arch=None):
    with pytest.raises(FindingError) as caught:
        usable_gpus(arch)
    return caught.value.finding


def test_a_machine_without_gpus_has_none(tmp_path, monkeypatch):
    host = Host(tmp_path).install(monkeypatch)
    monkeypatch.setenv("PATH", str(host.root / "bin"))
    assert ids() == ids(H100) == ids(GFX942) == []


def test_nvidia_gpus_are_described(nvidia):
    nvidia.use_memory(1, 2048)
    gpu = usable_gpus(H100)[1]
    assert (gpu.id, gpu.index, gpu.pci, gpu.driver) == (nvidia.ids[1], 1, "0000:1b:00.0", "580.65.06")
    assert (gpu.memory, gpu.health.memory_used, gpu.health.ecc_enabled) == (80 << 30, 2 << 30, True)
    assert gpu.health.processes == ("trainer (pid 4242)",)
    assert ids(B200) == ids(GFX942) == ids(CPU) == []


def test_amd_gpus_come_in_the_order_of_their_nodes(tmp_path, monkeypatch):
    host = AmdHost(tmp_path, 12, "gfx90a").install(monkeypatch)
    gpus = usable_gpus(GFX90A)
    assert [gpu.id for gpu in gpus] == host.ids
    assert (gpus[11].render_node, gpus[11].pci) == ("/dev/dri/renderD139", "0000:b5:00.0")
    assert (gpus[0].uuid, gpus[0].memory, gpus[0].driver) == ("GPU-0a0000000000beef", 80 << 30, "6.14.14")
    assert ids(GFX942) == []


@pytest.mark.parametrize("options", [{"partitions": 4}, {"unique_ids": False}])
def test_amd_ids_are_distinct_and_the_same_in_every_container(tmp_path, monkeypatch, options):
    host = AmdHost(tmp_path, 3, **options).install(monkeypatch)
    assert ids() == host.ids
    assert len(set(host.ids)) == len(host.ids)
    assert {gpu.uuid for gpu in usable_gpus(None)} == {None}
    for index in set(range(len(host.ids))) - {2}:
        host.withhold(index)
    assert [(gpu.id, gpu.index) for gpu in usable_gpus(None)] == [(host.ids[2], 0)]


def test_podinfo_files_limit_the_gpus(amd, monkeypatch):
    amd.write("etc/podinfo/gha-gpu-isolation-settings", "\ufeffROCR_VISIBLE_DEVICES=1,2 # ours\r\n\r\n")
    assert ids() == amd.ids[1:3]
    amd.write("etc/podinfo/gha-render-devices", "--device /dev/dri/renderD130 --device=/dev/dri/renderD131\n")
    assert ids() == [amd.ids[2]]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "3")
    assert ids() == [amd.ids[3]]


def test_an_integrated_gpu_is_not_mixed_with_the_real_ones(tmp_path, monkeypatch):
    AmdHost(tmp_path, 1, "gfx1036").write(f"{AmdHost.NODES}/2/mem_banks/0/properties", "size_in_bytes 512\n")
    host = NvidiaHost(tmp_path, 2).install(monkeypatch)
    assert ids() == host.ids


def test_a_broken_driver_is_an_error_only_for_its_own_vendor(nvidia, monkeypatch):
    nvidia.break_driver()
    finding = failure()
    assert (finding.verdict, finding.cause) == ("infra", "gpu-unavailable")
    assert "version mismatch" in finding.summary
    assert ids(GFX942) == ids(CPU) == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert ids() == []


@pytest.mark.parametrize("script", ["true", "echo Segmentation fault >&2; exit 139", r"printf '\377\0\r,,,'"])
def test_a_tool_that_prints_no_gpus_is_not_taken_for_an_empty_host(nvidia, script):
    nvidia.tool("nvidia-smi", script)
    assert failure().cause == "gpu-unavailable"


def test_no_devices_is_believed_only_without_device_files(tmp_path, monkeypatch):
    host = NvidiaHost(tmp_path, 0).install(monkeypatch)
    assert ids() == []
    host.write("dev/nvidia0", "")
    assert "No devices were found" in failure().summary
    (host.root / "bin/nvidia-smi").unlink()
    monkeypatch.setenv("PATH", str(host.root / "bin"))
    assert "not on PATH" in failure().summary


def test_a_hang_ends_at_the_deadline(host, monkeypatch):
    host.hang()
    monkeypatch.setenv("GPULANE_CHECK_TIMEOUT", "1")
    finding = failure()
    assert finding.cause == "gpu-hardware"
    assert "no answer in 1 s" in finding.summary
    for pids in host.root.glob("*.pids"):
        assert not any(psutil.pid_exists(int(pid)) for pid in pids.read_text().split())


@pytest.mark.parametrize("value", ["soon", "0", "-1", "nan", "inf"])
def test_a_bad_deadline_is_named(nvidia, monkeypatch, value):
    monkeypatch.setenv("GPULANE_CHECK_TIMEOUT", value)
    with pytest.raises(InputError, match="GPULANE_CHECK_TIMEOUT"):
        usable_gpus(None)


@pytest.mark.parametrize("driver", ["535.104.05", "580.65.06"])
def test_a_lost_gpu_leaves_the_others_usable_and_their_numbers_alone(tmp_path, monkeypatch, driver):
    host = NvidiaHost(tmp_path, 4, driver=driver).install(monkeypatch)
    before = usable_gpus(H100)
    host.lose(1)
    assert "Unable to determine the device handle" in find_fault(before[1]).summary
    assert find_fault(before[2]) is None
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    gpus = usable_gpus(H100)
    assert [gpu.id for gpu in gpus] == [host.ids[2]]
    assert visibility(gpus, gpus, in_container=False)["CUDA_VISIBLE_DEVICES"] == host.ids[2]


@pytest.mark.parametrize(
    ("path", "value", "faulty"),
    [
        ("gpu_recovery_action", "Reset", True),
        ("gpu_recovery_action", "Node Reboot", True),
        ("gpu_reset_status/reset_required", "Yes", True),
        ("remapped_rows/remapped_row_failure", "Yes", True),
        ("temperature/gpu_temp", "GPU requires reset", True),
        ("gpu_reset_status/reset_required", "Requested functionality has been deprecated", False),
        ("remapped_rows/remapped_row_pending", "Yes", False),
        ("addressing_mode", "Unknown Error", False),
        ("fan_speed", "Unknown Error", False),
    ],
)
def test_only_decisive_readings_make_a_gpu_faulty(nvidia, path, value, faulty):
    gpu = usable_gpus(H100)[0]
    nvidia.change(0, readings={path: value})
    assert (find_fault(gpu) is not None) == faulty
    assert ids() == nvidia.ids[faulty:]


def test_only_new_memory_errors_are_blamed(host):
    host.set_ecc_errors(0, 2)
    gpu = usable_gpus(None)[0]
    assert (gpu.id, find_fault(gpu)) == (host.ids[0], None)
    host.set_ecc_errors(0, 3)
    finding = find_fault(gpu)
    assert (finding.cause, finding.evidence[0].text) == ("gpu-hardware", "new uncorrected ECC errors: 1")


def test_a_gpu_that_vanishes_is_faulty(host):
    gpu = usable_gpus(None)[3]
    host.lose(3)
    assert find_fault(gpu).cause == "gpu-hardware"


def test_mig_instances_are_gpus_of_their_own(nvidia, monkeypatch):
    nvidia.change(1, mig=["MIG-aaaa", "MIG-bbbb"])
    nvidia.change(2, mig=[])
    assert ids() == [nvidia.ids[0], "MIG-aaaa", "MIG-bbbb", nvidia.ids[3]]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-bb")
    gpus = usable_gpus(H100)
    assert visibility(gpus, gpus, in_container=True)["CUDA_VISIBLE_DEVICES"] == "MIG-bbbb"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert ids() == ["MIG-aaaa", "MIG-bbbb"]
    with pytest.raises(FindingError, match="MIG instances serve only"):
        take_inventory("nvidia").candidates(H100, 2)


def test_a_gpu_is_set_aside_for_an_hour(amd, monkeypatch):
    set_aside(usable_gpus(None)[1], "it fell\noff the bus")
    assert ids() == [amd.ids[0], *amd.ids[2:]]
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert ids() == amd.ids


def test_a_damaged_mark_is_ignored(amd):
    amd.write(f"locks/{amd.ids[0]}.aside", '{"gpu": ')
    assert ids() == amd.ids


def test_a_host_whose_gpus_are_all_unfit_is_not_taken_for_one_without_any(amd):
    for gpu in usable_gpus(None):
        set_aside(gpu, "wrong sums")
    assert ids(GFX942) == []
    assert "wrong sums" in failure(None).summary


AMD_SMI_STATIC = [
    {"gpu": 0, "asic": {"market_name": "Other"}, "bus": {"bdf": "0000:BF:00.0"}},
    {"gpu": 1, "asic": {"market_name": "Instinct"}, "bus": {"bdf": "0000:C0:00.0"}},
]
ROCM_SMI = {
    "card7": {
        "Unique ID": "0xa0000000000beef",
        "Card series": "Instinct",
        "VRAM Total Used Memory (B)": "5242880",
    }
}


@pytest.mark.parametrize("wrapped", [False, True])
def test_amd_smi_fills_in_what_sysfs_omits(amd, wrapped):
    metric = [{"gpu": 1, "mem_usage": {"used_vram": {"value": 5, "unit": "MB"}}, "ecc": "N/A"}]
    static, metric = (
        json.dumps({"gpu_data": rows} if wrapped else rows) for rows in (AMD_SMI_STATIC, metric)
    )
    amd.tool("amd-smi", f"echo '[warning] old'; [ $1 = static ] && echo '{static}' || echo '{metric}'")
    (amd.root / amd.device_file(0, "mem_info_vram_used")).unlink()
    gpus = usable_gpus(GFX942)
    assert [gpu.name for gpu in gpus] == ["Instinct", "Other", "", ""]
    assert gpus[0].health.memory_used == 5 << 20


def test_a_broken_amd_tool_gives_way_to_the_next_and_then_to_kfd(amd):
    amd.tool("amd-smi", "echo 'No module named amdsmi' >&2; exit 1")
    assert usable_gpus(GFX942)[0].health.concerns == ("amd-smi failed: No module named amdsmi",)
    amd.tool("rocm-smi", f"echo '{json.dumps(ROCM_SMI)}'")
    gpu = usable_gpus(GFX942)[0]
    assert (gpu.name, gpu.health.concerns) == ("Instinct", ())
