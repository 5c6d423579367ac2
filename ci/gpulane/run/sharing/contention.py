"""Tells whether a failure or a skip shows signs that a neighbour caused it. A run alone then decides."""

import re

from gpulane.model.attempts import Failure, Result
from gpulane.run.sharing.processes import RunningProcess

GPU_MEMORY, GPU_FAULT, TIME_OUT = "GPU memory", "a GPU fault", "a time-out"
CHILDREN = "child processes"  # the name that a worker reports for whatever those may use
_SIGNS = {
    GPU_MEMORY: r"(CUDA|HIP|GPU)\b.{0,20}out of memory|OutOfMemory|(cuda|hip)ErrorMemoryAlloc"
    r"|_ERROR_OUT_OF_(MEMORY|RESOURCES)|_STATUS_(ALLOC_FAILED|NOT_INITIALIZED|INTERNAL_ERROR)"
    r"|RESOURCE_EXHAUSTED|Free memory on device|No available memory for the cache|memory profiling"
    r"|unable to find an engine|Unable to find a valid cuDNN algorithm|busy or unavailable",
    "memory": r"out of memory|\bOOM\b|MemoryError|bad_alloc|(cannot|can't|failed to|unable to) allocate"
    r"|(insufficient|not enough|too little) .{0,20}memory|free memory|unable to (write to file|mmap) </torch_"
    r"|shared memory \(shm\)|can't start new thread|Thread creation failed",
    "a port": r"Address already in use|EADDRINUSE|port\b.{0,20}(in use|is busy|already (allocated|bound))"
    r"|Duplicate GPU detected",
    "a lock": r"database (table )?is locked|(acquire|obtain|get|take)\w* .{0,20}\block\b|already locked"
    r"|\block\b.{0,200}(could not be acquired|is held)|Resource temporarily unavailable|Text file busy"
    r"|resource busy|\.lock'?: File exists|file too short",
    TIME_OUT: r"\btimed out\b|Timeout(Error|Expired)\b|\bTimeout (>|\(>)|deadline.?exceeded",
    GPU_FAULT: r"GPU (was )?reset|GPU Hang|device (is |was )?lost|GPU is lost|fallen off the bus",
}
SIGNS = {name: re.compile(words, re.IGNORECASE) for name, words in _SIGNS.items()}
SKIP_SIGNS = {
    "memory": re.compile(r"mem(ory)?\b|\bv?ram\b|\bOOM\b|\d ?[GM]i?B\b", re.IGNORECASE),
    "a port": re.compile(r"\bports?\b|\bin use\b", re.IGNORECASE),
    "a lock": re.compile(r"\block(ed|file)?\b|\bbusy\b|\b(another|other) process", re.IGNORECASE),
}
# A process's own bad kernel gives these too, so they count only if the driver or a neighbour agrees.
AFTER_A_RESET = re.compile(r"unspecified launch failure|unknown error|uncorrectable", re.IGNORECASE)
OUTPUT_TAIL = 8000


def sign_of_contention(result: Result, process: RunningProcess, *, fatal: bool = False) -> str | None:
    """Names what the process may have contended for. `fatal` is for a fatal signal or a poisoned context."""
    if not process.neighbours or not (result.failure or result.outcome == "skipped"):
        return None
    if not (failure := result.failure):
        return sign_in_skip(result)
    if failure.kind in ("timeout", "oom"):
        return TIME_OUT if failure.kind == "timeout" else "memory"
    on_its_gpu = [other for other in process.neighbours if process.shares_a_gpu_with(other)]
    text = _what_it_said(failure)
    if on_its_gpu and _follows_a_reset(failure, text, on_its_gpu):
        return GPU_FAULT
    text = _why_it_aborted(failure) if fatal and not failure.poisoned else text
    sign = next((name for name, words in SIGNS.items() if words.search(text)), None)
    if sign in (GPU_MEMORY, GPU_FAULT):
        return sign if on_its_gpu and (sign == GPU_FAULT or not failure.poisoned) else None
    if fatal:  # such as an abort on bad_alloc; a neighbour's port or file excuses no memory error
        return sign if sign == "memory" and not failure.poisoned else None
    return sign or common_name(process)


def sign_in_skip(result: Result) -> str | None:
    signs = (name for name, words in (*SKIP_SIGNS.items(), *SIGNS.items()) if words.search(result.reason))
    return next(signs, None) if result.outcome == "skipped" else None


def common_name(process: RunningProcess) -> str | None:
    """Names a path or port that both the process and a neighbour used, and at least one of them changed."""
    names = (
        name
        for other in process.neighbours
        for name in process.touched.keys() & other.touched.keys()
        if process.touched[name] or other.touched[name]
    )
    return min(names, key=lambda name: (name == CHILDREN, name), default=None)


def _follows_a_reset(failure: Failure, text: str, others: list[RunningProcess]) -> bool:
    if failure.measured and failure.measured.gpu_faults:
        return True
    return any(other.poisoned for other in others) and AFTER_A_RESET.search(text) is not None


def _why_it_aborted(failure: Failure) -> str:
    """Returns an abort's own message. What a test printed earlier excuses no fatal signal."""
    if failure.type != "SIGABRT":
        return ""
    said = failure.output.partition("Fatal Python error")[0].rstrip()
    _, uncaught, exception = said.rpartition("terminate called after")
    return exception if uncaught else said.rpartition("\n")[2]


def _what_it_said(failure: Failure) -> str:
    """Leaves out the source lines of the traceback, which may hold any word."""
    errors = (line for line in failure.details.splitlines() if line.startswith("E "))
    return "\n".join([failure.type, failure.message, *errors, failure.output[-OUTPUT_TAIL:]])
