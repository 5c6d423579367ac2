"""What the engine concludes from a log's structure."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.model.findings import overall_verdict
from gpulane.triage.logs import triage_log
from gpulane.triage.rules.library import built_in_rules, markers
from gpulane.triage.scan import cleaning

OUTAGE = "curl: (6) Could not resolve host: files.example"
EXIT = "##[error]Process completed with exit code 1."
POST = "[Pipeline] { (Declarative: Post Actions)"


def triage(*parts, **options):
    text = "\n".join(textwrap.dedent(part).strip("\n") for part in parts) + "\n"
    return triage_log([text.encode()], source="job.log", **options)


def causes(*parts):
    return [f"{found.verdict}/{found.cause}" for found in triage(*parts) if found.blocking]


def step(title, *lines):
    return "\n".join([f"##[group]Run {title}", title, "shell: /bin/bash", "##[endgroup]", *lines])


def traceback(error, file="/app/model.py", source="run()", prefix=""):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 9, in go', f"    {source}", error]
    return "\n".join(prefix + line for line in lines)


def session(name, error, output=""):
    return "\n".join(
        [
            "=== test session starts ===",
            "=== FAILURES ===",
            f"____ {name} ____",
            traceback(error),
            "--- Captured stdout call ---",
            output,
            "=== short test summary info ===",
            f"FAILED test_hub.py::{name} - {error[:20]}...",
            "=== 1 failed, 3 passed in 2.00s ===",
        ]
    )


TIMED_OUT = "requests.exceptions.ReadTimeout: HTTPSConnectionPool(host='hub.example'): Read timed out."
DURING = "\nDuring handling of the above exception, another exception occurred:\n"
UNKNOWN = ["unknown/None"]

SCENARIOS = {
    "an outage": ([OUTAGE, EXIT], ["infra/network"]),
    "a retry that worked": ([OUTAGE, "Successfully installed six-1.0", EXIT], UNKNOWN),
    "an outage long ago": ([OUTAGE, "working\n" * 400, EXIT], UNKNOWN),
    "an echoed script": ([step(f"echo hi; {OUTAGE}", EXIT)], UNKNOWN),
    "a shell trace": ([f"+ echo {OUTAGE}", EXIT], UNKNOWN),
    "a warning": ([f"WARNING: {OUTAGE}", "checking style", "2 files differ", EXIT], UNKNOWN),
    "an error in a step that passed": ([step("a", OUTAGE), step("b", EXIT)], UNKNOWN),
    "a step that may fail": ([step("a", OUTAGE, EXIT), step("b"), step("c", EXIT)], UNKNOWN),
    "a failed upload after a silent failure": ([step("make", EXIT), step("upload", OUTAGE, EXIT)], UNKNOWN),
    "a later outage after a silent failure": (
        [step("make check", EXIT), step("./sync.sh", OUTAGE, EXIT)],
        ["unknown/None", "infra/network"],
    ),
    "noise from post actions": (
        [
            "[Pipeline] sh",
            POST,
            OUTAGE,
            "ERROR: script returned exit code 1",
        ],
        UNKNOWN,
    ),
    "noise from post actions, cut off": (["[Pipeline] sh", POST, OUTAGE], UNKNOWN),
    "post actions within a step of Actions": (
        [step("a", EXIT), step("b"), step("jenkins", "KeyError: 1", POST, OUTAGE, EXIT)],
        ["test/exception"],
    ),
    "post actions and Jenkins' result within a step of Actions": (
        [step("a", EXIT), step("b"), step("jenkins", OUTAGE, POST, "Finished: FAILURE", EXIT)],
        ["infra/network"],
    ),
    "a failed post step of Actions": (
        [step("a", "KeyError: 1"), "Post job cleanup.", f"##[error]{OUTAGE}"],
        ["infra/network"],
    ),
    "tests that fail in one step, and a gate": (
        [step("pytest", session("test_load", "KeyError: 1")), step("exit 1", EXIT)],
        ["test/exception"],
    ),
    "a download that timed out in a test": ([session("test_load", TIMED_OUT)], ["infra/network"]),
    "a test of time-outs": ([session("test_retry_on_timeout", TIMED_OUT)], ["test/exception"]),
    "an assertion about a 401": ([session("test_a", "AssertionError: 401 Client Error")], ["test/assertion"]),
    "an outage in a failed test's output": ([session("test_a", "KeyError: 1", OUTAGE)], ["test/exception"]),
    "an outage beside a failed gtest": ([OUTAGE, "[  FAILED  ] Gemm.Big (1 ms)"], ["test/assertion"]),
    "an outage that the test raises itself": (
        [traceback(TIMED_OUT, "tests/test_hub.py", 'raise ReadTimeout("x")')],
        ["test/exception"],
    ),
    "the test's own server": (
        [
            traceback(
                "requests.exceptions.ConnectionError: host='localhost': Max retries exceeded with url: /"
            )
        ],
        ["test/exception"],
    ),
    "an outage, wrapped": ([traceback(TIMED_OUT), DURING, traceback("OSError: no model")], ["infra/network"]),
    "a bug in the handler": ([traceback(TIMED_OUT), DURING, traceback("NameError: log")], ["test/exception"]),
    "an exception of any name": ([traceback("Boom: it broke")], ["test/exception"]),
    "an exception that Python ignored": (
        ["Exception ignored in: <function close>", traceback("ValueError: closed"), OUTAGE],
        ["infra/network"],
    ),
    "an index that cannot be reached": (
        [f"WARNING: Retrying after {OUTAGE}", "ERROR: No matching distribution found for six"],
        ["infra/network"],
    ),
    "a package that does not exist": (["ERROR: No matching distribution found for sx"], ["build/configure"]),
    "an error in setup.py": ([traceback("KeyError: 'ARCH'", "setup.py")], ["build/configure"]),
    "a full disk under the linker": (
        ["ld: final link failed: No space left on device", "collect2: error: ld returned 1 exit status"],
        ["infra/disk-full"],
    ),
    "a cache that BuildKit could not import": (
        ["#5 importing cache manifest from r.example/a:c", "#5 ERROR: r.example/a:c: not found", EXIT],
        UNKNOWN,
    ),
    "a GPU that fell off the bus": (
        ["RuntimeError: CUDA error: unspecified launch failure", "NVRM: Xid (PCI:0:1:0): 79, pid=4"],
        ["infra/gpu-hardware"],
    ),
    "a kernel that hung the GPU": (
        ["amdgpu: ring comp_1 timeout, signaled seq=1", "amdgpu: Failed to suspend process 0x1"],
        ["test/crash"],
    ),
    "Jenkins' own exception": (
        ["java.lang.IllegalStateException: x", "at hudson.model.Run.go(R.java:1)"],
        UNKNOWN,
    ),
    "an exit during collection": (
        ["collected 0 items", traceback("SystemExit: 0", prefix="INTERNALERROR> ")],
        ["test/exception"],
    ),
    "a spec that provoked a refusal": (
        ["Error: Authentication failed for me", "   at run (test/login.spec.js:1:2)"],
        ["test/exception"],
    ),
    "a server in a container beside the test": (
        [
            "requests.exceptions.HTTPError: 503 Server Error: Service Unavailable for url: http://engine:8000/v1"
        ],
        ["test/exception"],
    ),
    "an application's Xid": (["NVRM: Xid (PCI:0:1:0): 31, pid=79"], ["test/crash"]),
    "a time limit during a build": (
        ["[7/90] Building CXX a.o", "Timeout has been exceeded"],
        ["build/timeout"],
    ),
    "a time limit during tests": (["test_a.py::test_b", "Timeout has been exceeded"], ["test/timeout"]),
    "a bare SIGKILL": (["##[error]Process completed with exit code 137."], UNKNOWN),
    "a person's abort": (["Aborted by dana", "KeyboardInterrupt", "Finished: ABORTED"], ["cancelled/None"]),
    "a lost runner": (
        ["##[error]The runner has received a shutdown signal.", "##[error]The operation was canceled."],
        ["infra/agent-lost"],
    ),
    "two branches, two causes": (
        ["[Pipeline] parallel", OUTAGE, "Failed in branch a", traceback("KeyError: 1"), "Failed in branch b"],
        ["test/exception", "infra/network"],
    ),
    "two branches, one explained": (
        ["[Pipeline] parallel", OUTAGE, "Failed in branch a", "Failed in branch b"],
        ["unknown/None", "infra/network"],
    ),
    "success": ([OUTAGE, "Finished: SUCCESS"], []),
    "passing tests that log errors": (
        ["= test session starts =", traceback("KeyError: 1"), "= 3 passed in 1s ="],
        [],
    ),
    "a crash after passing tests": (["= 3 passed in 1s =", "Segmentation fault"], ["test/crash"]),
    "a failure before passing tests": (
        [session("test_a", "KeyError: 1"), "= 3 passed in 1s ="],
        ["test/exception"],
    ),
    "an outage after passing tests": (["= 3 passed in 1s =", OUTAGE], ["infra/network"]),
    "a failed command after passing tests": (["= 3 passed in 1s =", "make: *** [check] Error 1"], UNKNOWN),
    "a quoted success": (["Finished: SUCCESS", traceback("KeyError: 1")], ["test/exception"]),
    "two jobs in one log": (
        [step("a", EXIT), "Cleaning up orphan processes", step("b"), step("c", OUTAGE, EXIT)],
        ["unknown/None", "infra/network"],
    ),
    "a job that passed, and one cut off": ([step("a"), "Cleaning up orphan processes", step("b")], UNKNOWN),
    "only skipped tests": (["= 3 skipped in 1s ="], UNKNOWN),
    "a log that is cut off": (["= test session starts =", "test_a.py .."], UNKNOWN),
    "nothing": ([""], UNKNOWN),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name):
    parts, expected = SCENARIOS[name]
    assert causes(*parts) == expected


def test_ranks_and_their_peers_are_one_finding():
    raised = [traceback(f"ValueError: shape {n} is odd", prefix=f"[rank{n}]: ").split("\n") for n in range(7)]
    mixed = [line for lines in zip(*raised, strict=True) for line in lines]
    peer = traceback("RuntimeError: Connection reset by peer", prefix="[rank7]: ")
    (found,) = triage(*mixed, peer, "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    assert found.summary == "ValueError: shape 0 is odd"


def test_a_fingerprint_survives_paths_numbers_and_addresses():
    def of(error, file):
        return triage(traceback(error, file))[0].fingerprint

    first = of("RuntimeError: bad block 0x7f01 in pid 12", "/a/b/model.py")
    assert first == of("RuntimeError: bad block 0x55aa in pid 9876", "/work-2/model.py")
    assert first != of("RuntimeError: no such kernel", "/a/b/model.py")


def test_jobs_of_a_check_run_fold_with_their_consequences():
    def job(name):
        return f"""
            Tests / Run {name} / Shell Script
            Error in sh step, with arguments ./test.sh.
            script returned exit code 1
            Error response from daemon: Head "https://r.example/v2/{name}": unauthorized: too old
            Tests / Run {name} / Archive results
            Error in junit step.
            No test report files were found. Configuration error?
        """

    (found,) = triage(job("unit"), job("multi_gpu"))
    assert (found.cause, found.retryable, found.jobs) == ("registry-auth", False, ("unit", "multi_gpu"))


def test_a_test_that_passed_in_a_new_process_is_flaky():
    (found,) = triage(session("test_a", "KeyError: 1"), "Test succeeded in new process", "= 1 passed in 1s =")
    assert (found.blocking, found.labels, found.tests) == (False, ("flaky",), ("test_hub.py::test_a",))


def test_a_traceback_on_one_line_gives_the_inner_error():
    wrapped = traceback("torch._inductor.exc.InductorError: KeyError: 's0'")
    (found,) = triage("first", " ".join(wrapped.split()))
    assert (found.summary, found.evidence[0].line) == ("KeyError: 's0'", 2)


def test_a_known_failure_is_never_passed():
    assert overall_verdict(triage("Finished: SUCCESS", failed=True)) == "unknown"


@pytest.mark.parametrize("size", [1, 7, 100_000])
def test_blocks_and_chunks_do_not_change_the_answer(monkeypatch, size):
    progress = "\x1b[32m10%\r50%\r100%\x1b[0m\r\n" * 90
    log = (progress + session("test_a", "KeyError: 1") + "\n" + progress).encode()
    whole = triage_log([log], source="x")
    assert whole[0].evidence[0].line == 97
    monkeypatch.setattr(cleaning, "CHUNK_SIZE", 256)
    assert triage_log((log[at : at + size] for at in range(0, len(log), size)), source="x") == whole


def test_an_error_deep_in_a_huge_line_is_found():
    (found,) = triage("step ok " * 300_000 + "write: No space left on device " + "step ok " * 1000)
    assert (found.cause, found.evidence[0].line) == ("disk-full", 1)
    assert "No space left" in found.evidence[0].text


EXAMPLES = [line for rule in (*markers(), *built_in_rules()) for line in rule.examples]
LINES = st.one_of(
    st.sampled_from(
        [*EXAMPLES, 'File "a.py", line 1, in f', "E   assert 0", "a.py:1: in f", "> x", EXIT]
    ).map(str.encode),
    st.binary(max_size=12),
)
BREAKS = st.sampled_from([b"\n", b"\n", b"\n", b"\r\n", b"\r", b" ", b"\n[rank1]: ", b"\nE   "])


@given(st.lists(st.tuples(LINES, BREAKS).map(b"".join), max_size=60))
def test_any_log_gets_a_sound_answer(lines):
    log = b"".join(lines)
    findings = triage_log([log], source="x", failed=True)
    assert findings[0].blocking
    assert all(1 <= line.line <= log.count(b"\n") + 1 for found in findings for line in found.evidence)


INFRA = [line for rule in built_in_rules() if rule.verdict == "infra" for line in rule.examples]


@given(st.lists(st.sampled_from(INFRA), max_size=4), st.lists(st.sampled_from(INFRA), max_size=4))
def test_no_outage_excuses_a_failed_assertion(before, after):
    findings = triage(*before, session("test_sum", "AssertionError: 1 != 2", "\n".join(after)), *after, EXIT)
    assert overall_verdict(findings) == "test"


def test_an_agent_that_came_in_the_end_excuses_no_later_failure():
    waiting, end = "There are no nodes with the label 'gpu'", "Finished: FAILURE"
    work = "Running on gpu-4 in /ws/a\n+ ./check.sh\n12 kernels in all\nERROR: script returned exit code 1"
    assert causes(waiting, work, end) == ["unknown/None"]
    assert causes(waiting, end) == ["infra/agent-lost"]


def test_a_branch_that_has_ended_borrows_no_evidence_from_another():
    other = [traceback("KeyError: 1"), "Failed in branch b"]
    _, outage = triage("[Pipeline] parallel", OUTAGE, "Failed in branch a", *other)
    assert ([line.text for line in outage.evidence], outage.jobs) == ([OUTAGE], ("a",))


def test_a_consequence_stays_with_the_cause_in_its_own_branch():
    no_reports = "No test report files were found. Configuration error?"
    other = [session("test_a", "KeyError: 1"), "Failed in branch b"]
    found = triage("[Pipeline] parallel", OUTAGE, no_reports, "Failed in branch a", *other)
    assert [no_reports in [line.text for line in one.evidence] for one in found] == [False, True]
