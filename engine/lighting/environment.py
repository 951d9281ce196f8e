"""Distant light as it is recovered from photos: a soft sky, and a few suns."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from engine.lighting.sphere import (
    SKY_CELLS,
    SKY_ROWS,
    grid_directions,
    look_up,
    seamless,
    solid_angles,
)

_PICTURE_ROWS = 384
_SUN_RADIUS = math.radians(1.5)  # as it is drawn


@dataclass(frozen=True, slots=True, eq=False)
class Environment:
    """Immutable, and on the CPU. Directions are a map's, with z up."""

    sky: Float[Tensor, "cells 3"]  # radiance
    directions: Float[Tensor, "suns 3"]
    irradiances: Float[Tensor, "suns 3"]

    @classmethod
    def even(cls) -> Self:
        return cls(torch.ones(SKY_CELLS, 3, device="cpu"), *torch.zeros(2, 0, 3, device="cpu"))

    @classmethod
    def restored(cls, saved: Float[Tensor, "rows 3"]) -> Self:
        """Raises ValueError if these are not what `saved` gives."""
        if saved.shape[1:] != (3,) or len(saved) < SKY_CELLS or len(saved) % 2:
            raise ValueError("the environment is not a sky and some suns")
        suns = saved[SKY_CELLS:].float().view(-1, 2, 3)
        return cls(saved[:SKY_CELLS].float().clone(), suns[:, 0].clone(), suns[:, 1].clone())

    @property
    def saved(self) -> Float[Tensor, "rows 3"]:
        return torch.cat(
            [self.sky, torch.stack([self.directions, self.irradiances], 1).view(-1, 3)]
        )

    def picture(self, rows: int = _PICTURE_ROWS) -> Float[Tensor, "rows 2*rows 3"]:
        """As an equirectangular map, which holds the same light."""
        ways, angles = grid_directions(rows, self.sky.device), solid_angles(rows, self.sky.device)
        closed = seamless(self.sky.T.reshape(1, 3, SKY_ROWS, -1))
        soft = look_up(closed, ways.view(1, -1, 3)).view(ways.shape)
        radius = max(_SUN_RADIUS, 1.5 * math.pi / rows)
        discs = F.relu(ways @ self.directions.T - math.cos(radius))
        return soft + discs / torch.einsum("rcs,rc->s", discs, angles) @ self.irradiances
