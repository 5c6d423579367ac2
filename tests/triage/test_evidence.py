"""The same error has different causes, by the machine's state and by what came before it."""

import pytest

from gpulane.triage.decide.adjustments import ADJUSTMENTS
from gpulane.triage.decide.guard import guarded
from gpulane.triage.logs import analyse_log
from gpulane.triage.matches import Match, Raised
from gpulane.triage.rules.library import tagged
from gpulane.triage.scan.lines import Line

SMI = "| N/A   33C    P0   115W / 700W |  {}MiB / 81559MiB |   0%   Default |\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. GPU 0 has a total capacity of 79 GiB\n"
NO_GPU = "RuntimeError: No HIP GPUs are available"
FULL = "OSError: [Errno 28] No space left on device"
XID = "[ 9912.120001] NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n"
NO_DRIVER = "Failed to initialize NVML: Unknown Error\n"
LIMIT = "Cancelling nested steps due to timeout\n"
LOST = "Cannot contact gpu-3: java.nio.channels.ClosedChannelException\n"
DIED = "Exception: Server process exited with code 1."
EXIT = "##[error]Process completed with exit code 1.\n"


def failed(error, name="test_gemm", output="", passed=3):
    return (
        f"____ {name} ____\nE   {error}\n--- Captured stderr call ---\n{output}\n"
        "=== short test summary info ===\n"
        f"FAILED test_a.py::{name} - {error}\n=== 1 failed, {passed} passed in 2s ===\n"
    )


def step(title):
    return f"##[group]Run {title}\n{title}\nshell: /bin/bash\n##[endgroup]\n"


def verbose(*results):
    return "".join(f"test_a.py::test_gemm[{case}] {result}\n" for case, result in enumerate(results))


LOGS = {
    "memory held before the job": (SMI.format(79000) + OOM, "infra/gpu-unavailable"),
    "memory free before the job": (SMI.format(1) + OOM, "test/oom"),
    "memory held on another GPU": (SMI.format(1) + SMI.format(79000) + OOM, "test/oom"),
    "memory held by the job's server": ("+ vllm serve m &\n" + SMI.format(79000) + OOM, "test/oom"),
    "memory shown afterwards": (OOM + SMI.format(79000), "test/oom"),
    "a full /dev/shm": (
        "shm  1G  1G  0 100% /dev/shm\nFatal Python error: Bus error\n",
        "infra/container-runtime",
    ),
    "room in /dev/shm": ("shm  1G  0  1G 0% /dev/shm\nFatal Python error: Bus error\n", "test/crash"),
    "a full disk, and a write": (
        "/dev/sda 9G 9G 0 100% /\nRuntimeError: file write failed\n",
        "infra/disk-full",
    ),
    "a full disk, and a bug": ("/dev/sda 9G 9G 0 100% /\nKeyError: 3\n", "test/exception"),
    "no GPU": (failed(NO_GPU), "infra/gpu-unavailable"),
    "GPUs that the job hid": ("+ export HIP_VISIBLE_DEVICES=-1\n" + failed(NO_GPU), "test/exception"),
    "GPUs that the scheduler hid": ("HIP_VISIBLE_DEVICES=\n" + failed(NO_GPU), "infra/gpu-unavailable"),
    "no GPU amid passes": (
        verbose("PASSED", "FAILED", "PASSED") + failed(NO_GPU, "test_gemm[1]"),
        "test/exception",
    ),
    "no GPU from then on": (
        verbose("PASSED", "FAILED") + failed(NO_GPU, "test_gemm[1]"),
        "infra/gpu-unavailable",
    ),
    "no GPU for one test of many": (failed(NO_GPU, passed=900), "test/exception"),
    "no GPU on a hosted runner": ("Image: ubuntu-24.04\n" + failed(NO_GPU), "test/exception"),
    "no GPU in Ray's actor": (f"{NO_GPU}\nray::Runner.run()\n", "test/exception"),
    "no GPU in a Dockerfile": (f"#9 2.113 {NO_GPU}\n", "build/configure"),
    "a check for a GPU": (NO_DRIVER + "AssertionError: CUDA is not available\n", "infra/gpu-unavailable"),
    "that check alone": ("AssertionError: CUDA is not available\n", "test/assertion"),
    "gtest's check of a call": (
        "a.cc:9: Failure\nHIP error: no ROCm-capable device is detected\n[  FAILED  ] Gemm.Small\n",
        "infra/gpu-unavailable",
    ),
    "a fault, and a crash": (XID + "Segmentation fault\n", "infra/gpu-hardware"),
    "an old fault": (XID + verbose("PASSED") + "Segmentation fault\n", "test/crash"),
    "a fault, and a wrong result": (XID + failed("assert 3 == 4"), "test/assertion"),
    "a fault that a later step shows": (
        step("pytest")
        + failed("RuntimeError: CUDA error: unspecified launch failure")
        + EXIT
        + step("dmesg")
        + XID,
        "infra/gpu-hardware",
    ),
    "a bad access, and then a fault": ("Memory access fault by GPU node-2\n" + XID, "test/crash"),
    "a full disk, and an import": (f"{FULL}\nModuleNotFoundError: No module named 'a'\n", "infra/disk-full"),
    "a full disk, and a wrong name": (f"{FULL}\nImportError: cannot import name 'a'\n", "test/import"),
    "a fault, and no output": (XID + "FileNotFoundError: out.json\n", "infra/gpu-hardware"),
    "no driver, and no such GPU": (
        NO_DRIVER + "RuntimeError: invalid device ordinal\n",
        "infra/gpu-unavailable",
    ),
    "a full disk in a child": (failed("assert returncode == 0", output=FULL), "infra/disk-full"),
    "a full disk beside a check": (failed("assert 3 == 4", output=FULL), "test/assertion"),
    "a time limit, and the agent": (verbose("PASSED") + LIMIT + LOST, "test/timeout"),
    "the agent, and a time limit": (verbose("PASSED") + LOST + LIMIT, "infra/agent-lost"),
    "a wait in the queue": ("srun: job 7 queued and waiting for resources\n" + LIMIT, "infra/scheduler"),
    "a wait that ended": (
        "srun: job 7 queued and waiting for resources\nsrun: job 7 has been allocated resources\n"
        + verbose("")
        + LIMIT,
        "test/timeout",
    ),
    "a pod that never starts": (
        "error: timed out waiting for the condition\nWarning FailedScheduling 0/8 nodes are available\n",
        "infra/scheduler",
    ),
    "a query that hangs": ("+ rocm-smi\n" + LIMIT, "infra/gpu-unavailable"),
    "a pull that hangs": ("+ docker pull team/ci\n" + LIMIT, "infra/network"),
    "a program that hangs": ("+ rocm-smi\n+ ./gemm\n" + LIMIT, "test/timeout"),
    "a script that hangs": ("+ rocm-smi\n+ ./ci.sh\n" + LIMIT, "unknown/None"),
    "the test's own server": ("curl: (7) Failed to connect to gpu-3 port 30000\n", "unknown/None"),
    "a name with other words": (failed(FULL, "test_blocked_fake_error_fallback"), "infra/disk-full"),
    "a name of another fault": (failed(FULL, "test_retry_on_timeout"), "infra/disk-full"),
    "a name of this fault": (failed(FULL, "test_save_on_full_disk"), "test/exception"),
    "a server, and a later outage": (
        "the server did not start in time\n"
        + "plotting\n" * 30
        + "curl: (6) Could not resolve host: a.example\n",
        "test/timeout",
    ),
    "loose words, long before the end": (
        "upload failed: Access Denied\n" + "plotting\n" * 60,
        "unknown/None",
    ),
    "an outage that the script passes": (NO_DRIVER + "Continuing without it\n", "unknown/None"),
    "an annotation of a source line": (
        step("./check.sh") + "##[error]a.py:9:PR09 no period\n" + EXIT,
        "build/lint",
    ),
    "a CUDA sample": ("no CUDA-capable device is detected\nResult = FAIL\n", "infra/gpu-unavailable"),
    "a C program gives up": (
        "hipErrorNoDevice\ngemm: a.c:9: main: Assertion `0' failed.\n",
        "infra/gpu-unavailable",
    ),
    "an older PyTorch": (
        "AssertionError:\nFound no NVIDIA driver on your system.\n",
        "infra/gpu-unavailable",
    ),
    "an abort, and a later step's fault": (
        step("./gemm") + "Aborted\n" + EXIT + step("dmesg") + XID,
        "infra/gpu-hardware",
    ),
    "a forked child": (
        'File "/lib/python3.12/multiprocessing/popen_fork.py", line 9, in _launch\n'
        "RuntimeError: CUDA driver initialization failed\n",
        "test/exception",
    ),
    "a test that writes to /": (
        "____ test_a ____\nckpt.py:9: in save\n    mkdir()\nE   OSError: Read-only file system: '/a'\n",
        "test/exception",
    ),
    "a server's download": (
        f"ReadTimeout: Read timed out.\nERROR: setUpClass (a.TestB)\n{DIED}\nFAILED (errors=1)\n",
        "infra/network",
    ),
    "a model that does not exist": (
        "HTTPError: 401 Client Error for url: https://hub.example/m\n"
        "The above exception was the direct cause\n"
        "RepositoryNotFoundError: 401 Client Error.\n",
        "test/exception",
    ),
    "a compiler that a test ran": (
        failed("OSError: CUDA_HOME environment variable is not set"),
        "test/exception",
    ),
    "a registry behind the engine": (
        "Error response from daemon: the registry is overloaded\n",
        "infra/network",
    ),
    "the compiler's cache": ("FAILED: a.o\nsccache: error: Server startup failed\n", "infra/network"),
    "a client that names no server": (failed("httpx.ReadTimeout: timed out"), "test/exception"),
    "a client of a hub": (
        failed("httpx.ReadTimeout: timed out", output="GET https://hub.example/m"),
        "infra/network",
    ),
    "a Dockerfile's silent command": (
        'the wheel is too large\n#9 ERROR: process "sh check" did not complete successfully: exit code: 1\n',
        "build/configure",
    ),
    "a type checker": ("a.py:9: error: Name 'n' is not defined  [name-defined]\n", "build/lint"),
    "a formatter's bare difference": (step("clang-format -n a.cc") + "a.cc differs\n" + EXIT, "build/lint"),
    "a lint step's compiler": (step("npm run lint") + "a.ts(1,2): error TS2304: no n\n" + EXIT, "build/lint"),
    "advice, and a failed test": ("a.py:9:1: E501 line too long\n" + failed("KeyError: 3"), "test/exception"),
    "Triton's compiler": ("k.py:9:4: error: 'tt.dot' op needs one layout\n", "test/exception"),
}


def analyse(log):
    ending = "" if EXIT in log else "script returned exit code 1\n"
    return analyse_log([(log + ending).encode()], source="job.log")


@pytest.mark.parametrize("name", LOGS)
def test_the_cause(name):
    log, cause = LOGS[name]
    found = analyse(log).findings[0]
    assert f"{found.verdict}/{found.cause}" == cause


def test_adjustments_and_the_guard_are_explained():
    held = analyse(LOGS["memory held before the job"][0])
    assert "job.log:2: adjusted by held-by-another-job (test/oom to infra/gpu-unavailable)" in held.reasons
    assert [line.line for line in held.findings[0].evidence[:2]] == [2, 1]
    assert any(
        "guard on infra, as the job hid" in why for why in analyse(LOGS["GPUs that the job hid"][0]).reasons
    )
    assert len({adjustment.name for adjustment in ADJUSTMENTS}) == len(ADJUSTMENTS)


def test_an_error_comes_before_the_warning_that_explains_it():
    log = (
        "WARNING: Retrying after 'Read timed out.': /simple/a/\nERROR: No matching distribution found for a\n"
    )
    (found,) = analyse(log).findings
    assert (found.cause, [line.line for line in found.evidence]) == ("network", [2, 1])


def test_no_adjustment_gets_a_mistake_past_the_guard():
    text = "KeyError: 'No space left on device'"
    outage = Match.of(tagged("full-disk"), Line(1, text, text))
    assert guarded(outage).verdict == "infra"
    assert guarded(outage._replace(raised=Raised("KeyError", text, text))).verdict == "test"
