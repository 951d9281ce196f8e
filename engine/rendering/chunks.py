"""Work on rays in parts that the device has room for."""

from collections.abc import Callable

import torch

from engine.jobs import Slices
from engine.models.protocol import Model

_SMALLEST_CHUNK = 256


def in_fitting_parts(
    model: Model, start: int, stop: int, work: Callable[[slice], Slices[None]], rays_each: int = 1
) -> Slices[None]:
    """`work` on a range of items. If memory runs out, the model's chunks are halved for good."""
    while start < stop:
        end = min(start + max(model.chunk_size // rays_each, 1), stop)
        try:
            yield from work(slice(start, end))
            start = end
        except torch.OutOfMemoryError:
            if model.chunk_size <= _SMALLEST_CHUNK:
                raise
            model.chunk_size //= 2
