"""Measurements have the last word on whether a failure is infrastructure."""

import pytest
from msgspec.structs import replace

from gpulane.model.attempts import Failure
from gpulane.model.machine import Disk, MachineState
from gpulane.model.report import finding_kind
from gpulane.model.rules import Rule
from gpulane.triage.failures import explain_failure

LIBRARY = "/venv/lib/python3.11/site-packages/lib/io.py"
ENOSPC = "OSError: [Errno 28] No space left on device"
NO_GPU = "RuntimeError: No CUDA GPUs are available"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
BUS = (
    "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error. "
    "It is possible that dataloader's workers are out of shared memory."
)
SHM = "RuntimeError: unable to write to file </torch_41_7>: No space left on device (28)"
HTTP = "urllib.error.HTTPError: HTTP Error 503: Service Unavailable"
TIMED_OUT = "urllib.error.URLError: <urlopen error timed out>"


def traceback(error, file=LIBRARY, source="call()"):
    return f'Traceback (most recent call last):\n  File "{file}", line 3, in work\n    {source}\n{error}\n'


def kind(output, rules=(), **measured):
    """Judges a program's output, which by its words alone must be an outage."""
    failure = Failure(kind="exit", message="The command exited with status 1", output=output)
    assert explain_failure(failure, source="", rules=rules).verdict == "infra"
    failure = replace(failure, measured=MachineState(**measured))
    return finding_kind(explain_failure(failure, source="", rules=rules))


def short(path, *, before):
    return (Disk(path=path, short_before=before),)


@pytest.mark.parametrize(
    ("error", "measured", "expected"),
    [
        (ENOSPC, {"short_disks": short("/w", before=True)}, "infra/disk-full"),
        (ENOSPC, {"short_disks": short("/w", before=False)}, "test/exception"),
        (ENOSPC, {"short_disks": short("/a", before=True) + short("/w", before=False)}, "test/exception"),
        (f"{ENOSPC}: '/tmp/x'", {"short_disks": short("/a", before=True)}, "test/exception"),
        (ENOSPC, {}, "test/exception"),
        ("OSError: [Errno 122] Disk quota exceeded", {}, "unknown"),
        (BUS, {}, "test/crash"),
        (BUS, {"small_shm": True}, "test/crash"),
        (BUS, {"small_shm": True, "short_disks": short("/dev/shm", before=False)}, "infra/container-runtime"),
        (BUS, {"short_disks": short("/dev/shm", before=True)}, "infra/container-runtime"),
        (SHM, {"small_shm": True}, "infra/container-runtime"),
        (SHM, {"short_disks": short("/dev/shm", before=False)}, "test/exception"),
        (NO_GPU, {"gpu": "works"}, "test/exception"),
        (NO_GPU, {"gpu": "withheld"}, "test/exception"),
        (NO_GPU, {"gpu": "fails"}, "infra/gpu-unavailable"),
        (NO_GPU, {"gpu": "absent"}, "infra/gpu-unavailable"),
        (NO_GPU, {}, "unknown"),
        (ECC, {"gpu": "works"}, "unknown"),
        (ECC, {"gpu": "absent"}, "test/exception"),
        (ECC, {"gpu": "works", "gpu_faults": ("Xid 48",)}, "infra/gpu-hardware"),
        (HTTP, {"peers": ("127.0.0.1",)}, "test/exception"),
        (HTTP, {"peers": ("GPU-3",), "addresses": ("gpu-3",)}, "test/exception"),
        (HTTP, {"peers": ("localhost", "models.example.org")}, "infra/network"),
        (HTTP, {}, "unknown"),
        (TIMED_OUT, {}, "infra/network"),
    ],
)
def test_words_need_a_measurement(error, measured, expected):
    assert kind(traceback(error), **measured) == expected


@pytest.mark.parametrize(
    ("host", "expected"), [("gpu-3", "test/exception"), ("files.example.org", "infra/network")]
)
def test_a_message_may_name_the_peer(host, expected):
    error = f"requests.exceptions.HTTPError: 503 Server Error: Service Unavailable for url: https://{host}/a"
    assert kind(traceback(error), addresses=("gpu-3",)) == expected


def test_the_projects_own_exception_is_no_outage():
    own = traceback(ENOSPC, "/w/app.py", 'raise OSError(28, "No space left on device")')
    full = short("/w", before=True)
    assert kind(own, short_disks=full) == "test/exception"
    installed = own.replace("/w/app.py", LIBRARY)
    assert kind(installed, short_disks=full, packages=("lib",)) == "test/exception"
    assert kind(installed, short_disks=full) == "infra/disk-full"


def test_an_outage_that_the_project_wraps_is_still_one():
    link = "\nThe above exception was the direct cause of the following exception:\n\n"
    own = traceback("RuntimeError: no model", "/w/app.py", 'raise RuntimeError("no model") from error')
    assert kind(traceback(TIMED_OUT) + link + own) == "infra/network"


def test_the_users_rule_is_trusted():
    rule = Rule(name="seats", pattern="seats are taken", verdict="infra", cause="credentials")
    own = traceback("RuntimeError: all seats are taken", "/w/app.py", "raise RuntimeError(answer)")
    assert kind(own, [rule]) == "infra/credentials"
