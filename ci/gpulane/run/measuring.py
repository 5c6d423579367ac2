"""Measures the GPUs after a failure that blames them, and checks torch once set-up may have replaced it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.doctor.kernel import Expectation, check_kernel
from gpulane.doctor.probing import PROBE, Probe, Prober, probe_seconds, read_probe
from gpulane.executors.base import Executor
from gpulane.model.attempts import Failure
from gpulane.model.findings import Finding
from gpulane.model.gpus import Gpu
from gpulane.model.machine import GpuState
from gpulane.run.devices import Devices
from gpulane.triage.explain import Explainer
from gpulane.triage.measured import GPU_CAUSES

DEVICE_FILES = ("nvidia[0-9]*", "kfd", "dxg")
KERNEL_LINES = 3


class GpuMeter:
    """Adds the state of the GPUs to failures. It asks once for each process, and only if they are blamed."""

    def __init__(
        self, executor: Executor, devices: Devices, env: Mapping[str, str], explainer: Explainer
    ) -> None:
        self._executor, self._devices, self._env, self._explainer = executor, devices, env, explainer
        self._by_log: dict[str, tuple[GpuState, tuple[str, ...]]] = {}

    def measured(self, failure: Failure, log: str, positions: Sequence[int]) -> Failure:
        if failure.measured is None or self._explainer.cause_by_words(failure) not in GPU_CAUSES:
            return failure
        if log not in self._by_log:
            faults = self._devices.faults(positions)
            self._by_log[log] = ("fails" if faults else self._try_a_kernel(positions), faults)
        state, faults = self._by_log[log]
        return replace(failure, measured=replace(failure.measured, gpu=state, gpu_faults=faults))

    def with_kernel_log(self, failure: Failure, positions: Sequence[int], seconds: float | None) -> Failure:
        """Adds what the kernel logged on these GPUs in the `seconds` that the failed work took."""
        events = self._devices.kernel_events(positions, seconds)
        if failure.measured is None or not events:
            return failure
        lines = dict.fromkeys(event.text for event in sorted(events, key=lambda event: not event.hardware))
        return replace(failure, measured=replace(failure.measured, kernel_log=tuple(lines)[:KERNEL_LINES]))

    def _try_a_kernel(self, positions: Sequence[int]) -> GpuState:
        if not positions and self._devices.env(positions):
            return "withheld"
        if not positions and not any(any(Path("/dev").glob(name)) for name in DEVICE_FILES):
            return "absent"
        seconds = probe_seconds()
        arguments = map(str, (len(positions) or 1, seconds, seconds))
        command = [self._executor.interpreter, "-c", PROBE.read_text(), *arguments]
        done = self._executor.run(command, {**self._env, **self._devices.env(positions)}, timeout=seconds)
        return gpu_state(read_probe(done.status, done.output))


def gpu_state(probe: Probe) -> GpuState:
    if not (probe.cuda or probe.hip) or "out of memory" in probe.error:  # the tests may still hold it
        return "unmeasured"
    return "fails" if probe.error else "works"


def check_torch(executor: Executor, env: Mapping[str, str], leased: Sequence[Gpu]) -> list[Finding]:
    """Checks that torch, where present, can use the GPUs. With a torch that cannot, GPU tests only skip."""
    where = f"{executor.python} after set-up"
    expect = Expectation(where=where, needs_torch=False, binding=True, replaced=True)
    return check_kernel(Prober(executor, env, leased), expect).findings
