"""Logs whose words point one way and whose cause lies another, or that no rule knows."""

import pytest

from gpulane.triage.logs import triage_log

TRACEBACK = 'Traceback (most recent call last):\n  File "{}", line 9, in {}\n    go()\n'
NO_HOST = "curl: (6) Could not resolve host: files.example\n"
NO_ROOM = "a.cc:9:1: fatal error: error writing to a.s: No space left on device\n"
COMPILING = "[3/9] Building HIP object gemm.hip.o\n"

LOGS = {
    # No rule knows the sentence.
    "an unknown outage": ("error: the download stalled", "infra/network"),
    "its subject a line above": ("Downloading https://files.example/w\nerror: timed out", "infra/network"),
    "an unknown SDK error": ("storage.BucketError: the S3 session has expired", "infra/credentials"),
    "an unknown error in a build": (COMPILING + "error: no register suits 'v'", "build/compile"),
    "an unknown error in a test": ("[ RUN      ] Wave.Small\nerror: 32 is too few", "test/exception"),
    "an unknown error anywhere else": ("error: 32 is too few", "unknown/None"),
    "a missing program": ("Running tests\nrun.sh: line 2: pytets: command not found", "unknown/None"),
    "loose words amid tests": ("[ RUN      ] Get.Big\nerror: the download stalled", "test/exception"),
    "loose words beside a wrong result": (
        "error: the download stalled\nrow 7 differs from the reference",
        "test/assertion",
    ),
    "a bare count, and a crash": (
        "the worker died on a null pointer\nErrors while running CTest",
        "test/crash",
    ),
    # The outage was not what failed the job.
    "a wrong result after an outage": (NO_HOST + "row 7 differs from the reference", "test/assertion"),
    "a silent failure after an outage": (NO_HOST + "+ ./run_tests.sh", "unknown/None"),
    "a wrong result before a failed upload": (
        "row 7 differs from the reference\nERROR: upload failed: 502 Bad Gateway",
        "test/assertion",
    ),
    "a build that did without a GPU": (
        "Failed to initialize NVML: Unknown Error\n" + COMPILING + "ninja: build stopped: subcommand failed.",
        "build/compile",
    ),
    "a warning about the driver": ("UserWarning: Can't initialize NVML\nAborted (core dumped)", "test/crash"),
    "a last warning of Python's": ("a.py:6: UserWarning: Can't initialize NVML", "unknown/None"),
    "a last warning of a logger's": ("W0101 10:00:00 7 a.cc:3] Failed to initialize NVML", "unknown/None"),
    "a last warning in loose words": ("WARNING: the NVIDIA driver is unreachable", "unknown/None"),
    "a last warning that goes on": ("telemetry: Connection timed out, ignoring", "unknown/None"),
    "a last retry": ("WARNING: Retrying after Read timed out", "infra/network"),
    "a last word of the driver's": ("Failed to initialize NVML: Unknown Error", "infra/gpu-unavailable"),
    "an index that answered": (
        "WARNING: Retrying after Read timed out\n"
        "ERROR: Could not find a version that satisfies the requirement a==9 (from versions: 1.0)",
        "build/configure",
    ),
    "an earlier step of a Dockerfile": (
        "Step 2/3 : RUN ./probe\n" + NO_HOST + "Step 3/3 : RUN false\nit returned 1",
        "unknown/None",
    ),
    "a finished step of BuildKit": (f"#5 0.31 {NO_HOST}#5 DONE 0.4s\n#6 0.20 bye", "unknown/None"),
    "the failed step of BuildKit": (f"#6 0.31 {NO_HOST}#5 DONE 0.4s", "infra/network"),
    "a shell that the image lacks": (
        'OCI runtime create failed: unable to start container process: exec: "zsh": stat zsh: no such file',
        "build/configure",
    ),
    # The outage's words are only quoted or simulated.
    "JUnit's expectation": ("expected:<429 Too Many Requests> but was:<200 OK>", "test/assertion"),
    "a test's title": ("1) the client handles ECONNRESET:", "test/assertion"),
    "a compiler's error": ("gpu.cu(3): error: hipErrorNoDevice is listed twice", "build/compile"),
    "a simulated fault": ("OSError: simulated: No space left on device", "test/exception"),
    "a one-line test": (
        'File "test_io.py", line 1, in test_x\n  def test_x(): raise OSError(28, FULL)\n'
        "OSError: [Errno 28] No space left on device",
        "test/exception",
    ),
    "a test of refusals": (
        TRACEBACK.format("client.py", "test_rejects_guests") + "AuthError: 401 Unauthorized",
        "test/exception",
    ),
    "a Java test's own server": (
        "java.net.ConnectException: Connection refused\n\tat a.ServerTest.starts(ServerTest.java:3)",
        "test/exception",
    ),
    "a program's own storage": ("RuntimeError: the tensor's storage is full", "test/exception"),
    "a program's own nodes": ("NodeDiedError: the node was lost", "test/exception"),
    # The code's words are only the outage's effects.
    "an exception that reports an outage": (NO_HOST + "RuntimeError: could not download it", "infra/network"),
    "a socket's error in pip": (
        TRACEBACK.format("/lib/pip/_vendor/urllib3/response.py", "read") + "TimeoutError: timed out",
        "infra/network",
    ),
    "a compiler on a full disk": (NO_ROOM + "ptxas fatal   : error while writing a.cubin", "infra/disk-full"),
    "Bazel's failed download": (
        "ERROR: /w/BUILD:1:1: no such package '@a//': Error downloading [https://files.example/a]",
        "infra/network",
    ),
    # Building or running.
    "an import in a package's build": (
        "ModuleNotFoundError: No module named 'torch'\nerror: metadata-generation-failed",
        "build/configure",
    ),
    "a compiler's crash": ("LLVM ERROR: Cannot select\nclang: error: the backend gave up", "build/compile"),
    "Inductor's compiler": ("/tmp/torchinductor_ci/a/k.cpp:2:3: error: no such thing", "test/exception"),
    "a killed build": (COMPILING + "Killed", "build/oom"),
    "gtest's count of passes": (
        "[ RUN      ] A.B\na.cc:3: Failure\n[  FAILED  ] A.B (1 ms)\n[  PASSED  ] 9 tests.\n[  FAILED  ] A.B",
        "test/assertion",
    ),
    # Neither passed nor cancelled.
    "a time limit": (
        "Build timed out (after 9 minutes).\nBuild was aborted\nFinished: ABORTED",
        "unknown/None",
    ),
    "a hung test": ("test_a.py::test_b\nAborted by timeout\nFinished: ABORTED", "test/timeout"),
    "killed after its tests": ("= 5 passed in 1.0s =\nTerminated", "unknown/None"),
    "text from Actions' web page": ("Error: 32 is too few\nCleaning up orphan processes", "unknown/None"),
}

ENGINES = {
    "alone": "{}\n",
    "jenkins": "[Pipeline] sh\n{}\n[Pipeline] }}\nFinished: FAILURE\n",
    "actions": "##[group]Run ./ci.sh\n##[endgroup]\n{}\n##[error]Process completed with exit code 1.\n",
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", LOGS)
def test_the_deciding_cause(name, engine):
    log, cause = LOGS[name]
    first = triage_log([ENGINES[engine].format(log).encode()], source="job.log")[0]
    assert f"{first.verdict}/{first.cause}" == cause


def test_the_name_of_a_test_that_bun_passed_is_no_evidence():
    log = b"(pass) watcher > inspects OOMKilled [0.5ms]\nerror: expect(received).toBe(expected)\n"
    assert [finding.cause for finding in triage_log([log], source="job.log")] == ["assertion"]
