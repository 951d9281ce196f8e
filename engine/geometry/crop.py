"""A box, perhaps turned, outside which nothing is shown or exported."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float
from torch import Tensor

from engine.geometry.bounds import Box, as_vector
from engine.geometry.cameras import Vector
from engine.geometry.cones import Cones
from engine.geometry.upright import compass

_NEARLY_UPRIGHT = math.cos(math.radians(4))
_THINNEST = 0.01  # as a share of the longest side


@dataclass(frozen=True, slots=True)
class Crop:
    centre: Vector
    sides: Vector
    axes: tuple[Vector, Vector, Vector] = ((1, 0, 0), (0, 1, 0), (0, 0, 1))  # one for each side

    def __post_init__(self) -> None:
        if not (min(self.sides) > 0 and (np.abs([self.centre, self.sides]) < 1e12).all()):
            raise ValueError("a crop's sides must be above zero, and all its numbers finite")
        axes = np.array(self.axes)
        if not (np.allclose(axes @ axes.T, np.eye(3), atol=1e-3) and np.linalg.det(axes) > 0):
            raise ValueError("a crop's axes must be the rows of a rotation")

    @classmethod
    def around(cls, box: Box, up: Vector, ball: bool = False) -> Self:
        """Upright, and holding the box, or only the `ball` that a cube stands for."""
        nearest = np.round(up)
        # A scene that was built along its axes keeps them.
        snaps = np.abs(nearest).sum() == 1 and nearest @ up > _NEARLY_UPRIGHT
        axes = compass(nearest if snaps else up)
        return cls(box.centre, box.sides if ball else as_vector(abs(axes) @ box.sides), _rows(axes))

    def points(self, places: Float[np.ndarray, "*count 3"]) -> Float[np.ndarray, "*count 3"]:
        """In the world, from places that run from -1 to 1 along each side."""
        return places * np.divide(self.sides, 2) @ np.array(self.axes) + self.centre

    def corners(self) -> Float[np.ndarray, "8 3"]:
        """Two share an edge if their indices differ in one bit."""
        return self.points(np.array(list(itertools.product((-1, 1), repeat=3))))

    def bounds(self) -> Box:
        corners = self.corners()
        return Box(as_vector(corners.min(axis=0)), as_vector(corners.max(axis=0)))

    def pushed(self, axis: int, way: int, length: float) -> Self:
        """With the face on the `way` side, 1 or -1, moved outwards."""
        sides = list(self.sides)
        sides[axis] = max(sides[axis] + length, _THINNEST * max(sides))
        shift = np.multiply(self.axes[axis], way * (sides[axis] - self.sides[axis]) / 2)
        return replace(
            self, centre=as_vector(shift + self.centre), sides=as_vector(np.array(sides))
        )

    def turned(self, angle: float) -> Self:
        """Anticlockwise about its third axis."""
        cos, sin = math.cos(angle), math.sin(angle)
        return replace(
            self, axes=_rows(np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) @ self.axes)
        )

    def inwardness(
        self, points: Float[Tensor, "points 3"], origin: Vector
    ) -> Float[Tensor, " points"]:
        """1 at the centre, 0 on a face, and negative outside. They are measured from `origin`."""
        return 1 - (self._within(points, origin).abs() * (2 / points.new_tensor(self.sides))).amax(
            dim=-1
        )

    def cut(self, cones: Cones, origin: Vector) -> Cones:
        """The parts inside it of cones that are measured from `origin`."""
        ways = cones.directions @ cones.origins.new_tensor(self.axes).T
        half = np.divide(self.sides, 2)
        box = Box(as_vector(-half), as_vector(half))
        enters, leaves = box.span(self._within(cones.origins, origin), ways)
        near, far = cones.near.maximum(enters), cones.far.minimum(leaves)
        missed = near >= far
        return replace(cones, near=cones.near.where(missed, near), far=far.masked_fill(missed, 0))

    def _within(self, points: Tensor, origin: Vector) -> Tensor:
        centre = points.new_tensor(np.subtract(self.centre, origin).tolist())
        return (points - centre) @ points.new_tensor(self.axes).T


def _rows(axes: np.ndarray) -> tuple[Vector, Vector, Vector]:
    x, y, z = (as_vector(row + 0.0) for row in axes)
    return x, y, z
