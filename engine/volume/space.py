"""Grid space, and cones in the form that kernels take them."""

import torch
from jaxtyping import Float
from torch import Tensor

from engine.geometry.bounds import Box
from engine.geometry.cones import Cones
from engine.kernels.space import ConeArrays, SpaceArrays

_FARTHEST = 1.99  # of a contracted point from the centre, in radii of the ball


class GridSpace:
    """A box scaled to a longest side of 1, and the range of footprints resolved in it."""

    def __init__(
        self,
        box: Box,
        narrowest: float,
        widest: float,
        device: torch.device,
        distance: float | None = None,
    ) -> None:
        """The two footprints are given in world units, and kept in grid units.

        Given the `distance` of typical surfaces, `box` is a cube, and the world beyond its ball is
        contracted into a space twice as wide.
        """
        self.box = box if distance is None else box.padded(box.longest / 2)
        self.device, self.distance = device, distance
        # Plain floats: NumPy's would have every kernel compiled again, in double precision.
        self.scale = 1 / float(self.box.longest)
        self.nearness = 1 / float(distance) if distance else 0.0
        self.narrowest, self.widest = float(narrowest) * self.scale, float(widest) * self.scale
        extent = [side * self.scale for side in self.box.sides]
        rows = [self.box.lower, extent, (1, 0, 0), (0, 1, 0), (0, 0, 1)]
        self.frame = torch.tensor(rows, dtype=torch.float32, device=device)
        self.arrays = SpaceArrays(
            self.frame, self.scale, self.narrowest, self.widest, self.nearness
        )

    def cell_centres(self, resolution: float) -> Float[Tensor, "x y z 3"]:
        """Where they are in the world. Those past infinity, in the corners, are not a number."""
        points = self.box.cell_centres(resolution, self.device)
        if self.distance is None:
            return points
        centre = points.new_tensor(self.box.centre)
        radii = (points - centre).norm(dim=-1, keepdim=True) * (4 * self.scale)
        growth = (1 / (radii * (2 - radii.clamp_max(_FARTHEST)))).where(radii > 1, 1.0)
        return centre + (points - centre) * growth.where(radii < 2 + 4 / resolution, torch.nan)

    def follow(self, matrix: Float[Tensor, "3 3"], shift: Float[Tensor, "3"]) -> None:
        """From now on, show at x what was at `matrix @ x + shift`."""
        self.frame[0] = torch.linalg.solve(matrix, self.frame[0] - shift)
        self.frame[2:] = self.frame[2:] @ matrix


def cone_arrays(cones: Cones) -> ConeArrays:
    parts = (cones.origins, cones.directions, cones.radii, cones.near, cones.far)
    return ConeArrays(*(part.detach().contiguous() for part in parts))
