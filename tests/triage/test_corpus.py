"""Triage's answers for the corpus, and the changes to a log that must not alter them."""

import re

import pytest

from gpulane.model.findings import overall_verdict
from gpulane.triage.logs import triage_log
from support.triage_corpus import GOLDEN, LABELS, golden_output, read

STAMP = re.compile(r"^\ufeff?\[?\d{4}-\d\d-\d\dT[\d:.]+Z\]? ", re.MULTILINE)
PREFIXES = {
    "actions": "2030-01-02T03:04:05.1234567Z ",
    "gh run view": "gfx942\tTest\t2030-01-02T03:04:05.1234567Z ",
    "jenkins": "[2030-01-02T03:04:05.678Z] \x1b[0m",
    "timestamper": "03:04:05  ",
    "buildkite": "\x1b_bk;t=1893553445000\x07",
    "gitlab": "2030-01-02T03:04:05.123456Z 01O ",
    "kubectl": "[pod/ci-7/test] 2030-01-02T03:04:05.123456789Z ",
    "containerd": "2030-01-02T03:04:05.123456789Z stderr F ",
    "srun": " 0: ",
}
NOISE = """\
gpu-3:7:7 [0] NCCL INFO NET/IB : No device found.
WARNING: Retrying (Retry(total=4)) after connection broken by 'ReadTimeoutError("Read timed out.")': /a/
ERROR: pip's dependency resolver does not currently take into account all the packages that are installed.
Successfully installed einops-0.8.0
debconf: unable to initialize frontend: Dialog
Error response from daemon: No such container: ci
-- Could NOT find MKL (missing: MKL_DIR)
+ grep -c "No space left on device" /var/log/syslog
/opt/amdgpu/share/libdrm/amdgpu.ids: No such file or directory
"""
HEALTHY = """\
Filesystem      Size  Used Avail Use% Mounted on
/dev/nvme0n1p2  1.8T  412G  1.3T  24% /
/dev/loop3       64M   64M     0 100% /snap/core20/2318
shm              64G     0   64G   0% /dev/shm
| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |
| N/A   31C    P0             71W /  700W |       1MiB /  81559MiB |      0%      Default |
    GPU Recovery Action                   : None
    GPU Reset Status
        Reset Required                    : No
        Drain and Reset Recommended       : No
    ECC Errors
            SRAM Uncorrectable Parity     : 0
            DRAM Uncorrectable            : 0
        Aggregate Uncorrectable SRAM Sources
    Remapped Rows
        Uncorrectable Error               : 0
        Remapping Failure Occurred        : No
0       2     0x74a1,   28851  41.0°C   139.0W   NPS1, SPX, 0   132Mhz  900Mhz  0%   auto  750.0W  0%    0%
        TOTAL_UNCORRECTABLE_COUNT: 0
[   12.345678] amdgpu 0000:03:00.0: amdgpu: RAS INFO: ras initialized successfully, hardware ability[7f]
[   12.345679] amdgpu 0000:03:00.0: amdgpu: 0 uncorrectable hardware errors detected in umc block
[   13.000001] kfd kfd: amdgpu: added device 1002:74a1
"""


def verdict_of(log):
    return overall_verdict(triage_log([log.encode()], source="job.log"))


def before_the_end(text):
    """Puts a report where clean-up prints one: after the failure, and before the engine's last word."""
    return lambda log: re.sub(r"(?m)^(?=Finished: |Cleaning up orphan)", lambda _: text, log, count=1)


CHANGES = {
    **{
        name: lambda log, prefix=prefix: "".join(f"{prefix}{line}\n" for line in log.split("\n"))
        for name, prefix in PREFIXES.items()
    },
    "tests": lambda log: re.sub(
        r"\btest_(?=\w+\b(?!\.))", "test_blocked_handle_fake_error_fallback_4032_", log
    ),
    "paths": lambda log: re.sub(r"(?<![\w.])/(?:src|opt|home)/", r"/srv/failover-7\g<0>", log),
    "hosts": lambda log: re.sub(r"\b(?:example\.(?:com|org)|github\.com)\b", "errors.timeout-lab.net", log),
    "noise": lambda log: NOISE + log,
    "a healthy report": lambda log: HEALTHY + log,
    "a healthy report at the end": before_the_end(HEALTHY),
}


def test_the_golden_output_holds():
    assert golden_output() == GOLDEN.read_text().splitlines()


@pytest.mark.parametrize("change", CHANGES)
def test_no_verdict_changes(change):
    logs = {name: STAMP.sub("", read(name).decode()) for name in LABELS}
    changed = {name: new for name, log in logs.items() if (new := CHANGES[change](log)) != log}
    assert len(changed) > 10
    verdicts = {name: verdict_of(log) for name, log in changed.items()}
    assert {name: got for name, got in verdicts.items() if got != LABELS[name]["verdict"]} == {}


def test_a_healthy_report_is_no_fault():
    (found,) = triage_log([f"{HEALTHY}script returned exit code 1\n".encode()], source="job.log")
    assert found.verdict == "unknown"
