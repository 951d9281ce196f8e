"""Rays that leave a surface, marched through the density grids."""

from dataclasses import replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from engine.devices import CPU_RAYS
from engine.geometry.cones import RADIUS_PER_WIDTH, Cones
from engine.lighting.beams import Surface
from engine.scene import Scene
from engine.volume.density import DensityField, Marching, Trace

_SLANTEST = 0.25  # a ray at a smaller cosine to the normal starts no farther along
_APEX = 8.0  # lengths of the box behind the surface; a cone from so far is nearly a cylinder


class SurfaceRays:
    """They are as wide as the cones that found the surface, so shadows are filtered as it is."""

    def __init__(self, field: DensityField, marching: Marching, lift: float, scene: Scene) -> None:
        """Where only part of the scene is relit, light comes from just beyond that part."""
        self._scene = scene
        self._field, self._marching, self._lift = field, marching, lift
        self._space = field.grid.space

    @torch.no_grad()
    def transmit(
        self, surface: Surface, directions: Float[Tensor, "rays 3"], distances: Tensor
    ) -> Float[Tensor, " rays"]:
        size = CPU_RAYS if directions.is_cpu else len(directions)
        spans = (slice(start, start + size) for start in range(0, len(surface), size))
        traces = (self._march(surface[at], directions[at], distances[at]) for at in spans)
        return (1 - torch.cat([trace.opacity for trace in traces])).clamp_min(0)

    @torch.no_grad()
    def cast(
        self, surface: Surface, directions: Float[Tensor, "rays 3"]
    ) -> tuple[Bool[Tensor, " rays"], Float[Tensor, "rays 3"]]:
        """Whether each ray is stopped, and if so where."""
        trace = self._march(surface, directions, torch.full_like(surface.widths, torch.inf))
        travelled = trace.depth - _APEX * self._space.box.longest
        return trace.opacity > 0.5, surface.points + directions * travelled[:, None]

    def _march(self, surface: Surface, directions: Tensor, distances: Tensor) -> Trace:
        longest = self._space.box.longest
        apex = _APEX * longest
        # A surface is a few cells thick. Going on along the ray leaves shadows where they are,
        # as moving out along the normal would not.
        thickness = surface.widths.clamp(longest / self._field.finest, self._space.widest * longest)
        slant = (directions * surface.normals) @ directions.new_ones(3)
        cones = replace(
            Cones.rays(surface.points - apex * directions, directions),
            radii=surface.widths * (RADIUS_PER_WIDTH / apex),
            near=apex + self._lift * thickness / slant.clamp_min(_SLANTEST),
            far=apex + distances.clamp_max(apex),
        )
        if (relit := self._scene.relit) is not None:
            cones = relit.cut(cones, self._scene.origin)
        return self._field.trace_inference(cones, self._marching, resample=False)
