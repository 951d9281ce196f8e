"""A minimal kernel, to verify that a device can run the others."""

import quadrants as qd
import torch
from quadrants.types import NDArray

from engine.kernels.runtime import Kernel


@Kernel
def sum_values(values: NDArray[qd.f32, 1], total: NDArray[qd.f32, 1]) -> None:
    for index in range(values.shape[0]):
        qd.atomic_add(total[0], values[index])


def run_self_test(device: torch.device) -> None:
    """Raise RuntimeError or OSError unless a kernel on `device` sums torch's tensor correctly."""
    count = 1024
    total = torch.zeros(1, device=device)
    sum_values(torch.ones(count, device=device), total)
    if total.item() != count:
        raise RuntimeError(f"a test kernel returned {total.item():g}, not {count}")
