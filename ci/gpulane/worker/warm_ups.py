"""Loads torch and its compiler, and runs their probes. A worker does that once, for all its files."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator

from .environment import apply_changes

TORCH, INDUCTOR, CPU_PROBE = "torch", "torch._inductor.compile_fx", "torch._inductor:cpu"
DYNAMO = ("torch._dynamo", "torch._dynamo.backends.common")
ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
LARGE_SECONDS = 1.0  # roughly; these are not timed


@contextlib.contextmanager
def asking_nvml() -> Iterator[None]:
    """Makes torch look for GPUs through NVML, which unlike CUDA keeps forks usable."""
    given = os.environ.get(ASK_NVML)
    os.environ[ASK_NVML] = "1"
    try:
        yield
    finally:
        apply_changes({ASK_NVML: given})


def warm_up(names: list[str]) -> None:
    with asking_nvml():
        for name in names:
            with contextlib.suppress(ImportError):  # it was learnt from another version of torch
                _warm_up(name)
    # Every cache key holds this hash of torch's sources, which is computed once in a process.
    codecache = sys.modules.get("torch._inductor.codecache")
    if INDUCTOR in sys.modules and (torch_key := getattr(codecache, "torch_key", None)):
        torch_key()


def _warm_up(name: str) -> None:
    if name == CPU_PROBE:  # it starts a process for each vector instruction set
        importlib.import_module("torch._inductor.cpu_vec_isa").valid_vec_isa_list()
    else:
        importlib.import_module(name)


def used_by_this_process() -> list[tuple[str, float]]:
    """Returns the largest warm-ups that would have helped, however this process came to use them."""
    used = [name for name in (TORCH, *DYNAMO, INDUCTOR) if name in sys.modules]
    probe = getattr(sys.modules.get("torch._inductor.cpu_vec_isa"), "valid_vec_isa_list", None)
    if probe and hasattr(probe, "cache_info") and probe.cache_info().currsize:
        used.append(CPU_PROBE)
    return [(name, LARGE_SECONDS) for name in used]
