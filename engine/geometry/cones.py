"""Batches of cones: what a camera casts and a model renders."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

# The disc with the variance of a unit square has this radius (mip-NeRF, section 3.1).
RADIUS_PER_WIDTH = 2 / math.sqrt(12)


def square_grid(side: int, device: torch.device) -> Float[Tensor, "side*side 2"]:
    """Every (column, row) of a square, a row at a time."""
    steps = torch.arange(side, dtype=torch.float32, device=device)
    return torch.cartesian_prod(steps, steps).flip(-1)


@dataclass(frozen=True, slots=True)
class Cones:
    """At t, between near and far, a cone is at `origin + t * direction` with `radius * t`.

    Directions are not normalised: from a perspective camera, t is depth along its axis.
    """

    origins: Float[Tensor, "rays 3"]
    directions: Float[Tensor, "rays 3"]
    radii: Float[Tensor, " rays"]
    near: Float[Tensor, " rays"]
    far: Float[Tensor, " rays"]
    pixel_axes: Float[Tensor, "rays 2 3"]  # how the direction changes to the next column and row

    @classmethod
    def rays(cls, origins: Tensor, directions: Tensor) -> "Cones":
        """Endless, with no width, and from no pixel."""
        zeros = origins.new_zeros(len(origins))
        far = torch.full_like(zeros, torch.finfo(torch.float32).max)
        return cls(origins, directions, zeros, zeros, far, zeros[:, None, None].expand(-1, 2, 3))

    def __len__(self) -> int:
        return self.radii.shape[0]

    def __getitem__(self, index: slice | Tensor) -> "Cones":
        if isinstance(index, slice):
            return self._map(lambda values: values[index])
        return self._map(lambda values: values.index_select(0, index))  # far quicker than []

    @property
    def endless(self) -> Bool[Tensor, " rays"]:
        """Those that no crop has cut short."""
        return self.far == torch.finfo(torch.float32).max

    def to(self, device: torch.device) -> "Cones":
        return self._map(lambda values: values.to(device))

    def widths(self, t: Float[Tensor, " rays"]) -> Float[Tensor, " rays"]:
        """Each cone's footprint at t: the side of the square pixel that it stands for."""
        return self.radii * t / RADIUS_PER_WIDTH

    def shifted(self, pixels: Float[Tensor, "*rays 2"]) -> "Cones":
        """Aimed this many columns and rows further on."""
        shift = (pixels[..., None] * self.pixel_axes).sum(dim=-2)
        return replace(self, directions=self.directions + shift)

    def split(self, across: int, narrowing: float = 1.0) -> "Cones":
        """The `across` x `across` cones that tile each one's square, a square at a time."""
        parts = self._map(lambda values: values.repeat_interleave(across**2, dim=0))
        pixel_widths = self.pixel_axes.norm(dim=-1).prod(dim=-1).sqrt()
        pixels_wide = self.radii / (RADIUS_PER_WIDTH * pixel_widths)
        places = (square_grid(across, self.radii.device) + 0.5) / across - 0.5
        parts = parts.shifted((pixels_wide[:, None, None] * places).flatten(0, 1))
        return replace(parts, radii=parts.radii * (narrowing / across))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Cones":
        return Cones(*(change(getattr(self, field.name)) for field in fields(self)))
