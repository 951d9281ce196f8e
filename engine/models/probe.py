"""What a model reports of one cone, as plain values that any thread may read."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from torch import Tensor

_Values = Float[np.ndarray, " samples"]


@dataclass(frozen=True, slots=True)
class Bands:
    """A model's frequencies or grid levels, from coarse to fine."""

    name: str
    sizes: tuple[float, ...]  # a cell or half a wavelength, in pixels of the photos
    gains: tuple[float, ...]  # how much of each the cone sees, from 0 to 1, where it stops


@dataclass(frozen=True, slots=True, eq=False)
class ConeProbe:
    """The samples as Gaussians, in the dataset's units. Depth is t, as in `Cones`."""

    depths: _Values
    offsets: _Values  # from the cone's axis, towards the next column
    along: _Values  # standard deviations; 0 for a point
    across: _Values
    weights: _Values  # their sum is the pixel's opacity
    bands: tuple[Bands, ...]
    cones: int  # how many were marched for the pixel

    @classmethod
    def of(cls, *, bands: tuple[Bands, ...], cones: int = 1, **samples: Tensor) -> Self:
        arrays = {name: values.cpu().numpy() for name, values in samples.items()}
        return cls(bands=bands, cones=cones, **arrays)


def mean_by_weight(
    gains: Float[Tensor, "samples bands"], weights: Float[Tensor, " samples"]
) -> tuple[float, ...]:
    """The plain mean if the cone stops nowhere, and zeros if it has no samples."""
    weights = weights + 1e-12
    return tuple((weights @ gains / weights.sum().clamp_min(1e-12)).tolist())
