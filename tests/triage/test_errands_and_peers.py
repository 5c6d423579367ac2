"""Evidence that holds whatever the tool: what the step was doing, who was at the other end, what followed."""

import pytest

from gpulane.model.findings import overall_verdict
from gpulane.triage.logs import triage_log

FAILED = "##[error]Process completed with exit code 1."
LIMIT = "##[error]The action '{}' has timed out after 3 minutes."
TRACE = 'Traceback (most recent call last):\n  File "{}", line 9, in {}\n    go()\n'
HUB = TRACE.format("/v/site-packages/hub/files.py", "http_get")
OURS = TRACE.format("/w/ops/load.py", "load")
CHECKOUT = "##[group]Run actions/checkout@v5\nwith:\n##[endgroup]\n"
RETRY = "WARNING: Retrying after connection broken by 'Read timed out.': /simple/a/\n"
NO_PACKAGE = "ERROR: No matching distribution found for b"
NO_DRIVER = "RuntimeError: Found no NVIDIA driver on your system."
BAD_HEADER = "safetensors.SafetensorError: Error while deserializing header"
NO_HUB = "OSError: We couldn't connect to 'https://hub.example' to load this file"

# Each is an outage, and then the same words where they are none.
PAIRS = [
    ("+ rocminfo\nit went badly", "gpu-unavailable", "+ ./gemm\nit went badly"),
    ("+ nvidia-smi -q\nERROR: no answer", "gpu-unavailable", "+ nvidia-smi --qq\nERROR: unrecognized option"),
    ("a.sh: 7 Segmentation fault rocminfo", "gpu-unavailable", "a.sh: 7 Segmentation fault ./gemm"),
    (CHECKOUT + "##[error]it went badly", "network", CHECKOUT + "##[error]couldn't find remote ref b"),
    (
        "Prepare workflow directory\n##[error]it went badly",
        "container-runtime",
        "Prepare workflow directory\n##[error]Unable to resolve action a/b@v9",
    ),
    (LIMIT.format("GPU health check"), "gpu-unavailable", LIMIT.format("GPU tests")),
    (LIMIT.format("Download wheels"), "network", LIMIT.format("Download wheels and test")),
    (
        "Cloning into 'a'...\n" + LIMIT.format("x"),
        "network",
        "Cloning into 'a'...\nstep 1\n" + LIMIT.format("x"),
    ),
    ("slurmstepd: error: it went badly", "scheduler", "srun: error: gpu-3: task 0: Exited with exit code 1"),
    (HUB + "RuntimeError: it went badly", "network", OURS + "RuntimeError: it went badly"),
    (
        "+ curl -O https://files.example/a.tgz\n+ tar xf a.tgz\ngzip: stdin: unexpected end of file",
        "network",
        "+ tar xf a.tgz\ngzip: stdin: unexpected end of file",
    ),
    (f"{OURS}{BAD_HEADER} /c/hub/models--a/b", "workspace", f"{OURS}{BAD_HEADER} /tmp/saved"),
    (
        OURS + "HTTPError: 503 Server Error for url: http://10.0.0.4:5000/v2/a",
        "network",
        OURS + "HTTPError: 503 Server Error for url: http://10.0.0.4:30000/flush",
    ),
    (
        "curl: (7) Failed to connect to files.example port 443",
        "network",
        "curl: (7) Failed to connect to 10.0.0.4 port 30025",
    ),
    (
        "curl: (6) Could not resolve host: files.example",
        "network",
        "curl: (6) Could not resolve host: hooks.chat.example",
    ),
    ("+ nvidia-smi\nno answer", "gpu-unavailable", "+ nvidia-smi\n| 3MiB / 81559MiB |\nno answer"),
    ("+ git fetch\nit went badly", "network", "+ git fetch\nrow 7 differs from the reference"),
    (RETRY + NO_PACKAGE, "network", RETRY + "Collecting a\n" + NO_PACKAGE),
    (OURS + NO_DRIVER, "gpu-unavailable", TRACE.format("/w/setup.py", "main") + NO_DRIVER),
    (
        OURS + NO_HUB,
        "network",
        f"{OURS}KeyError: outgoing traffic has been disabled\n"
        f"The above exception was the direct cause of the following exception:\n{OURS}{NO_HUB}",
    ),
    (
        "/nfs/a.h: Stale file handle\n1 error generated.",
        "workspace",
        "/nfs/a.h: Stale file handle\na.cc:1:2: error: no member named 'b'\n1 error generated.",
    ),
    (
        "ERROR: /w/BUILD:1:2: Compiling a.cc failed: (Exit 34): UNAVAILABLE",
        "network",
        "ERROR: /w/BUILD:1:2: Compiling a.cc failed: (Exit 1)",
    ),
    (
        "UCX ERROR Transport retry count exceeded",
        "gpu-hardware",
        "UCX ERROR Remote access error\nUCX ERROR Transport retry count exceeded",
    ),
]


def triage(log):
    return triage_log([f"{log}\n".encode()], source="log")


@pytest.mark.parametrize(("outage", "cause", "other"), PAIRS)
def test_an_outage_is_told_from_its_likeness(outage, cause, other):
    def ended(log):
        return triage(log if "##[error]" in log else f"{log}\n{FAILED}")

    assert [(found.verdict, found.cause) for found in ended(outage)] == [("infra", cause)]
    assert overall_verdict(ended(other)) in ("test", "build", "unknown")


@pytest.mark.parametrize(
    ("before", "verdict"),
    [("", "passed"), (OURS + "KeyError: 1\n", "test"), ("FAILED test_a.py::test_b\n", "test")],
)
def test_a_script_s_word_that_it_passed_excuses_nothing(before, verdict):
    assert overall_verdict(triage(f"{before}Exit code: 0\nResult: PASSED")) == verdict


START = "=== test session starts ===\n"
RERUN = f"{START}=== 1 passed in 1.0s ===\nTest succeeded in new process, continuing\n"
REPORT = "{}=== {} ===\n____ test_b ____\nE   RuntimeError: {}\n"
FAILED_ONCE = "FAILED test_a.py::test_b\n=== 1 failed in 1.0s ===\n"
BAD_ACCESS = "CUDA error: an illegal memory access was encountered"


@pytest.mark.parametrize("end", ["", "Finished: SUCCESS"])
@pytest.mark.parametrize(
    "log",
    [
        REPORT.format(START, "FAILURES", BAD_ACCESS) + FAILED_ONCE + RERUN,
        REPORT.format(START, "RERUNS", BAD_ACCESS) + "=== 9 passed, 1 rerun in 1.0s ===\n",
        f"{START}Fatal Python error: Segmentation fault\nGot exit code -11 (SIGSEGV)\n{RERUN}",
        f"{START}Fatal Python error: Aborted\nGot exit code -6 (SIGABRT)\n{RERUN}",
    ],
)
def test_a_crash_blocks_although_its_rerun_passed(log, end):
    first = triage(log + end)[0]
    assert (first.verdict, first.cause, first.blocking, first.labels) == ("test", "crash", True, ())


@pytest.mark.parametrize("before", ["", f"{START}a child: Segmentation fault\n=== 2 passed in 1.0s ===\n"])
def test_another_failure_whose_rerun_passed_is_flaky(before):
    log = before + REPORT.format(START, "FAILURES", "odd") + FAILED_ONCE + RERUN + "Finished: SUCCESS"
    assert [(found.blocking, found.labels) for found in triage(log)] == [(False, ("flaky",))]
