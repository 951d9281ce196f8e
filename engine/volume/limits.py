"""Where along each ray a network is worth asking."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from engine.geometry.bounds import Box
from engine.geometry.cameras import Camera
from engine.geometry.cones import Cones
from engine.geometry.frustums import points_at
from engine.geometry.hull import Silhouette, carve

RESOLUTION = 80
_LOOKS = 96  # along a ray; under two cells apart, and the hull is at least three thick
_LEEWAY = 1.2  # fixed limits suit cameras up to this many times nearer or farther than the photos'


class RayLimits(nn.Module):
    hull: Tensor
    distances: Tensor  # the least and greatest from a photo's camera to the box's centre

    def __init__(
        self, box: Box, fixed: tuple[float, float] | None, distance: float, device: torch.device
    ) -> None:
        """With `fixed` near and far, only cameras that they do not suit are held to the hull."""
        super().__init__()
        self._box, self._fixed = box, fixed
        cells = box.cell_counts(RESOLUTION)
        self.register_buffer("hull", torch.ones(cells, dtype=torch.bool, device=device))
        self.register_buffer("distances", torch.full((2,), distance, device=device))

    def suit(self, cameras: Sequence[Camera]) -> None:
        """Keep fixed limits for these cameras, and any at about their distances."""
        distances = [math.dist([row[3] for row in c.pose], self._box.centre) for c in cameras]
        self.distances.copy_(self.distances.new_tensor([min(distances), max(distances)]))

    def confine(self, silhouettes: Sequence[Silhouette]) -> None:
        """Shrink from the box to the visual hull, with a cell to spare for wide cones."""
        hull = carve(self._box, RESOLUTION, silhouettes)
        self.hull.copy_(F.max_pool3d(hull[None], 3, stride=1, padding=1)[0] > 0)

    def forward(self, cones: Cones) -> Cones:
        """The same cones, cut short. One that meets nothing ends before it starts."""
        held = self.within(cones)
        near, far = held.near, held.far
        if self._fixed is not None:
            (start, end), (nearest, farthest) = self._fixed, self.distances
            distance = (cones.origins - near.new_tensor(self._box.centre)).norm(dim=-1)
            suited = (nearest / _LEEWAY <= distance) & (distance <= farthest * _LEEWAY)
            near = cones.near.clamp_min(start).where(suited, near)
            far = cones.far.clamp_max(end).where(suited, far)
        return replace(cones, near=near, far=far)

    def within(self, cones: Cones) -> Cones:
        """Cut to the hull, wherever they come from."""
        near, far = self._box.span(cones.origins, cones.directions)
        near, far = near.maximum(cones.near), far.minimum(cones.far)
        inside = (near < far).nonzero()[:, 0]
        near[inside], far[inside] = self._within_hull(cones[inside], near[inside], far[inside])
        return replace(cones, near=near, far=far)

    def _within_hull(self, cones: Cones, near: Tensor, far: Tensor) -> tuple[Tensor, Tensor]:
        gap = (far - near) / _LOOKS
        t = near[:, None] + gap[:, None] * (torch.arange(_LOOKS, device=near.device) + 0.5)
        places = points_at(cones, t) - near.new_tensor(self._box.lower)
        last = near.new_tensor(self.hull.shape) - 1
        cells = (places * (RESOLUTION / self._box.longest)).clamp_min(0).minimum(last).long()
        empty = ~self.hull[cells.unbind(dim=-1)]
        first_met = t.masked_fill(empty, torch.inf).amin(dim=-1)
        last_met = t.masked_fill(empty, -torch.inf).amax(dim=-1)
        return near.maximum(first_met - gap), far.minimum(last_met + gap)
