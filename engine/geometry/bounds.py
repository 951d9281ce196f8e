"""Where a scene is, judged from its cameras."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from engine.geometry.cameras import Camera, Vector
from engine.geometry.upright import level_up

_FAR_FROM_ORIGIN = 20  # spreads of the cameras


def as_vector(values: np.ndarray | Tensor) -> Vector:
    x, y, z = values.tolist()
    return x, y, z


@dataclass(frozen=True, slots=True)
class Box:
    lower: Vector
    upper: Vector

    @property
    def centre(self) -> Vector:
        return as_vector(np.add(self.lower, self.upper) / 2)

    @property
    def sides(self) -> Vector:
        return as_vector(np.subtract(self.upper, self.lower))

    @property
    def longest(self) -> float:
        return max(self.sides)

    def padded(self, margin: float) -> "Box":
        lower, upper = np.subtract(self.lower, margin), np.add(self.upper, margin)
        return Box(as_vector(lower), as_vector(upper))

    def moved(self, shift: Vector, times: float = 1.0) -> "Box":
        move = np.multiply(shift, times)
        return Box(as_vector(move + self.lower), as_vector(move + self.upper))

    def span(
        self, origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"]
    ) -> tuple[Float[Tensor, " rays"], Float[Tensor, " rays"]]:
        """The t at which each line enters and leaves. One that misses leaves before it enters."""
        corners = origins.new_tensor([self.lower, self.upper])[:, None]
        faces = (corners - origins) / directions.where(directions != 0, 1e-20)
        return faces.amin(dim=0).amax(dim=-1), faces.amax(dim=0).amin(dim=-1)

    def cell_counts(self, resolution: float) -> tuple[int, int, int]:
        """How many cubic cells cover the box, far faces included, at `resolution` per side."""
        # The slack covers a point that float32 rounds up into the next cell.
        x, y, z = (math.floor(side / self.longest * resolution + 0.01) + 1 for side in self.sides)
        return x, y, z

    def cell_centres(self, resolution: float, device: torch.device) -> Float[Tensor, "x y z 3"]:
        axes = [
            lower + (torch.arange(count, device=device) + 0.5) * (self.longest / resolution)
            for lower, count in zip(self.lower, self.cell_counts(resolution), strict=True)
        ]
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)


@dataclass(frozen=True, slots=True)
class Depths:
    """Of what a photo sees, along its camera's axis."""

    near: float
    typical: float
    points: tuple[Vector, ...] = field(default=(), compare=False)  # some of it, in the world


def up_direction(cameras: Sequence[Camera]) -> Vector:
    poses = np.array([camera.pose for camera in cameras])
    return as_vector(level_up(poses[:, :, 0], poses[:, :, 1]))


def typical_distance(cameras: Sequence[Camera], point: Vector) -> float:
    positions = np.array([camera.pose for camera in cameras])[:, :, 3]
    return float(np.median(np.linalg.norm(positions - point, axis=-1)))


def lines_of_sight(cameras: Sequence[Camera]) -> tuple[np.ndarray, np.ndarray]:
    """Their positions, and the unit vectors that they look along."""
    poses = np.array([camera.pose for camera in cameras])
    return poses[:, :, 3], -poses[:, :, 2]


def meeting_point(
    positions: np.ndarray, forwards: np.ndarray, depths: np.ndarray, pull: float
) -> np.ndarray:
    """The point nearest to every line, and with weight `pull` to these depths along them."""
    weights = np.eye(3) - (1 - pull) * forwards[:, :, None] * forwards[:, None, :]
    targets = np.einsum("nij,nj->i", weights, positions + depths[:, None] * forwards)
    return np.linalg.solve(weights.sum(axis=0), targets)


def half_view(cameras: Sequence[Camera]) -> float:
    """Half of a typical photo's longer side, in focal lengths."""
    return float(np.median([max(c.width / c.focal[0], c.height / c.focal[1]) / 2 for c in cameras]))


def working_origin(cameras: Sequence[Camera]) -> Vector:
    """Zero, unless the cameras are so far from it that float32 would blur them, as on a map."""
    positions = lines_of_sight(cameras)[0]
    middle, spread = positions.mean(axis=0), np.linalg.norm(positions.std(axis=0))
    return as_vector(middle * (np.linalg.norm(middle) > _FAR_FROM_ORIGIN * spread))
