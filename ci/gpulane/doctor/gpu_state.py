"""Judges what the driver says of the GPUs that a job has, or could have."""

from collections.abc import Sequence

from gpulane.doctor.checks import CheckResult, host_finding, size_text, warning
from gpulane.doctor.drivers import driver_for_architecture, driver_for_cuda, is_older
from gpulane.model.findings import Finding
from gpulane.model.gpus import Gpu
from gpulane.model.project import Architecture
from gpulane.model.root_causes import make_finding


def judge_driver(gpu: Gpu, arch: Architecture | None, toolkit: str | None) -> CheckResult:
    """Checks that the driver is new enough. Only NVIDIA's own minimum for the architecture blocks.

    A newer toolkit can run through CUDA's compatibility package, and amdgpu's version is often the kernel's.
    """
    needs = {}
    if arch:
        needs[arch.name] = (driver_for_architecture(arch), arch.vendor == "nvidia")
    if toolkit and gpu.vendor == "nvidia":
        needs[f"CUDA {toolkit}"] = (driver_for_cuda(toolkit), False)
    for what, (oldest, blocks) in needs.items():
        if is_older(gpu.driver, oldest):
            finding = make_finding(
                "infra",
                "gpu-unavailable",
                f"{what} needs driver {oldest} or newer, but this host has {gpu.driver}",
                action="Machine owner: upgrade the GPU driver.",
                retryable=False,
            )
            return CheckResult(findings=[finding if blocks else warning(finding)])
    return CheckResult(notes=[f"driver: {gpu.driver or 'its version is not told'}"])


def judge_health(gpus: Sequence[Gpu]) -> CheckResult:
    outcome, action = CheckResult(), "Machine owner: look into it before it spoils a run."
    for gpu in gpus:
        concerns = list(gpu.health.concerns)
        if gpu.health.uncorrected_errors:
            concerns.append(
                f"uncorrected ECC errors since the driver was loaded: {gpu.health.uncorrected_errors}"
            )
        outcome.findings += [
            warning(host_finding("gpu-hardware", f"{gpu.label}: {concern}", action=action, key=concern))
            for concern in concerns
        ]
    if not any(gpu.health.uncorrected_errors for gpu in gpus):
        outcome.notes.append(f"ECC: {_ecc_state(gpus)}")
    return outcome


def _ecc_state(gpus: Sequence[Gpu]) -> str:
    off = [str(gpu.index) for gpu in gpus if gpu.health.ecc_enabled is False]
    if off:
        return f"off on GPU {', '.join(off)}"
    if any(gpu.health.uncorrected_errors is None for gpu in gpus):
        return "not told by the driver"
    return "no uncorrected errors"


def judge_memory(leased: Sequence[Gpu]) -> CheckResult:
    """Warns of memory in use on leased GPUs, which can only be held by programs that took no lease."""
    findings = [_crowded(gpu) for gpu in leased if gpu.crowded]
    known = [gpu.health.memory_used for gpu in leased if gpu.health.memory_used is not None]
    if findings or not known:
        return CheckResult(findings=findings)
    return CheckResult(notes=[f"GPU memory: others hold at most {size_text(max(known))} of any GPU"])


def _crowded(gpu: Gpu) -> Finding:
    share = f"{size_text(gpu.health.memory_used or 0)} of the {size_text(gpu.memory or 0)}"
    text = f"others hold {share} of {gpu.label}: {', '.join(gpu.health.processes) or 'no process shows here'}"
    action = "Machine owner: end those processes, or tests may run out of GPU memory."
    return warning(host_finding("gpu-unavailable", text, action=action, key="GPU memory held by others"))
