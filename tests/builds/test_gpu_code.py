"""The check that a build is for its GPU, with real binaries from nvcc and clang."""

import shutil
import struct
import subprocess
import tarfile
import zipfile
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.builds.code_objects import BUNDLE, CodeObject, read_binary, zstd
from gpulane.builds.gpu_code import check_gpu_code
from gpulane.model.findings import FindingError
from gpulane.model.images import Build, BuildSpec
from gpulane.model.project import Architecture
from support.containers import SUITE
from support.services import unavailable

KERNEL = 'extern "C" __attribute__((global)) void kernel(int *x) { *x = 1; }\n'
# All that clang needs of HIP's headers.
HIP = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
"""


def compiled(folder, script):
    subprocess.run(["bash", "-e"], input=script.encode(), cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def amd(tmp_path_factory):
    if not shutil.which("clang-19"):
        unavailable("clang is not installed; run scripts/services")
    folder = tmp_path_factory.mktemp("amd")
    (folder / "k.hip").write_text(HIP + KERNEL)
    return compiled(
        folder,
        """
        hip() { clang-19 -w -x hip -nogpuinc -nogpulib -fPIC -c k.hip "$@"; }
        hip --offload-arch=gfx90a --offload-arch=gfx942:xnack+ -o plain.o
        hip --offload-arch=gfx1100 --offload-compress -o packed.o
        hip --offload-arch=gfx11-generic -mcode-object-version=6 --cuda-device-only -o generic.co
        hip --offload-arch=gfx908 --cuda-device-only --no-gpu-bundle-output -o bare.hsaco
        hip --offload-arch=gfx906 -fgpu-rdc -o relocatable.o
        echo 'const char *words = "__CLANG_OFFLOAD_BUNDLE__ CCOB";' | clang-19 -x c -fPIC -c - -o cpu.o
        for name in plain packed cpu; do ld.lld-19 -shared $name.o -o $name.so; done
        ld.lld-19 -shared --allow-multiple-definition packed.o plain.o -o both.so
        ar rc static.a cpu.o packed.o
        """,
    )


@pytest.fixture(scope="module")
def nvidia(tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    folder = tmp_path_factory.mktemp("nvidia")
    (folder / "k.cu").write_text(KERNEL)
    return compiled(
        folder,
        """
        nvcc -ptx -arch=sm_80 k.cu
        nvcc -cubin -arch=sm_90a k.ptx -o bare.cubin
        for mode in size speed; do
            nvcc -fatbin k.ptx -o $mode.fatbin -Xfatbin -compress-all --compress-mode=$mode \\
                -gencode arch=compute_80,code=[sm_86,compute_80]
        done
        nvcc -shared -Xcompiler -fPIC -cudart none k.cu -o specific.so \\
            -gencode arch=compute_90a,code=[sm_90a,compute_90a] -gencode arch=compute_100f,code=sm_100f
        """,
    )


def arch(target):
    return Architecture(name=target, vendor="amd" if "gfx" in target else "nvidia", compiler_target=target)


def targets_in(data):
    contents = read_binary(data)
    assert not contents.unreadable
    return sorted(code.target for code in contents.code)


def outcome(root, names, target, source="k.cu", **keys):
    """The finding's verdict and summary, or else the notes."""
    build = Build(name="it", spec=BuildSpec(name="it", run=(), **keys), image=None, targets=())
    try:
        return " ".join(check_gpu_code(build, [arch(target)], root, names, source))
    except FindingError as error:
        return f"{error.finding.verdict}: {error.finding.summary}"


def wheel(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("k/__init__.py", "")
        for folder, file in members.items():
            archive.write(file, f"{folder.replace('_', '.')}/{file.name}")
    return path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain.so", ["gfx90a", "gfx942:xnack+"]),
        ("packed.so", ["gfx1100"]),
        ("both.so", ["gfx1100", "gfx90a", "gfx942:xnack+"]),
        ("static.a", ["gfx1100"]),
        ("generic.co", ["gfx11-generic"]),
        ("bare.hsaco", ["gfx908"]),
        ("relocatable.o", ["gfx906"]),
        ("cpu.so", []),
    ],
)
def test_amd_code_is_found(amd, name, expected):
    assert targets_in((amd / name).read_bytes()) == expected


def test_each_header_of_a_compressed_bundle_is_read(amd):
    """Debian's clang writes the second, with zstd."""
    bundle = (amd / "generic.co").read_bytes()
    for method, packed in enumerate([zlib.compress(bundle), zstd.compress(bundle)]):
        first = struct.pack("<4sHHIQ", b"CCOB", 1, method, len(bundle), 0)
        third = struct.pack("<4sHHQQQ", b"CCOB", 3, method, 32 + len(packed), len(bundle), 0)
        for header in (first, third):
            assert targets_in(header + packed + bytes(100)) == ["gfx11-generic"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("specific.so", ["compute_90a", "sm_100f", "sm_90a"]),
        ("size.fatbin", ["compute_80", "sm_86"]),
        ("speed.fatbin", ["compute_80", "sm_86"]),
        ("bare.cubin", ["sm_90a"]),
    ],
)
def test_nvidia_code_is_found(nvidia, name, expected):
    assert targets_in((nvidia / name).read_bytes()) == expected


@pytest.mark.parametrize(
    ("code", "runs_on", "fails_on"),
    [
        ("sm_80", "8.0 8.6 8.9", "7.5 9.0 gfx942"),
        ("sm_86", "8.6 8.9+PTX", "8.0"),
        ("compute_80", "8.0 9.0a 12.0", "7.5"),
        ("sm_90a", "9.0 9.0a", "10.0"),
        ("compute_100a", "10.0", "10.3 12.0"),
        ("compute_100f", "10.0 10.3", "9.0 12.0"),
        ("sm_120", "12.0 12.1", "10.0"),
        ("gfx942", "gfx942 gfx942:xnack+", "gfx950 gfx90a 9.0"),
        ("gfx942:sramecc+:xnack-", "gfx942 gfx942:xnack-", "gfx942:xnack+"),
        ("gfx9-generic", "gfx906", "gfx908 gfx90a gfx942"),
        ("gfx9-4-generic", "gfx942 gfx950", "gfx90a"),
        ("gfx11-generic", "gfx1100 gfx1151", "gfx1201"),
        ("amdgcnspirv", "gfx90a gfx1201", "9.0"),
    ],
)
def test_which_gpus_run_which_code(code, runs_on, fails_on):
    made = CodeObject("amd" if "g" in code else "nvidia", code)
    assert [gpu for gpu in f"{runs_on} {fails_on}".split() if made.runs_on(arch(gpu))] == runs_on.split()


def test_nvidia_artifacts_serve_the_gpus_that_can_run_them(nvidia, tmp_path):
    wheel(tmp_path / "k.whl", k=nvidia / "specific.so")
    assert [outcome(tmp_path, ["k.whl"], gpu) for gpu in ("9.0", "10.3")] == ["", ""]
    for gpu in ("7.5", "12.0", "gfx942"):
        assert "only code for compute_90a, sm_100f, sm_90a" in outcome(tmp_path, ["k.whl"], gpu)
    assert outcome(nvidia, ["k.ptx"], "12.0") == ""
    assert outcome(nvidia, ["k.ptx"], "7.5").startswith("build: ")


def test_what_blocks_and_what_the_key_allows(amd, tmp_path):
    wheel(tmp_path / "pure.whl")
    wheel(tmp_path / "cpu.whl", k=amd / "cpu.so")
    wheel(tmp_path / "vendored.whl", k=amd / "packed.so", k_libs=amd / "plain.so")
    wheel(tmp_path / "mixed.whl", k=amd / "packed.so", more=amd / "plain.so")
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "vendored.whl", "vendored.whl")
    (tmp_path / "notes.txt").write_text("no binary")
    (tmp_path / "dangling.so").symlink_to("nothing")

    for name in ("pure.whl", "cpu.whl"):
        assert outcome(tmp_path, [name], "gfx942").startswith("build: The build it holds no GPU code")
        assert outcome(tmp_path, [name], "gfx942", allow_no_gpu_code=True) == ""
        assert outcome(tmp_path, [name], "gfx942", source=None) == ""
    for name in ("vendored.whl", "all.tar.gz"):
        assert "only code for gfx1100" in outcome(tmp_path, [name], "gfx942", None, allow_no_gpu_code=True)
    assert outcome(tmp_path, ["mixed.whl"], "gfx942").startswith("build: ")
    allowed = outcome(tmp_path, ["mixed.whl"], "gfx942", allow_no_gpu_code=True)
    assert "no code for gfx942: mixed.whl/k/packed.so" in allowed
    assert "no GPU code was checked" in outcome(tmp_path, ["notes.txt", "dangling.so"], "gfx942")


@pytest.mark.parametrize(
    ("serving", "other", "blocks"),
    [
        ("libk_gfx942.so", "libk_gfx1100.so", False),
        ("gfx942/libk.so", "gfx1100/libk.so", False),
        ("k/libk.so", "k/navi31/libk.so", False),
        ("libk.so", "kernels/gemm.co", False),
        ("libk.so", "b/CMakeFiles/3.28/CompilerIdHIP/a.out", False),
        ("libutil.so", "libk_gfx1100.so", True),
        ("libk1.so", "libk2.so", True),
        ("libk.so", "bin/k_test", True),
    ],
)
def test_a_binary_for_other_gpus_needs_a_counterpart(amd, tmp_path, serving, other, blocks):
    for name, source in ((serving, "plain.so"), (other, "packed.so")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(amd / source, tmp_path / name)
    assert outcome(tmp_path, [serving, other], "gfx942")[:6] == ("build:" if blocks else "")


def test_what_cannot_be_read_never_passes_in_silence(amd, tmp_path):
    packed, plain = (amd / "packed.so").read_bytes(), (amd / "generic.co").read_bytes()
    files = {
        "newer.so": packed.replace(b"CCOB\x02", b"CCOB\x09"),
        "garbled.so": packed.replace(b"\x28\xb5\x2f\xfd", b"\x28\xb5\x2f\x00"),
        "short.co": plain[:-500],
        "short.whl": wheel(tmp_path / "whole.whl", k=amd / "packed.so").read_bytes()[:-30],
        "short.tar.gz": b"\x1f\x8b\x08",
        "closed.deb": b"!<arch>\n",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
        assert outcome(tmp_path, [name], "gfx1100").startswith("unknown: "), name
        assert f"not checked for GPU code: {name}" in outcome(
            tmp_path, [name], "gfx1100", allow_no_gpu_code=True
        )
        assert f"not checked for GPU code: {name}" in outcome(tmp_path, [name, "whole.whl"], "gfx1100")


MAGICS = [
    b"\x50\xed\x55\xba\x01\x00\x10\x00",
    BUNDLE,
    b"CCOB\x02\x00\x01\x00",
    b"\x7fELF\x02\x01",
    b"\xbe\0",
    b"\xe0\0",
]


@given(
    st.lists(st.sampled_from([*MAGICS, bytes(12), b"\xff" * 8, b"\x01" + bytes(7)]) | st.binary(max_size=9))
)
def test_no_bytes_break_the_reader(pieces):
    assert all(code.target for code in read_binary(b"".join(pieces)).code)


def test_a_build_for_another_gpu_fails_before_any_job_and_a_cpu_target_is_exempt(project, amd):
    build = f"[build.it]\nrun = 'cp {amd}/plain.so k.so'\nartifacts = 'k.so'"
    project.write({"csrc/k.cu": KERNEL})
    project.configure(
        build, *(f'[target.{name}]\nbuild = "it"' for name in ("gfx90a", "gfx950", "cpu")), SUITE
    )
    assert project.prepare() == [("build", "configure")]
    assert sorted(path.name for path in project.out.glob("builds/*.build.json")) == [
        "it-cpu.build.json",
        "it-gfx90a.build.json",
    ]
    for key, expected in (("", [("build", "configure")]), ("allow_no_gpu_code = true", [])):
        shutil.rmtree(project.out)
        project.configure(build.replace("plain.so", "cpu.so"), key, '[target.gfx90a]\nbuild = "it"', SUITE)
        assert project.prepare() == expected


def test_an_instruction_that_needs_the_specific_target_is_explained(project, nvidia):
    ptx = (nvidia / "k.ptx").read_text().replace("ret;", "tcgen05.fence::before_thread_sync; ret;")
    project.write({"k.in": ptx})
    run = "sm=sm_${TORCH_CUDA_ARCH_LIST/./}; sed s/sm_80/$sm/ k.in > k.ptx; nvcc -cubin -arch=$sm k.ptx"
    tables = [f"[build.it]\nrun = '{run}'\nartifacts = 'k.cubin'", SUITE, '[target.b200]\nbuild = "it"']
    project.configure(*tables)
    [finding] = project.gpulane("build", "--json").json["findings"]
    assert (finding["verdict"], finding["cause"]) == ("build", "compile")
    assert 'arch = "sm_100a"' in finding["action"]
    project.configure(*tables, 'arch = "sm_100a"')
    assert project.prepare() == []
    assert targets_in((project.root / "k.cubin").read_bytes()) == ["sm_100a"]
