"""An outage that a test made up is the test's failure, and the same words from a real one are not."""

import pytest

from gpulane.model.attempts import Failure
from gpulane.triage.failures import explain_failure
from gpulane.triage.logs import triage_log

FULL = "java.io.IOException: No space left on device\n"
CALLERS = "\tat a.Store.save(Store.java:9)\n\tat a.StoreTest.saves(StoreTest.java:41)\n"
WRITE = "\tat java.base/java.io.FileOutputStream.writeBytes(Native Method)\n"
WRAPPED = f"java.io.UncheckedIOException: {FULL}{CALLERS}Caused by: {FULL}"

JAVA = {
    "thrown by the test": (FULL + "\tat a.StoreTest.saves(StoreTest.java:41)\n", "test"),
    "thrown by a mock, which takes its caller's stack": (FULL + CALLERS, "test"),
    "thrown by a stand-in": (FULL + "\tat a.TinyDisk.write(TinyDisk.java:3)\n" + CALLERS, "test"),
    "thrown by a stand-in, and wrapped": (WRAPPED + "\tat a.Disk.put(Disk.java:3)\n\t... 2 more\n", "test"),
    "provoked on a real disk": (FULL + WRITE + "\tat a.StoreTest.onDiskFull(StoreTest.java:4)\n", "test"),
    "a mocked rate limit": ("a.ApiException: 429 Too Many Requests\n" + CALLERS, "test"),
    "a mocked engine": (
        "a.DockerException: Cannot connect to Docker\n\tat a.UpTest.up(UpTest.java:3)\n",
        "test",
    ),
    "a full disk": (FULL + WRITE + CALLERS, "infra"),
    "a full disk, wrapped": (WRAPPED + WRITE + "\t... 2 more\n", "infra"),
}
RUNNERS = {
    "bare": "{}",
    "junit 4": "1) saves(a.StoreTest)\n{}\nFAILURES!!!\nTests run: 4,  Failures: 1\n",
    "surefire": (
        "[ERROR] a.StoreTest.saves -- Time elapsed: 0.02 s <<< ERROR!\n{}\n[ERROR] Errors: \n"
        "[ERROR]   StoreTest.saves:41 » IO No space left on device\n[INFO] BUILD FAILURE\n"
    ),
}


def verdict_of(log):
    return triage_log([log.encode()], source="job.log")[0].verdict


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("name", JAVA)
def test_a_java_test_in_a_log(name, runner):
    stack, verdict = JAVA[name]
    assert verdict_of(RUNNERS[runner].format(stack)) == verdict


@pytest.mark.parametrize("name", JAVA)
def test_a_java_test_in_junit(name):
    stack, verdict = JAVA[name]
    kind, _, message = stack.partition("\n")[0].partition(": ")
    assert explain_failure(Failure(type=kind, message=message, details=stack), source="x").verdict == verdict


DENIED = "botocore.exceptions.ClientError: An error occurred (AccessDenied) when calling GetObject\n"
APP = ("/app/s3.py", "get", "client.get_object()")
BOTO = ("/env/site-packages/botocore/client.py", "_make_api_call", "raise error_class(response, name)")
MOCK = "/usr/lib/python3.12/unittest/mock.py"
SOCKET = ("/usr/lib/python3.12/socket.py", "readinto", "return self._sock.recv_into(b)")
SLOW = "urllib3.exceptions.ReadTimeoutError: Read timed out.\n"
FAILED = "=== 1 failed, 3 passed in 1.0s ===\n"


def traceback(*frames, error=DENIED):
    lines = (f'  File "{file}", line 9, in {function}\n    {source}\n' for file, function, source in frames)
    return f"Traceback (most recent call last):\n{''.join(lines)}{error}"


def long_form(source):
    return (
        f"____ test_get ____\n    def test_get():\n        {source}\n>       get()\n\ntests/test_s3.py:9: \n"
        f"_ _ _ _\n>       {BOTO[2]}\nE       {DENIED}\n{BOTO[0]}:9: ClientError\n{FAILED}"
    )


LOGS = {
    "a mock's exception": (traceback(APP, (MOCK, "_execute_mock_call", "raise effect")), "test"),
    "a mock's function": (
        traceback(APP, (MOCK, "_execute_mock_call", "effect()"), ("/app/a.py", "deny", "go()")),
        "test",
    ),
    "a helper of the tests": (traceback(APP, ("/app/tests/util.py", "get", "raise error")), "test"),
    "a fake": (traceback(APP, ("/app/util.py", "fake_get", "raise error")), "test"),
    "a library's error, made by hand": (traceback(("/app/a.py", "get", "raise ClientError(REPLY)")), "test"),
    "moto": (traceback(("/env/site-packages/moto/core/models.py", "wrapper", "func()"), BOTO), "test"),
    "botocore's stubber": (long_form("stubber.add_client_error('get_object')"), "test"),
    "only pytest's summary": (f"FAILED tests/test_s3.py::test_get - {DENIED}{FAILED}", "test"),
    "only unittest's heading": (f"ERROR: test_get (t.S3.test_get)\n{DENIED}FAILED (errors=1)\n", "test"),
    "a real refusal": (traceback(APP, BOTO), "infra"),
    "a real refusal in a test": (long_form("client = connect()"), "infra"),
    "a real refusal in a patched test": (traceback((MOCK, "patched", "return func()"), APP, BOTO), "infra"),
    "a refusal that names its server": (
        f"FAILED test_hub.py::test_get - HTTPError: 401 Client Error for url: https://hub.example/m\n{FAILED}",
        "infra",
    ),
    "a mock that wraps a real call": (
        traceback((MOCK, "_execute_mock_call", "return self._mock_wraps()"), SOCKET, error=SLOW),
        "infra",
    ),
    "a registry's rate limit in Java": ("a.PullException: toomanyrequests: slow down\n" + CALLERS, "infra"),
    "Gradle without a stack": (f"StoreTest > saves() FAILED\n    {FULL}", "test"),
    "JUnit's console": (f"  => {FULL}     a.StoreTest.saves(StoreTest.java:41)\n", "test"),
    "Jest": ("● store saves\n\nENOSPC: no room\n\n> 4 | save()\n\nat Object.f (a.test.js:4:9)\n", "test"),
    "Mocha": ("Error: ENOSPC: no room\n  at Context.<anonymous> (test/a.js:4:9)\n", "test"),
    "Mocha on a full disk": (
        "Error: ENOSPC: no room\n  at Object.writeSync (node:fs:9:3)\n"
        "  at Context.<anonymous> (test/a.js:4:9)\n",
        "infra",
    ),
    "Jenkins on a full disk": (FULL + "\tat hudson.FilePath.write(FilePath.java:9)\n", "infra"),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log(name):
    log, verdict = LOGS[name]
    assert verdict_of(log) == verdict


@pytest.mark.parametrize("message", [FULL, DENIED])
def test_junit_with_no_stack_excuses_neither(message):
    assert explain_failure(Failure(message=message), source="x").verdict == "test"
