"""Errors that only follow from an outage, each beside the failure of code that resembles it."""

import pytest

from gpulane.model.findings import overall_verdict
from gpulane.triage.logs import triage_log

STEP = "##[group]Run ./ci.sh\nshell: bash\n##[endgroup]\n"
FAILED = "##[error]Process completed with exit code 1."
LIMIT = "##[error]The action 'Test' has timed out after 30 minutes."
TRACE = 'Traceback (most recent call last):\n  File "/w/ops/run.py", line 9, in run\n    go()\n'
NO_KFD = "Unable to open /dev/kfd read-write: Invalid argument"
NO_NVML = "Failed to initialize NVML: Unknown Error"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
FULL = "OSError: [Errno 28] No space left on device: '/tmp/a'"
HUB_DOWN = "HTTPError: 503 Server Error: Service Unavailable for url: https://huggingface.co/api/m"
RETRY = "HTTP Error 504 thrown while requesting HEAD https://{}/a\nRetrying in 8s\n"
NO_CLONE = "fatal: unable to access 'https://git.example/tiles.git/': Could not resolve host: git.example"
NO_INDEX = "warning libmamba Download error (28) Timeout was reached [https://c.example/{}]"
NO_SOLUTION = "error libmamba Could not solve for environment specs"
UNSOLVED = "No solution found when resolving dependencies:\n"
STALE = "open /data/a.bin: Stale file handle"
NO_HEADER = "a.cu:1:1: fatal error: /w/tiles/a.h: No such file or directory"
ABORT = "ci.sh: line 4: 77 Aborted (core dumped) ./gemm"
OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. GPU 0 has a total capacity of 80.00 GiB of which 6.00 MiB is"
    " free. Process 7 has 79.00 GiB memory in use. Process 8 has 500.00 MiB memory in use."
    " Of the allocated memory {} is allocated by PyTorch"
)
LITTLE_FREE = (
    "ValueError: Free memory on device (5.0/80.0 GiB) on startup is less than desired GPU memory utilization"
)
CHECK = "[ RUN      ] A.B\na.cc:9: Failure\nExpected equality of these values:\n{}\n[  FAILED  ] A.B (3 ms)\n"
REVOKED = "salloc: Job allocation 7 has been revoked."
NO_HOST = "curl: (6) Could not resolve host: {}"


def verdict(log):
    end = "" if "##[error]" in log else FAILED
    return overall_verdict(triage_log([f"{STEP}{log}\n{end}\n".encode()], source="job.log"))


def report(*errors, output="", passed=0):
    tests = "".join(f"____ test_{number} ____\nE   {error}\n" for number, error in enumerate(errors))
    captured = f"---- Captured stderr call ----\n{output}\n" if output else ""
    return f"=== FAILURES ===\n{tests}{captured}=== {len(errors)} failed, {passed} passed in 1.00s ===\n"


def unittest_run(count):
    error = f"ERROR: test_a (t.A)\n{TRACE}RuntimeError: No CUDA GPUs are available\n"
    return f"{error}Ran {count} tests in 1.0s\n\nFAILED (errors=1)"


# An outage, then its look-alike.
PAIRS = {
    "a command's output": (
        report("Exception: Command failed: `./probe`", output=NO_KFD),
        report("Exception: Command failed: the sums differ", output=NO_KFD),
    ),
    "a server's last words": (
        report("RuntimeError: Server process exited with code 2", output=NO_NVML),
        report(
            "RuntimeError: Server process exited with code 2",
            output=f"{NO_NVML}\nserve: error: unrecognized arguments: --tp",
        ),
    ),
    "an abort": (f"{STALE}\n{ABORT}", f"{STALE}\ngemm: 7 is odd\n{ABORT}"),
    "an abort of the next command": (f"{STALE}\n{ABORT}", f"{STALE}\n+ ./gemm\n{ABORT}"),
    "an exception with no reason": (
        f"{NO_NVML}\n{TRACE}RuntimeError: the worker exited with code 1",
        f"{NO_NVML}\n{TRACE}RuntimeError: the worker failed: batch is negative",
    ),
    "tests after a faulty GPU": (
        report(ECC, "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
        report(ECC, "RuntimeError: cuDNN error: CUDNN_STATUS_BAD_PARAM"),
    ),
    "tests on a full disk": (
        report(FULL, "sqlite3.OperationalError: disk I/O error"),
        report(FULL, "sqlite3.OperationalError: no such table: runs"),
    ),
    "tests without the hub": (
        report(HUB_DOWN, "OSError: m does not appear to have a file named config.json"),
        report("OSError: m does not appear to have a file named config.json"),
    ),
    "pytest on a full disk": (
        f"INTERNALERROR> {FULL}\nINTERNALERROR> AssertionError: gw1",
        f"{FULL}\n{TRACE}AssertionError: gw1",
    ),
    "a limit during retries": (
        "test_a.py::test_a\n" + RETRY.format("hub.example") * 2 + LIMIT,
        "test_a.py::test_a\n" + RETRY.format("telemetry.example") * 2 + LIMIT,
    ),
    "a wait during retries": (
        report("RuntimeError: Server failed to start in time.", output=RETRY.format("hub.example") * 2),
        report("RuntimeError: Server failed to start in time.", output=RETRY.format("hub.example")),
    ),
    "what was not fetched": (
        f"{NO_CLONE}\n{TRACE}AssertionError: csrc/tiles is missing",
        f"{NO_CLONE}\n{TRACE}AssertionError: csrc/gemm is missing",
    ),
    "what was fetched elsewhere": (
        f"{NO_CLONE}\n{NO_HEADER}",
        f"{NO_CLONE}\nCloning into 'tiles'...\n{NO_HEADER}",
    ),
    "a solver without its index": (
        f"{NO_INDEX.format('repodata.json')}\n{NO_SOLUTION}",
        f"{NO_INDEX.format('notices.json')}\n{NO_SOLUTION}",
    ),
    "a reason below": (
        f"{UNSOLVED}hint: the index https://pypi.example answered 401 Unauthorized",
        f"{UNSOLVED}hint: pre-releases are available",
    ),
    "a download that was announced": (
        "downloading https://files.example/a.tgz\nerror: Connection reset by peer\nFailed to build ops",
        "running egg_info\nerror: Connection reset by peer\nFailed to build ops",
    ),
    "memory that others hold": (TRACE + OOM.format("2.00 MiB"), TRACE + OOM.format("78.00 GiB")),
    "memory that the job left taken": (
        report(OOM.format("2.00 MiB")),
        report(OOM.format("2.00 MiB"), passed=1),
    ),
    "a GPU that is still in use": (
        report("RuntimeError: GPU memory is still occupied"),
        report("RuntimeError: GPU memory is still occupied", passed=1),
    ),
    "a check of an exit status": (
        report("AssertionError: the example exited with status 1", output=TRACE + FULL),
        report("AssertionError: the example printed 7", output=TRACE + FULL),
    ),
    "a server with little memory": (
        f"+ vllm serve m\n{TRACE}{LITTLE_FREE}",
        f"+ python colocate.py\n{TRACE}{LITTLE_FREE}",
    ),
    "a GPU that was lost late": (
        report("RuntimeError: No CUDA GPUs are available", passed=90) + NO_NVML,
        report("RuntimeError: No CUDA GPUs are available", passed=90),
    ),
    "unittest's counts": (unittest_run(1), unittest_run(90)),
    "a status without a driver": (
        CHECK.format("hipMalloc(&a, 4)\nhipSuccess") + "ROCk module is NOT loaded",
        CHECK.format("sum\n4") + "ROCk module is NOT loaded",
    ),
    "a fault that was read afterwards": (
        f"test_a.py::test_a\n{LIMIT}\n{STEP}NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
        f"test_a.py::test_a\n{LIMIT}\n{STEP}amdgpu 0000:03:00.0: amdgpu: GPU Recovery Failed: -62",
    ),
    "a panic": ("panic: failed to initialize the NVML driver", "panic: the GPU list is too long"),
    "Jenkins out of memory": (
        "java.lang.OutOfMemoryError: Java heap space\n\tat hudson.remoting.Engine.run(Engine.java:9)",
        "java.lang.OutOfMemoryError: Java heap space\n\tat ops.Gemm.run(Gemm.java:9)",
    ),
    "a queue": (
        "[gpu] is locked by build 7, waiting...\nCancelling nested steps due to timeout",
        "+ ./gemm\nCancelling nested steps due to timeout",
    ),
    "an allocation": (REVOKED, f"3 tests failed\nsalloc: Relinquishing job allocation 7\n{REVOKED}"),
    "a placeholder": (NO_HOST.format("s3.eu.example"), NO_HOST.format("s3.${REGION}.example")),
    "no network": (
        f"+ docker build .\n{NO_HOST.format('git.example')}",
        f"+ docker build --network=none .\n{NO_HOST.format('git.example')}",
    ),
    "the driver's stub": (
        f"+ export LD_LIBRARY_PATH=/cuda/lib\n{TRACE}RuntimeError: Found no NVIDIA driver",
        f"+ export LD_LIBRARY_PATH=/cuda/lib/stubs\n{TRACE}RuntimeError: Found no NVIDIA driver",
    ),
    "NCCL in an address": (
        "https://git.example/NVIDIA/nccl/v2.tgz: Connection timed out",
        "[0] NCCL WARN Cuda failure: Connection timed out",
    ),
    "ROCm in an address": (
        "error: the ROCm driver was not found",
        "fatal: repository 'https://git.example/ROCm/tyop.git/' not found",
    ),
}


@pytest.mark.parametrize("kind", PAIRS)
def test_an_outage_explains_what_follows_from_it(kind):
    assert verdict(PAIRS[kind][0]) == "infra"


@pytest.mark.parametrize("kind", PAIRS)
def test_its_look_alike_is_the_code_s(kind):
    assert verdict(PAIRS[kind][1]) in ("test", "build")


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("ci.sh: line 2: ARCH: unbound variable", "build"),
        ("docker: unknown flag: --gpu", "build"),
        ("curl: (22) The requested URL returned error: 404", "build"),
        ("+ ./build/bin/gemm\nsum: 12.5", "test"),
        ("+ python tools/fetch_data.py\nsum: 12.5", "unknown"),
        ("Job is waiting for a runner from 'gpu'\n##[error]The operation was canceled.", "infra"),
        ("Job is waiting for a runner from 'gpu'\n##[error]The run was canceled by @dana.", "cancelled"),
    ],
)
def test_a_failure_outside_any_test(log, expected):
    assert verdict(log) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("[notice] To update, run: pip install --upgrade pip", "test"),
        (
            "You should consider upgrading via the '/v/bin/python -m pip install --upgrade pip' command.",
            "test",
        ),
        ("wandb:  $ pip install wandb --upgrade", "test"),
        ("+ pip install --upgrade flash-attn", "build"),
    ],
)
def test_advice_to_upgrade_is_no_installation(line, expected):
    assert verdict(f"{line}\nslurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.") == expected


def test_a_compiler_that_was_killed_lacked_memory():
    log = b"[9/11] Building CUDA object a.cu.o\nFAILED: [code=9] a.cu.o\n"
    assert [finding.cause for finding in triage_log([log], source="job.log")] == ["oom"]


@pytest.mark.parametrize(
    "mistake",
    [
        "ci.sh: line 9: syntax error near unexpected token `fi'",
        "ci.sh: line 9: ARCH: unbound variable",
        "groovy.lang.MissingPropertyException: No such property: image for class: groovy.lang.Binding",
    ],
)
def test_an_earlier_outage_does_not_excuse_a_mistake_in_a_script(mistake):
    assert verdict(f"{NO_HOST.format('files.example')}\nusing the cached copy\n{mistake}") == "build"
