"""Mistakes of the project that print an outage's words, each beside the outage that it resembles."""

import pytest

from gpulane.model.findings import overall_verdict
from gpulane.triage.logs import triage_log

FAILED = "##[error]Process completed with exit code 1."
TRACE = 'Traceback (most recent call last):\n  File "/w/ops/run.py", line 9, in run\n    go()\n'
REPORT = "=== FAILURES ===\n____ test_b ____\nE   RuntimeError: CUDA unknown error\n"
CAPTURED = "---- Captured stderr call ----\n"
HUNG_UP = "fatal: the remote end hung up unexpectedly"
NO_METADATA = "Error: Failed to download metadata for repo 'rocm'"
NOT_EMPTY = "fatal: destination path 'b' already exists and is not an empty directory."
GTEST = "[ RUN      ] A.B\na.cc:9: Failure\nExpected equality of these values:\n{}\n[  FAILED  ] A.B (3 ms)"
DEAD_LINK = "UCX  ERROR Transport retry count exceeded on mlx5_0:1/IB"
RESET = "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed to 0x1 (GPU Reset Required)"
NO_REPLY = "curl: (52) Empty reply from server"
NO_DRIVER = "RuntimeError: Found no NVIDIA driver on your system."
TIMED_OUT = "TimeoutError: [Errno 110] Connection timed out"
STEP = "##[group]Run {}\nshell: bash\n##[endgroup]\n"
CTEST = "    Start 1: gemm\n1/1 Test #1: gemm ....***Failed 1.6 sec\n{}\n"
RANKS = (
    "[rank{}]: RuntimeError: CUDA error: all CUDA-capable devices are busy or unavailable\n"
    "[rank{}]: torch.distributed.DistBackendError: got error: Connection reset by peer"
)
SERVER = REPORT.replace("CUDA unknown error", "Server exited unexpectedly.") + CAPTURED
EXIT_CODE = f"=== FAILURES ===\n____ test_b ____\nE   assert exitcode == 0\n{CAPTURED}"
NO_HUB = "HTTPError: 503 Server Error: Service Unavailable for url: https://hub.example/m"

PAIRS = [
    (TRACE + "RuntimeError: not enough space in the table", TRACE + "RuntimeError: not enough space in /tmp"),
    ("what():  insufficient storage for the view", "what():  insufficient storage on the disk"),
    (TRACE + "RuntimeError: too many requests in a batch", TRACE + "RuntimeError: 429 Too Many Requests"),
    (TRACE + "ValueError: tag v2 not found", TRACE + "RuntimeError: image team/ci:v2 not found"),
    (TRACE + "ValueError: network vgg not found", TRACE + "RuntimeError: docker: network ci not found"),
    (f"fatal: Remote branch v9 not found in upstream origin\n{HUNG_UP}", HUNG_UP),
    (f"- Status code: 404 for https://rpms.example/repomd.xml\n{NO_METADATA}", NO_METADATA),
    (f"#9 0.4 {NOT_EMPTY}", NOT_EMPTY),
    ("a.sh: line 1: /ci/_work/b.sh: Permission denied", "a.sh: line 1: /ci/_work/b.txt: Permission denied"),
    ("curl: (6) Could not resolve host: None", "curl: (6) Could not resolve host: files.example"),
    (REPORT + CAPTURED + "CUDA error: an illegal memory access was encountered", REPORT),
    (
        GTEST.format("  status\n    Which is: 0\n  hipErrorNoDevice\n    Which is: 100"),
        GTEST.format("  status\n    Which is: 100\nno ROCm-capable device is detected"),
    ),
    (f"[g2:8] *** Process received signal ***\n{DEAD_LINK}", DEAD_LINK),
    (f"NVRM: Xid (PCI:0000:3b:00): 31, pid=7, MMU Fault\n{RESET}", RESET),
    (f"+ curl localhost:8000/v2/health\n{NO_REPLY}", f"+ curl https://files.example/a\n{NO_REPLY}"),
    (f"  Name:   gfx942\n{TRACE}{NO_DRIVER}", TRACE + NO_DRIVER),
    (TRACE.replace("/w/ops", "/v/torch/distributed") + TIMED_OUT, TRACE + TIMED_OUT),
    (f"{TRACE}KeyError: 1\nE0902 1 a.cpp:9] agent b went offline", "agent b went offline"),
    (STEP.format("./a.sh") + "a.cu:1:2: error: odd", STEP.format("'/opt/hooks/a.sh'") + "it went badly"),
    (CTEST.format("touch: a: Read-only file system"), CTEST.format("srun: error: Slurm job 7 has expired")),
    (CTEST.format("3 values differ") * 20, CTEST.format("no CUDA-capable device is detected") * 20),
    (RANKS.format(0, 0), RANKS.format(0, 1)),
    (SERVER + f"Exception in thread Thread-3 (report):\n{TRACE}{NO_HUB}", SERVER + TRACE + NO_HUB),
    (SERVER + f"'{NO_HUB}' thrown while requesting HEAD /m\nLoading weights", SERVER + TRACE + NO_HUB),
    (EXIT_CODE + f"{TRACE}{NO_HUB}\n{TRACE}KeyError: 1", EXIT_CODE + TRACE + NO_HUB),
]


def verdict(log):
    return overall_verdict(triage_log([f"{log}\n{FAILED}\n".encode()], source="job.log"))


@pytest.mark.parametrize(("mistake", "outage"), PAIRS)
def test_a_mistake_is_told_from_the_outage_that_it_resembles(mistake, outage):
    assert verdict(mistake) in ("test", "build")
    assert verdict(outage) == "infra"


@pytest.mark.parametrize(("target", "expected"), [("kernels/gemm.cpp", "build"), ("test/check-ops", "test")])
def test_an_exception_in_a_build_s_command_is_the_build_s(target, expected):
    assert (
        verdict(f"FAILED: {target}\n{TRACE}KeyError: 1\nninja: build stopped: subcommand failed.") == expected
    )


def gpus(count):
    return "".join(f"GPU {index}: NVIDIA H100 (UUID: GPU-{index}f)\n" for index in range(count))


NO_GPU = TRACE + "RuntimeError: No CUDA GPUs are available"
DIRTY = "+ git merge main\nerror: Your local changes to the following files would be overwritten by merge:"
STUB = TRACE + "RuntimeError: CUDA error: CUDA driver is a stub library"
REFUSED = "+ pip install -r r.txt\nERROR: HTTP error 403 while getting https://{}/ops-9.whl"
SEGMENT = "NCCL WARN Error while attaching to shared memory segment /dev/shm/nccl-x (size 9), error: {}"
HANG = "+ pytest tests\ntests/test_a.py ..\n{}\nCancelling nested steps due to timeout"
NFS = "nfs: server files not responding, still trying"
LIT = "FAIL: Ops :: a.mlir (1 of 9)\n{}\na.mlir:9:11: error: CHECK: expected string not found in input\n{}"
NO_DEVICE = "'hipInit(0)' failed with 'hipErrorNoDevice'"
CONTAINER_HOOK = STEP.format("'/home/runner/k8s/index.js'")
SCRIPT_FAILED = "##[error]Error: failed to run script step: command terminated with non-zero exit code"
SLOW_SERVER = SERVER.replace(
    "RuntimeError: Server exited unexpectedly", "TimeoutError: Server failed to start"
)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (f"{gpus(8)}+ export CUDA_VISIBLE_DEVICES=8\n{NO_GPU}", "test"),
        (f"{gpus(8)}+ export CUDA_VISIBLE_DEVICES=7\n{NO_GPU}", "infra"),
        (f"{gpus(7)}+ export CUDA_VISIBLE_DEVICES=7\n{NO_GPU}", "infra"),
        (f"{gpus(1)}CUDA_VISIBLE_DEVICES=3\n{NO_GPU}", "infra"),
        (f"+ export CUDA_VISIBLE_DEVICES=8\n{NO_GPU}", "infra"),
        (f"+ sed -i s/a/b/ setup.py\n{DIRTY}", "build"),
        (f"+ git fetch\n{DIRTY}", "infra"),
        ("(raylet) a worker ran out of luck\nError: node 10.0.0.2 is offline", "unknown"),
        ("ERROR executor 3 was lost", "unknown"),
        ("(raylet) started\nAgent gpu-3 was lost", "infra"),
        (STUB, "unknown"),
        (f"NVIDIA-SMI has failed because it couldn't communicate with the driver.\n{STUB}", "infra"),
        (REFUSED.format("wheels.s3.amazonaws.com"), "unknown"),
        (REFUSED.format("pypi.example"), "infra"),
        (SEGMENT.format("No such file or directory") + f"\n{TRACE}RuntimeError: NCCL error", "test"),
        (SEGMENT.format("No space left on device") + f"\n{TRACE}RuntimeError: NCCL error", "infra"),
        (f"device 0: ROCm 6.4 (gfx942)\n{TRACE}{NO_DRIVER}", "test"),
        (f"built with ROCm 6.4\n{TRACE}{NO_DRIVER}", "infra"),
        (f"+ curl http://server/health\n{NO_REPLY}", "test"),
        (f"+ curl http://files.example/health\n{NO_REPLY}", "infra"),
        ("ERROR: failed to connect to s3 - unexpected keyword argument 'region'", "unknown"),
        ("ERROR: failed to connect to s3 - the connection was dropped", "infra"),
        (f"rank 1: wrong value at 7: expected 3, got 0\n{DEAD_LINK}", "test"),
        (f"rank 1: 0 wrong values\n{DEAD_LINK}", "infra"),
        (HANG.format(NFS), "infra"),
        (HANG.format("LustreError: 167-0: This client was evicted by fs-OST0001"), "infra"),
        (HANG.format(f"{NFS}\nnfs: server files OK"), "test"),
        (HANG.format(f"{NFS}\ntests/test_a.py::test_b PASSED"), "test"),
        (LIT.format(NO_DEVICE, ""), "infra"),
        (LIT.format("", "// CHECK: hipErrorNoDevice"), "test"),
        (SLOW_SERVER + TRACE + NO_HUB, "infra"),
        (f"{SLOW_SERVER}{TRACE}{NO_HUB}\n{TRACE}KeyError: 1", "test"),
        (CONTAINER_HOOK + "the worker died on a null pointer\n" + SCRIPT_FAILED, "test"),
        (CONTAINER_HOOK + "it went badly", "infra"),
    ],
)
def test_the_evidence_around_an_outage_s_words_decides(log, expected):
    assert verdict(log) == expected
