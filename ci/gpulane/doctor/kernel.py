"""Says whose fault it is when the tiny kernel fails. A GPU is blamed only on evidence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpulane.doctor.checks import CheckResult, failed, warning
from gpulane.doctor.probing import Probe, Prober
from gpulane.gpus.faults import find_fault
from gpulane.model.findings import Evidence, Finding, Verdict
from gpulane.model.gpus import Gpu
from gpulane.model.root_causes import make_finding

MAX_PROBES = 3

_NOT_RUNNABLE = (126, 127)
_NO_TORCH = "ModuleNotFoundError: No module named 'torch'"
_NOT_BUILT_FOR_IT = re.compile(
    r"no kernel image|kernel image is invalid|invalid device function|NoBinaryForGpu|InvalidDeviceFunction"
)
_HARDWARE = re.compile(
    r"uncorrectable (ECC|NVLink)|ECC ?(not|un)correctable|fallen off the bus", re.IGNORECASE
)
_UNAVAILABLE = re.compile(
    r"No (CUDA|HIP) GPUs are available|Found no NVIDIA driver|driver on your system is too old"
    r"|driver version is insufficient|Error 80[234]:|CUDA unknown error|driver initialization failed"
    r"|busy or unavailable|no (ROCm|CUDA)-capable device|(CUDA|HIP)( error:)? out of memory"
)


@dataclass(frozen=True, kw_only=True)
class Expectation:
    where: str  # the interpreter or the image, for messages
    needs_torch: bool  # a missing torch blocks
    binding: bool  # this very torch will run the tests, and they need the GPU
    replaced: bool = False  # a build or a set-up command may yet install another


def check_kernel(prober: Prober, expect: Expectation) -> CheckResult:
    gpus = list(prober.leased)
    probe = prober.run(gpus)
    if probe.error == _NO_TORCH:
        return _without_torch(expect)
    problem = _torch_problem(probe, gpus, expect.where)
    outcome = failed(problem) if problem else _judge_devices(prober, probe, expect.where)
    if not expect.binding:
        outcome.findings = [f if f.verdict == "infra" else warning(f) for f in outcome.findings]
    return outcome


def _without_torch(expect: Expectation) -> CheckResult:
    summary = f"{expect.where} has no torch, so no kernel was run"
    if expect.replaced:
        return CheckResult(notes=[f"torch: {summary}; the build or set-up may bring it"])
    finding = make_finding(
        "test", "import", summary, action="Author: install torch there, if the tests use it."
    )
    return failed(finding if expect.needs_torch else warning(finding))


def _torch_problem(probe: Probe, gpus: Sequence[Gpu], where: str) -> Finding | None:
    """Finds a problem with Python or torch itself, which concerns no single GPU."""
    if probe.step == "start" and probe.status in _NOT_RUNNABLE:
        summary = f"Python does not start in {where}: {' '.join(probe.output[-1:])}"
        action = "Author: install Python there, or name another in the target's `python`."
        return make_finding("test", "import", summary, action=action, key=f"no Python in {where}")
    if probe.torch is None:
        raised = probe.step == "import" and probe.error.partition(":")[0].isidentifier()
        summary = f"torch cannot be imported in {where}: {probe.error}"
        return _finding("test" if raised else "unknown", "import" if raised else None, summary, probe)
    if not gpus:
        summary = f"a tiny kernel fails on the CPU in {where}: {probe.error}"
        return _finding("unknown", None, summary, probe) if probe.error else None

    toolkit, built_with = ("ROCm", probe.hip) if gpus[0].vendor == "amd" else ("CUDA", probe.cuda)
    if not built_with:
        summary = f"torch {probe.torch} in {where} was built without {toolkit}, so no test can use the GPU"
        return _finding("build", "configure", summary, probe, f"Author: install a {toolkit} build of torch.")
    if not probe.passed and _NOT_BUILT_FOR_IT.search(probe.error):
        target, has = gpus[0].compiler_target, ", ".join(probe.archs) or "none"
        summary = f"torch {probe.torch} in {where} has no kernels for {target}; it has {has}"
        return _finding("build", "configure", summary, probe, f"Author: use a torch built for {target}.")
    if probe.devices is not None and probe.devices < len(gpus):
        summary = f"torch in {where} sees {probe.devices} of the {len(gpus)} GPUs that it was given"
        return _finding("infra", "gpu-unavailable", summary, probe)
    return None


def _judge_devices(prober: Prober, probe: Probe, where: str) -> CheckResult:
    """Finds the GPUs that fail the kernel. A failure spoils its process, so the rest get a new one."""
    version, left = probe.torch, list(prober.leased)
    passed: list[Gpu] = []
    failures: dict[Gpu, Probe] = {}
    while True:
        passed, left = passed + left[: probe.passed], left[probe.passed :]
        if not left or probe.step != "kernel":
            break
        failures[left.pop(0)] = probe
        if not left or len(failures) == MAX_PROBES:
            break
        probe = prober.run(left)

    outcome = CheckResult()
    if passed or not prober.leased:
        devices = f"GPU {', '.join(str(gpu.index) for gpu in passed)}" if passed else "the CPU"
        outcome.notes.append(f"torch: {version} in {where} ran a kernel on {devices}")
    if left and probe.step != "kernel":
        summary = f"torch in {where} cannot start using the GPUs: {_first_line(probe.error)}"
        outcome.findings.append(_by_message(summary, probe) or _finding("unknown", None, summary, probe))
    for gpu, failure in failures.items():
        finding = _blame(gpu, failure, works_elsewhere=bool(passed))
        outcome.findings.append(finding)
        if finding.cause == "gpu-hardware":
            outcome.faulty[gpu] = finding.summary
    return outcome


def _blame(gpu: Gpu, probe: Probe, *, works_elsewhere: bool) -> Finding:
    summary = f"a tiny kernel fails on {gpu.label}: {_first_line(probe.error)}"
    if finding := _by_message(summary, probe):
        return finding
    if works_elsewhere:
        return _finding("infra", "gpu-hardware", f"{summary}; it runs on this host's other GPUs", probe)
    unexplained = f"a tiny kernel fails on every GPU that was tried: {_first_line(probe.error)}"
    return find_fault(gpu) or _finding("unknown", None, unexplained, probe)


def _by_message(summary: str, probe: Probe) -> Finding | None:
    if _HARDWARE.search(probe.error):
        return _finding("infra", "gpu-hardware", summary, probe)
    if _UNAVAILABLE.search(probe.error):
        return _finding("infra", "gpu-unavailable", summary, probe)
    return None


def _finding(
    verdict: Verdict, cause: str | None, summary: str, probe: Probe, action: str | None = None
) -> Finding:
    lines = [line for line in (_first_line(probe.error), *probe.output) if line]
    return make_finding(
        verdict, cause, summary, evidence=[Evidence("doctor", 0, line) for line in lines], action=action
    )


def _first_line(text: str) -> str:
    return text.partition("\n")[0]
