"""The imports and probes that a worker does once for all files, when one file has needed them."""

import importlib
import os
import sys
from collections.abc import Callable

from .environment import apply_changes

Step = Callable[[], object]

TORCH, INDUCTOR, CPU_PROBE = "torch", "torch._inductor.compile_fx", "torch._inductor.cpu_vec_isa"
ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"


def _import_torch() -> None:
    for module in (TORCH, "torch._dynamo", "torch._inductor"):
        importlib.import_module(module)


def _import_inductor() -> None:
    """Imports Inductor, which may look for a GPU. Asking NVML, unlike CUDA, keeps forks usable."""
    given = os.environ.get(ASK_NVML)
    os.environ[ASK_NVML] = "1"
    try:
        importlib.import_module(INDUCTOR)
    finally:
        apply_changes({ASK_NVML: given})
    # Every cache key holds this hash of torch's sources, which is computed once in a process.
    if torch_key := getattr(sys.modules.get("torch._inductor.codecache"), "torch_key", None):
        torch_key()


def _probe_cpu() -> None:
    """Runs Inductor's cached probe of the CPU, which starts a process for each vector instruction set."""
    importlib.import_module(CPU_PROBE).valid_vec_isa_list()


WARM_UPS: dict[str, Step] = {TORCH: _import_torch, INDUCTOR: _import_inductor, CPU_PROBE: _probe_cpu}


def used_by_this_process() -> list[str]:
    used = [name for name in (TORCH, INDUCTOR) if name in sys.modules]
    probe = getattr(sys.modules.get(CPU_PROBE), "valid_vec_isa_list", None)
    if probe and hasattr(probe, "cache_info") and probe.cache_info().currsize:
        used.append(CPU_PROBE)
    return used
