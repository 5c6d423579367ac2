"""Tries torch in a forked child before any test depends on that."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from . import processes
from .environment import apply_changes, changed
from .task import Task

CPU_SECONDS, GPU_SECONDS = 15, 120
PARALLEL_ELEMENTS = 1 << 20  # enough for torch to use its thread pool
FAILED = 255
COUNT_GPUS = "import sys, torch; sys.exit(torch.cuda.device_count() if torch.cuda.is_available() else 0)"


def problem(task: Task) -> str | None:
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    outcome = in_fork(lambda: _exercise(torch, task), CPU_SECONDS + GPU_SECONDS)
    if outcome == -signal.SIGALRM:
        return "torch hangs in a forked process; something that was preloaded has used its threads"
    if outcome < 0 or outcome == FAILED:
        return "torch fails in a forked process; something that was preloaded may have touched the GPU"
    # A fork that sees too few GPUs raises nothing: its GPU tests would just skip.
    suspicious = built_for_gpu(torch) and (outcome == 0 or (task.gpus and outcome != task.gpus))
    if suspicious and outcome != (fresh := _gpus_in_fresh_process(task)):
        return f"a forked process sees {outcome} GPUs, and a fresh one {fresh}"
    return None


def built_for_gpu(torch: Any) -> bool:
    return bool(torch.version.cuda or torch.version.hip)


def in_fork(function: Callable[[], int], seconds: float) -> int:
    """Runs `function` in a child. Returns its result, FAILED if it raised, or minus the fatal signal."""
    if (pid := os.fork()) == 0:
        status = FAILED
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            processes.signal_on_parent_death(signal.SIGKILL)
            status = function()
        finally:
            os._exit(status)
    deadline = time.monotonic() + seconds
    while pid not in (ended := processes.reap()):
        if time.monotonic() > deadline:
            processes.kill_descendants()
            return -signal.SIGALRM
        time.sleep(0.005)
    return ended[pid]


def _exercise(torch: Any, task: Task) -> int:
    """Uses torch on the CPU and the GPU, and returns the number of GPUs."""
    apply_changes(task.env)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(CPU_SECONDS)
    # Autograd refuses to work in a fork if the parent has started its threads.
    torch.ones(PARALLEL_ELEMENTS, requires_grad=True).exp().sum().backward()
    signal.alarm(GPU_SECONDS)
    if not (built_for_gpu(torch) and torch.cuda.is_available()):
        return 0
    torch.ones(8, device="cuda").sum().item()
    return int(torch.cuda.device_count())


def _gpus_in_fresh_process(task: Task) -> int | None:
    command = [sys.executable, "-c", COUNT_GPUS]
    try:
        return subprocess.run(command, env=changed(os.environ, task.env), timeout=GPU_SECONDS).returncode
    except subprocess.TimeoutExpired:
        return None
