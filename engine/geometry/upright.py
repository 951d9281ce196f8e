"""Which way is up. The pose solver's process uses this too, so it must not import torch."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

_Axes = Float[np.ndarray, "cameras 3"]
_RIDGE = 2e-3  # the variance of a hand's roll


def level_up(rights: _Axes, ups: _Axes) -> Float[np.ndarray, "3"]:
    """People hold cameras level, so up is the direction square to every camera's x axis."""
    # The ridge lets the cameras' own up decide when their x axes are all alike.
    up = np.linalg.solve(rights.T @ rights / len(rights) + _RIDGE * np.eye(3), ups.mean(axis=0))
    length = np.linalg.norm(up)
    return up / length if length > 1e-6 else ups[0]


def compass(up: Sequence[float] | np.ndarray) -> Float[np.ndarray, "3 3"]:
    """Rows east, north and up: a right-handed frame, which is x, y, z when z is up."""
    north = np.cross(up, (1, 0, 0) if abs(up[0]) < 0.9 else (0, 1, 0))
    north = north / np.linalg.norm(north)
    return np.stack([np.cross(north, up), north, up])
