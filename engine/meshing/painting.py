"""The colour or material at points on a surface, from short cones aimed at them."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from engine.colour import linear_to_srgb, straight
from engine.geometry.cameras import Camera
from engine.geometry.cones import RADIUS_PER_WIDTH, Cones
from engine.jobs import Job, Progress, Slices, reporting
from engine.lighting.staging import Staging
from engine.models.protocol import Model, Relightable
from engine.rendering.chunks import in_fitting_parts

_BEFORE, _BEHIND = 2.5, 12.0  # cells either side of the surface, for which a cone looks
_FAINTEST = 0.02


def paint(
    model: Model,
    points: Float[Tensor, "points 3"],
    normals: Float[Tensor, "points 3"],
    cameras: Sequence[Camera],
    cell: float,
    width: float,
) -> Job[Float[Tensor, "points 4"]]:
    """sRGB colour or albedo, then roughness. Each is an average over about this `width`.

    Colour is true only from where photos were taken, so it is seen from the best of `cameras`.
    """
    scene, values = model.scene, points.new_empty(len(points), 5)
    eyes = points.new_tensor(
        [[row[3] for row in c.from_origin(scene.origin).pose] for c in cameras]
    )

    def look(span: slice) -> Slices[None]:
        outwards = F.normalize(normals[span], dim=-1)
        if cameras and not isinstance(model, Relightable):
            ways = F.normalize(eyes - points[span, None], dim=-1)
            best = (ways @ outwards[..., None]).argmax(dim=1, keepdim=True)
            outwards = ways.gather(1, best.expand(-1, 1, 3))[:, 0]
        cones = _aimed(points[span], outwards, scene.distance, cell, width)
        values[span] = yield from _look(model, cones)

    size = model.chunk_size
    for start in range(0, len(points), size):
        progress = Progress("Painting", start / len(points))
        yield progress
        yield from reporting(
            in_fitting_parts(model, start, min(start + size, len(points)), look), progress
        )
    # Where the surface was closed over nothing, the point before stands in.
    found = values[:, 4] > _FAINTEST
    indices = (torch.arange(len(values), device=values.device) * found).cummax(dim=0).values
    return values[indices.clamp_min(found.byte().argmax()), :4]


def _aimed(points: Tensor, outwards: Tensor, distance: float, cell: float, width: float) -> Cones:
    rays = Cones.rays(points + distance * outwards, -outwards)
    # Any two axes across each will do; NDC takes a cone's size from them.
    across = F.normalize(
        torch.linalg.cross(outwards, outwards.roll(1, -1) * outwards.new_tensor([1, -2, 3])), dim=-1
    )
    axes = torch.stack([across, torch.linalg.cross(outwards, across)], dim=1) * (width / distance)
    return replace(
        rays,
        radii=rays.radii + RADIUS_PER_WIDTH * width / distance,
        near=rays.near + max(distance - _BEFORE * cell, 0),
        far=rays.near + distance + _BEHIND * cell,
        pixel_axes=axes,
    )


def _look(model: Model, cones: Cones) -> Slices[Float[Tensor, "rays 5"]]:
    """The same four values, and opacity."""
    if isinstance(model, Relightable):
        sight = yield from model.look(cones, False)
        pixels = yield from sight.shade("albedo", Staging(()))
        roughness = straight((yield from sight.shade("roughness", Staging(()))))[:, :1]
    else:
        pixels = yield from model.render(cones, "colour", False)
        roughness = torch.ones_like(pixels[:, :1])
    colours = straight(pixels)
    colours = linear_to_srgb(colours) if model.scene.colour_space == "linear" else colours
    return torch.cat([colours, roughness, pixels[:, 3:]], dim=-1)
