"""Processes that `torchrun` started to train one run together. Alone, all of this does nothing.

Each holds the whole model and draws the same batches. Only the leader writes anything.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from engine.errors import InputError, TeamError


def expected_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def get_cuda_index() -> int:
    """Return the index of this process's GPU: its local rank under torchrun, and otherwise 0."""
    if expected_size() == 1:
        return 0
    process_count, gpu_count = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
    if process_count > gpu_count:
        raise InputError(
            f"{process_count} processes need a GPU each, and there are {gpu_count}. "
            "Lower torchrun's --nproc-per-node."
        )
    return int(os.environ["LOCAL_RANK"])


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Join the other processes, if there are any."""
    if expected_size() == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)  # NCCL uses the current device
    # Decisions go through the CPU, so that no GPU has to be waited for.
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def leads() -> bool:
    return size() == 1 or dist.get_rank() == 0


def share(items: Tensor) -> Tensor:
    """This process's part of what they all hold."""
    return items if size() == 1 else items[dist.get_rank() :: size()]


def add_up(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over the team, in one exchange."""
    if size() == 1:
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    _reduce(flat, dist.ReduceOp.SUM)
    for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(total.view_as(tensor))


def greatest(value: float) -> float:
    """The largest of the team's values, so that all decide alike. Each waits here for the rest."""
    if size() == 1:
        return value
    values = torch.tensor([value], dtype=torch.float64, device="cpu")
    _reduce(values, dist.ReduceOp.MAX)
    return float(values)


def wait_for_all() -> None:
    greatest(0)


def _reduce(values: Tensor, operation: dist.ReduceOp.RedOpType) -> None:
    try:
        dist.all_reduce(values, operation)
    except RuntimeError as error:
        raise TeamError("Another of torchrun's processes has stopped.") from error
