"""Notices errors after which every later use of the GPU in this process would fail."""

import re
import sys

# CUDA's and HIP's descriptions of the errors that they document as sticky, and Triton's and CuPy's names.
STICKY_ERROR = re.compile(
    r"illegal memory access|device-side assert|unspecified launch failure|illegal instruction was encountered"
    r"|(CUDA|HIP)\W* error:? (misaligned address|hardware stack error|invalid program counter)"
    r"|uncorrectable (ECC|NVLink) error|launch timed out and was terminated"
    r"|operation not supported on global/shared address space|Memory access fault by GPU"
    r"|(cuda|hip)Error(IllegalAddress|IllegalInstruction|LaunchFailure|MisalignedAddress|Assert)\b"
    r"|CUDA_ERROR_(ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|LAUNCH_FAILED|MISALIGNED_ADDRESS|ASSERT)\b",
    re.IGNORECASE,
)


def pending_gpu_error() -> Exception | None:
    """Waits for the GPU, and returns its sticky error. A late failure would otherwise hit the next test."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not getattr(cuda, "_initialized", False):
        return None
    try:
        cuda.synchronize()
    except Exception as error:
        # Anything else comes from a mock that the test left, or from an unfinished graph capture.
        return error if STICKY_ERROR.search(str(error)) else None
    return None
