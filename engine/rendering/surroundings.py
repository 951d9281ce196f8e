"""Pictures of the light at the surface under a pixel."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import UInt8
from torch import Tensor

from engine.colour import linear_to_srgb
from engine.geometry.bounds import as_vector
from engine.geometry.cameras import Vector
from engine.geometry.cones import Cones
from engine.jobs import Slices
from engine.lighting.sight import edited
from engine.lighting.spheres import Dome, brdf_values, direct_radiance
from engine.lighting.staging import Staging
from engine.models.protocol import Model, Relightable
from engine.rendering.pictures import to_bytes

SIZE = 64
_SLOW_SIZE, _SLOW_SECONDS = 32, 1e-4  # for a model that takes longer than this for a ray
_DIRECTIONS_AT_ONCE = 512
SPHERES = ("Visibility", "Direct light", "Indirect light", "BRDF")


@dataclass(frozen=True, slots=True, eq=False)
class Surroundings:
    pictures: UInt8[np.ndarray, "spheres size size 4"]  # in the order of `SPHERES`
    albedo: Vector
    roughness: float
    # The irradiance of the point by each kind of light, as a mean of red, green and blue.
    direct: float
    indirect: float


@torch.no_grad()
def surroundings(model: Model, cone: Cones, staging: Staging) -> Slices[Surroundings | None]:
    """None if the cone meets no surface, or the model has none."""
    if not isinstance(model, Relightable):
        return None
    surface = (yield from model.look(cone, False)).main_surface()
    if surface is None:
        return None
    surface, size = (
        edited(surface, staging),
        _SLOW_SIZE if model.seconds_per_ray > _SLOW_SECONDS else SIZE,
    )
    right, down = F.normalize(cone.pixel_axes[0], dim=-1)
    dome = Dome.above(surface.normals[0], right, -down, size)
    ways, pieces = dome.directions, []
    for some in ways.split(_DIRECTIONS_AT_ONCE):
        pieces.append(model.direct.openness(surface, some[None], staging.visibility)[0])
        yield
    openness = torch.cat(pieces)
    direct = direct_radiance(surface, ways, openness, model.direct, staging)
    indirect = torch.zeros_like(direct)
    if staging.bounce:
        indirect = yield from model.bounced_along(surface, ways, staging)
    brdf = brdf_values(surface, ways)
    lights = (_toned(values, dome.coverage) for values in (direct, indirect, brdf))
    colours = torch.stack([openness[:, None].expand(-1, 3), *lights])
    pictures = torch.cat([colours, dome.coverage.expand(len(colours), -1)[..., None]], dim=-1)
    pictures = pictures.view(-1, size, size, 4).movedim(3, 1)
    pictures = F.interpolate(pictures, (SIZE, SIZE), mode="bilinear").movedim(1, 3)
    # Every pixel of the disc covers the same solid angle.
    weights = (ways @ surface.normals[0]) * dome.coverage * (2 * math.pi / dome.coverage.sum())
    return Surroundings(
        to_bytes(pictures).cpu().numpy(),
        as_vector(surface.albedo[0]),
        float(surface.roughness),
        float(weights @ direct.mean(dim=-1)),
        float(weights @ indirect.mean(dim=-1)),
    )


def _toned(values: Tensor, coverage: Tensor) -> Tensor:
    """Each sphere has its own exposure, set by all but its few brightest directions."""
    peaks = values.amax(dim=-1)
    bright = torch.maximum(peaks[coverage > 0].quantile(0.9), 0.01 * peaks.max()).clamp_min(1e-12)
    return linear_to_srgb(values / (peaks[:, None] + bright))
