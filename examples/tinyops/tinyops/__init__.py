"""A few operators, small enough to read and real enough to compile."""

import os

import torch
import torch.distributed as dist

# Named by the target, so that a GPU job that lost its GPU fails rather than passing on the CPU.
DEVICE = os.environ.get("TINYOPS_DEVICE", "cpu")
BACKEND = "nccl" if DEVICE == "cuda" else "gloo"


def rms_norm(x: torch.Tensor, weight: torch.Tensor, epsilon: float = 1e-6) -> torch.Tensor:
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + epsilon) * weight


def swiglu(x: torch.Tensor) -> torch.Tensor:
    gate, value = x.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate) * value


def join_group(rank: int, ranks: int) -> torch.device:
    """Returns this rank's device. MASTER_ADDR and MASTER_PORT say where the ranks meet."""
    on_this_node = int(os.environ.get("LOCAL_RANK", rank))
    device = torch.device(DEVICE, on_this_node) if DEVICE == "cuda" else torch.device(DEVICE)
    if DEVICE == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group(BACKEND, rank=rank, world_size=ranks)
    return device


def average_gradients(model: torch.nn.Module) -> None:
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
        parameter.grad /= dist.get_world_size()
