"""The light at one surface point, direction by direction, as NeRV's figures draw it."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from engine.geometry.cones import square_grid
from engine.lighting.beams import Beams, Surface, radiance
from engine.lighting.direct import DirectLight
from engine.lighting.lights import point_lights
from engine.lighting.staging import Staging
from engine.lighting.tables import RayLights

_LAMP_RADIUS = math.radians(7)  # a point light has none, so it is drawn as a disc of this


@dataclass(frozen=True, slots=True)
class Dome:
    """The hemisphere above a point, as a disc of equal areas with the normal at its centre."""

    directions: Float[Tensor, "size*size 3"]
    coverage: Float[Tensor, " size*size"]  # of each pixel by the disc

    @classmethod
    def above(cls, normal: Tensor, right: Tensor, up: Tensor, size: int) -> "Dome":
        """The disc's axes are as near to `right` and `up` as they can be."""
        x, y = ((square_grid(size, normal.device) + 0.5) * (2 / size) - 1).unbind(dim=-1)
        radii = torch.hypot(x, y)
        heights = 1 - radii.clamp_max(0.99).square()
        level = (1 - heights.square()).sqrt() / radii.clamp_min(1e-9)
        across = torch.linalg.cross(up, normal) + right - normal * (right @ normal)
        across = F.normalize(across + 1e-6 * torch.linalg.cross(right, normal), dim=0)
        frame = torch.stack([across, torch.linalg.cross(normal, across), normal])
        directions = torch.stack([x * level, -y * level, heights], dim=-1) @ frame
        return cls(directions, ((1 - radii) * size / 2 + 0.5).clamp(0, 1))


def direct_radiance(
    surface: Surface,
    directions: Float[Tensor, "beams 3"],
    openness: Float[Tensor, " beams"],
    direct: DirectLight,
    staging: Staging,
) -> Float[Tensor, "beams 3"]:
    rig = staging.lights or ()
    apart = math.sqrt(2 * math.pi / len(directions))
    light = direct.distant(rig, directions, apart) * openness[:, None]
    if points := tuple(point_lights(rig)):
        lamps = direct.from_lamps(surface, RayLights(direct.lighting([points])), staging.visibility)
        discs = (directions @ lamps.directions[0].T > math.cos(_LAMP_RADIUS)).float()
        light += discs @ (lamps.light * lamps.seen[..., None])[0] / (math.pi * _LAMP_RADIUS**2)
    return light


def brdf_values(surface: Surface, directions: Float[Tensor, "beams 3"]) -> Float[Tensor, "beams 3"]:
    """The BRDF times the cosine, towards the viewer, of light from each direction."""
    copies = surface[directions.new_zeros(len(directions), dtype=torch.long)]
    white = Beams(
        directions[:, None], directions.new_ones(1, 3), directions.new_ones(len(copies), 1)
    )
    return radiance(copies, [white])
