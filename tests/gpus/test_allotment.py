import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.gpus.survey import usable_gpus
from gpulane.gpus.visibility import CUDA, HIP, NVIDIA, ROCR, allotted, matches, visibility
from gpulane.model.gpus import Gpu
from gpulane.model.project import Architecture
from support.gpus import AmdHost


def host(vendor, count=4, target=""):
    uuids = [f"GPU-a{index}ff" for index in range(count)]
    return [
        Gpu(id=uuid, uuid=uuid, vendor=vendor, compiler_target=target, index=index)
        for index, uuid in enumerate(uuids)
    ]


@pytest.mark.parametrize(
    ("vendor", "env", "expected"),
    [
        ("nvidia", {}, [0, 1, 2, 3]),
        ("nvidia", {CUDA: "3, 1"}, [3, 1]),
        ("nvidia", {CUDA: ""}, []),
        ("nvidia", {CUDA: "0,2,-1,1"}, [0, 2]),
        ("nvidia", {CUDA: "1,9,2"}, [1]),
        ("nvidia", {CUDA: "GPU-a2,GPU-a0ff"}, [2, 0]),
        ("nvidia", {CUDA: "GPU-a"}, []),
        ("nvidia", {CUDA: "²"}, []),
        ("nvidia", {HIP: "0", ROCR: "0"}, [0, 1, 2, 3]),
        ("nvidia", {NVIDIA: "all"}, [0, 1, 2, 3]),
        ("nvidia", {NVIDIA: "void"}, [0, 1, 2, 3]),
        ("nvidia", {NVIDIA: "2,3,6,7"}, [0, 1, 2, 3]),
        ("nvidia", {NVIDIA: "GPU-a1ff,GPU-a3ff"}, [1, 3]),
        ("nvidia", {NVIDIA: "1,3", CUDA: "3,2"}, [3]),
        ("amd", {ROCR: "2,3", HIP: "1"}, [3]),
        ("amd", {ROCR: "2,3", CUDA: "1"}, [3]),
        ("amd", {ROCR: "3", HIP: "3"}, []),
        ("amd", {HIP: "1", CUDA: "2"}, [1]),
        ("amd", {ROCR: "GPU-A3FF,0"}, [3, 0]),
        ("amd", {ROCR: ""}, []),
        ("amd", {HIP: ""}, []),
    ],
)
def test_the_variables_stack(vendor, env, expected):
    assert [gpu.index for gpu in allotted(host(vendor), env, None)] == expected


@pytest.mark.parametrize(
    ("vendor", "wanted", "present", "expected"),
    [
        ("amd", "gfx942:xnack+", "gfx942", True),
        ("amd", "gfx90a", "gfx90c", False),
        ("nvidia", "9.0a", "9.0", True),
        ("nvidia", "10.0+PTX", "10.0", True),
        ("nvidia", "10.0", "10.3", False),
        ("nvidia", "10.0", "", False),
    ],
)
def test_architectures_match_without_their_features(vendor, wanted, present, expected):
    arch = Architecture(name="x", vendor=vendor, compiler_target=wanted)
    assert matches(host(vendor, target=present)[0], arch) == expected


def applied(env, changes):
    return {name: value for name, value in (env | changes).items() if value is not None}


@given(
    vendor=st.sampled_from(["amd", "nvidia"]),
    order=st.permutations(range(8)),
    sizes=st.tuples(st.integers(0, 8), st.integers(0, 8)).map(sorted),
    inherited=st.dictionaries(st.sampled_from([CUDA, HIP, ROCR]), st.sampled_from(["", "5", "7,1"])),
    in_container=st.booleans(),
)
def test_a_process_sees_exactly_the_chosen_gpus(vendor, order, sizes, inherited, in_container):
    gpus = host(vendor, 8)
    leased = [gpus[index] for index in order[: sizes[1]]]
    chosen = leased[: sizes[0]]
    present = [gpu for gpu in gpus if gpu in leased or not in_container]
    env = applied(inherited, visibility(chosen, leased, in_container=in_container))
    assert allotted(present, env, None) == chosen


@given(
    st.sampled_from(["amd", "nvidia"]),
    st.dictionaries(st.sampled_from([CUDA, HIP, ROCR, NVIDIA]), st.text("0123,- GPUa")),
)
def test_no_value_yields_a_gpu_twice(vendor, env):
    gpus = allotted(host(vendor), env, None)
    assert len(set(gpus)) == len(gpus)


def ray_accepts(env):
    """What Ray's manager of AMD GPUs demands of the variables."""
    return (HIP in env or ROCR not in env) and (HIP not in env or env.get(CUDA, env[HIP]) == env[HIP])


@pytest.mark.parametrize(
    ("chosen", "in_container", "expected"),
    [
        ([3, 1], False, {ROCR: "3,1", HIP: "0,1"}),
        ([3], True, {HIP: "2"}),
        ([], False, {CUDA: "-1", HIP: "-1"}),
    ],
)
def test_amd_is_selected_as_ray_demands(tmp_path, monkeypatch, chosen, in_container, expected):
    AmdHost(tmp_path, 1).install(monkeypatch)
    gpus = host("amd")
    variables = visibility([gpus[index] for index in chosen], gpus[1:], in_container=in_container)
    env = applied({"GPU_DEVICE_ORDINAL": "2", HIP: "2", CUDA: "3"}, variables)
    assert ray_accepts(env)
    assert env == expected


@pytest.mark.parametrize(
    ("target", "firmware", "expected"),
    [
        ("gfx942", 176, "1"),
        ("gfx942", 177, None),
        ("gfx950", 23, "1"),
        ("gfx950", 24, None),
        ("gfx90a", 92, None),
    ],
)
def test_old_firmware_gets_the_setting_that_rccl_demands(tmp_path, monkeypatch, target, firmware, expected):
    AmdHost(tmp_path, 2, target, firmware=firmware).install(monkeypatch)
    gpus = usable_gpus(None)
    assert visibility(gpus, gpus, in_container=False).get("HSA_NO_SCRATCH_RECLAIM") == expected


def test_nvidia_indices_come_with_their_order():
    gpus = host("nvidia")
    assert applied({}, visibility(gpus[2:], gpus, in_container=False)) == {
        CUDA: "2,3",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }
