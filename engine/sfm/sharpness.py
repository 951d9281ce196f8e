"""Choosing the sharpest of each stretch of a capture."""

import numpy as np
from jaxtyping import UInt8


def sharpness(grey: UInt8[np.ndarray, "height width"]) -> float:
    """The Laplacian's mean square. It compares only pictures of about the same thing."""
    values = grey.astype(np.float32)
    around = values[:-2, 1:-1] + values[2:, 1:-1] + values[1:-1, :-2] + values[1:-1, 2:]
    return float(np.square(around - 4 * values[1:-1, 1:-1]).sum() / grey.size)


def stretch_of(index: int, count: int, stretches: int) -> int:
    return index * stretches // count
