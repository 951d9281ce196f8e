"""The grid that lets cones skip empty space."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from engine.geometry.cameras import Camera
from engine.geometry.cones import Cones
from engine.geometry.hull import Silhouette, carve
from engine.geometry.subject import vouched_for
from engine.jobs import Slices
from engine.kernels.density import DensityArrays
from engine.kernels.occupancy import OccupancyArrays, find_occupied, first_touch, widen_clearance
from engine.volume.space import GridSpace, cone_arrays

_HULL_RESOLUTION, _SEEN_RESOLUTION = 96, 56
_MOST_DIVISIONS = 3  # of a cell, to look for density in
_FARTHEST = 16  # cells; a longer skip saves little and costs more to find
# Kernels hold the GIL, so on a CPU a launch stays short enough for a window to keep moving.
_CPU_CELLS_PER_LAUNCH = 16_384


class Occupancy(nn.Module):
    allowed: Tensor  # cells that may ever hold density
    clearance: Tensor

    def __init__(self, space: GridSpace, resolution: int, reach: float) -> None:
        super().__init__()
        self.space, self.resolution, self.reach = space, resolution, reach
        allowed = torch.ones(
            space.box.cell_counts(resolution), dtype=torch.bool, device=space.device
        )
        self.register_buffer("allowed", allowed)
        self.register_buffer("clearance", torch.zeros_like(allowed, dtype=torch.uint8))

    @property
    def arrays(self) -> OccupancyArrays:
        return OccupancyArrays(self.clearance, float(self.resolution), self.reach)

    def touching_widths(self, cones: Cones) -> Float[Tensor, " rays"]:
        """Each cone's width in grid space where it first nears density; negative if never."""
        widths = torch.empty_like(cones.radii)
        first_touch(self.space.arrays, self.arrays, cone_arrays(cones), widths)
        return widths

    def confine(self, silhouettes: Sequence[Silhouette]) -> None:
        """Keep density inside the visual hull, and where enough views see it, for good."""
        # A rough hull will do, since pruning soon tightens it.
        merge = math.ceil(self.resolution / _HULL_RESOLUTION)
        hull = carve(self.space.box, self.resolution / merge, silhouettes) > 0
        self.mark(self.allowed.copy_(self._refined(hull, merge)))

    def confine_to_views(
        self, cameras: Sequence[Camera], distance: float, clear: Sequence[float]
    ) -> None:
        """Keep density to where the photos can vouch for it, for good.

        Within each camera's `clear` depth it starts with none, though surfaces may grow there.
        """
        merge = math.ceil(self.resolution / _SEEN_RESOLUTION)
        centres = self.space.cell_centres(self.resolution / merge)
        real = centres[..., 0].isfinite()
        seen, close = torch.zeros_like(real), torch.zeros_like(real)
        seen[real], close[real] = vouched_for(centres[real], cameras, distance, clear)
        # A cell to spare, since only their centres were tried.
        seen, close = F.max_pool3d(torch.stack([seen, close]).float(), 3, stride=1, padding=1) > 0
        self.allowed.copy_(self._refined(seen, merge))
        self.mark(self._refined(seen & ~close if (seen & ~close).any() else seen, merge))

    def _refined(self, rough: Bool[Tensor, "x y z"], merge: int) -> Tensor:
        for axis, cells in enumerate(self.allowed.shape):
            rough = rough.repeat_interleave(merge, dim=axis).narrow(axis, 0, cells)
        return rough

    def refresh(self, field: DensityArrays, finest: float, least_density: float) -> Slices[None]:
        """Keep the cells that reach `least_density`, given a field of resolution `finest`.

        Only cells in or beside occupied ones are tried: no other has had a gradient.
        """
        cells = (self.allowed & (self.clearance <= 1)).nonzero()
        corners = cells.float().contiguous()
        found = torch.empty(len(cells), dtype=torch.uint8, device=cells.device)
        chunk = _CPU_CELLS_PER_LAUNCH if cells.is_cpu else max(len(cells), 1)
        divisions = min(max(round(finest / self.resolution), 1), _MOST_DIVISIONS)
        for start in range(0, len(cells), chunk):
            find_occupied(
                self.space.arrays,
                field,
                corners[start : start + chunk],
                float(self.resolution),
                divisions,
                math.log(least_density),
                found[start : start + chunk],
            )
            yield
        occupied = torch.zeros_like(self.allowed)
        occupied[cells.unbind(dim=-1)] = found.bool()
        # With nothing left, no cone would ever have a gradient again.
        if occupied.any():
            self.mark(occupied)

    def mark(self, occupied: Bool[Tensor, "x y z"]) -> None:
        """Set each cell's clearance from these."""
        x, y, z = occupied.shape
        before = (~occupied).to(torch.uint8) * _FARTHEST
        for shape in ((x * y, z, 1), (x, y, z), (1, x, y * z)):
            after = torch.empty_like(before)
            widen_clearance(before.view(shape), after.view(shape))
            before = after
        self.clearance.copy_(before)
