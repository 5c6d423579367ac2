"""Failures that are known to have happened, and the helpers for findings."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gpulane.model.attempts import Failure
from gpulane.model.findings import Evidence
from gpulane.model.root_causes import MAX_EVIDENCE, fold, make_finding
from gpulane.triage.failures import explain_failure
from gpulane.util.secrets import mask


def explain(stage="test", **fields):
    return explain_failure(Failure(**fields), source="results.xml", stage=stage)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"type": "AssertionError", "message": "No space left on device"}, "test/assertion"),
        ({"type": "OSError", "message": "[Errno 28] No space left on device"}, "infra/disk-full"),
        ({"message": "RuntimeError: No HIP GPUs are available"}, "infra/gpu-unavailable"),
        (
            {"type": "ValueError", "message": "x", "output": "Could not resolve host: a.example"},
            "test/exception",
        ),
        ({"message": "assert 'Could not resolve host' in out"}, "test/assertion"),
        ({"message": "expected a retry after: Could not resolve host"}, "test/assertion"),
        ({"type": "torch.OutOfMemoryError", "message": "CUDA out of memory"}, "test/oom"),
        ({"kind": "collection", "details": "E   ModuleNotFoundError: No module named 'a'"}, "test/import"),
        ({"kind": "crash", "type": "SIGSEGV", "output": "Could not resolve host: a.example"}, "test/crash"),
        ({"kind": "crash", "type": "SIGABRT", "output": "uncorrectable ECC error"}, "infra/gpu-hardware"),
        ({"kind": "timeout", "message": "no result in 9 s"}, "test/timeout"),
        ({"kind": "exit", "message": "exit status 1", "output": "= 2 passed in 1s ="}, "unknown/None"),
        ({"kind": "exit", "output": "a.cu(3): error: bad", "stage": "build"}, "build/compile"),
        ({"kind": "exit", "output": "KeyError: 'ARCH'", "stage": "build"}, "build/configure"),
        ({"kind": "oom", "stage": "build"}, "build/oom"),
        ({}, "test/assertion"),
    ],
)
def test_verdict(fields, expected):
    found = explain(**fields)
    assert f"{found.verdict}/{found.cause}" == expected


def test_the_compiler_s_wrapper_is_unwrapped():
    found = explain(
        type="BackendCompilerFailed", message="backend='inductor' raised:\nKeyError: 's0'\n\nSet X"
    )
    assert found.summary == "KeyError: 's0'"


@given(
    st.sampled_from(["raised", "collection", "exit", "crash", "timeout", "oom"]), *[st.text(max_size=40)] * 3
)
def test_any_failure_blocks(kind, type_, message, details):
    found = explain(kind=kind, type=type_, message=message, details=details)
    assert found.blocking
    assert found.verdict != "passed"
    assert found.summary


def test_fold_unites_and_ranks():
    def outage(n):
        found = make_finding("infra", "network", f"host {n} is down", evidence=[Evidence("a", n, "x")])
        return replace(found, jobs=(f"job{n % 2}",), repro=f"try {n}" if n else None)

    real = make_finding("test", "crash", "boom")
    flaky = replace(real, blocking=False, labels=("flaky",))
    first, second, third = fold([flaky, *map(outage, range(50)), real])
    assert (first, third) == (real, flaky)
    assert (second.jobs, second.repro, len(second.evidence)) == (("job0", "job1"), "try 1", MAX_EVIDENCE)


SECRET = "s3cr3tV4lue0123456789abcdefABCDEF0123"


@pytest.mark.parametrize(
    "form",
    [
        "https://user:{}@host/a",
        "https://{}@host/a",
        "Authorization: Bearer {}",
        "HF_TOKEN={}",
        "AWS_SECRET_ACCESS_KEY='{}'",
        '{{"password": "{}"}}',
        "docker login -u me -p {} r.example",
        "twine --password {}",
        "curl -u me:{} host",
        "https://b.example/f?X-Amz-Signature={}&a=1",
        "ghp_{}",
        "hf_{}",
        "-----BEGIN OPENSSH PRIVATE KEY-----\n{}",
    ],
)
def test_secrets_are_masked(form):
    assert SECRET[:8] not in mask(form.format(SECRET))


@pytest.mark.parametrize(
    "text",
    [
        "failed to fetch oauth token: unexpected status: 401",
        "unauthorized: personal access token is expired",
        "max_tokens=128",
        "KeyError: 'token'",
        "https://host/a@b ssh://git@host/a",
    ],
)
def test_prose_is_left_alone(text):
    assert mask(text) == text


def test_the_place_is_found_below_many_local_variables():
    values = "".join(f" {number},\n" for number in range(500))
    details = f">   assert a\nE   assert 0\n\nbig        = [\n{values}]\n\ntest_v.py:4: AssertionError"
    assert any("test_v.py:4" in line.text for line in explain(details=details).evidence)
