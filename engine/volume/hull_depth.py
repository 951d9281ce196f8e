"""How deep points lie in the visual hull: a first shape for a network to learn."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from engine.geometry.bounds import Box
from engine.volume.limits import RESOLUTION, RayLimits

_INWARD, _OUTWARD = 7, 2  # cells over which depth is measured
_SLACK = 3.2  # cells by which the limits' hull, and a soft surface, swell the silhouettes
_FAR_SHARE = 0.15  # how often a cell far from the surface is drawn, beside one near it


class HullDepth:
    def __init__(self, limits: RayLimits, box: Box) -> None:
        hull = F.pad(limits.hull.float(), (1,) * 6)[None]
        depth, shrunk, grown = torch.zeros_like(hull), hull, hull
        for _ in range(_INWARD):
            depth, shrunk = depth + shrunk, -F.max_pool3d(-shrunk, 3, stride=1, padding=1)
        for _ in range(_OUTWARD):
            grown = F.max_pool3d(grown, 3, stride=1, padding=1)
            depth += grown - 1
        near = (depth > -_OUTWARD) & (depth < _INWARD)
        self._chances = torch.where(near, 1.0, _FAR_SHARE).flatten().double().cumsum(0)
        smooth = F.avg_pool3d(F.pad(depth, (1,) * 6, mode="replicate"), 3, stride=1)
        self._depth, self._cell = smooth[None] - _SLACK, box.longest / RESOLUTION
        self._lower = hull.new_tensor(box.lower) - self._cell

    def draw(
        self, noise: Float[Tensor, "points 4"]
    ) -> tuple[Float[Tensor, "points 3"], Float[Tensor, " points"]]:
        """From uniform noise: points, mostly near the surface, and their depths in cells."""
        shape = self._depth.shape[2:]
        cells = torch.searchsorted(self._chances, noise[:, 0] * self._chances[-1])
        places = torch.stack(torch.unravel_index(cells, shape), dim=-1) + noise[:, 1:]
        grid = (2 * places / places.new_tensor(shape) - 1).flip(-1).view(1, 1, 1, -1, 3)
        depths = F.grid_sample(self._depth, grid, padding_mode="border", align_corners=False)
        return self._lower + places * self._cell, depths.flatten()
