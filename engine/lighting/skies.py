"""The built-in environment maps, painted from formulas. Each lights white to about white."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from engine.geometry.cameras import Vector
from engine.lighting.lights import SkyName
from engine.lighting.sphere import grid_directions, solid_angles

_ROWS = 256
_HAZE, _GROUND_HAZE = 0.3, 0.03  # the heights over which the horizon's colour fades


@dataclass(frozen=True, slots=True)
class _Glow:
    azimuth: float  # degrees, as are the next two
    elevation: float
    radius: float
    irradiance: Vector


@dataclass(frozen=True, slots=True)
class _Sky:
    zenith: Vector
    horizon: Vector
    ground: Vector
    glows: tuple[_Glow, ...] = ()


_SKIES: dict[SkyName, _Sky] = {
    "noon": _Sky(
        (0.1, 0.22, 0.55),
        (0.5, 0.6, 0.72),
        (0.12, 0.11, 0.09),
        (_Glow(-20, 52, 1.5, (3.0, 2.75, 2.3)), _Glow(-20, 52, 20, (0.1, 0.1, 0.1))),
    ),
    "sunset": _Sky(
        (0.07, 0.11, 0.3),
        (0.5, 0.3, 0.26),
        (0.05, 0.035, 0.035),
        (_Glow(10, 15, 1.5, (3.6, 1.7, 0.55)), _Glow(10, 12, 28, (0.6, 0.22, 0.05))),
    ),
    "overcast": _Sky((1.0, 1.02, 1.08), (0.5, 0.52, 0.56), (0.12, 0.12, 0.11)),
    "studio": _Sky(
        (0.05, 0.05, 0.055),
        (0.09, 0.09, 0.1),
        (0.04, 0.04, 0.04),
        (
            _Glow(-10, 42, 7, (2.4, 2.2, 1.9)),
            _Glow(-120, 20, 14, (0.5, 0.6, 0.8)),
            _Glow(120, 35, 5, (1.1, 1.1, 1.2)),
        ),
    ),
}


def paint(name: SkyName) -> Float[Tensor, "rows columns 3"]:
    sky, cpu = _SKIES[name], torch.device("cpu")
    directions, angles = grid_directions(_ROWS, cpu), solid_angles(_ROWS, cpu)
    zenith, horizon, ground = directions.new_tensor([sky.zenith, sky.horizon, sky.ground])
    height = directions[..., 2:]
    haze = torch.where(height > 0, -height / _HAZE, height / _GROUND_HAZE).exp()
    picture = torch.lerp(torch.where(height > 0, zenith, ground), horizon, haze)
    for glow in sky.glows:
        azimuth, elevation = math.radians(glow.azimuth), math.radians(glow.elevation)
        level = math.cos(elevation)
        centre = (level * math.cos(azimuth), level * math.sin(azimuth), math.sin(elevation))
        falloff = 2 * (directions @ height.new_tensor(centre) - 1) / math.radians(glow.radius) ** 2
        shape = falloff.clamp_min(-40).exp()
        picture += (shape / (shape * angles).sum())[..., None] * height.new_tensor(glow.irradiance)
    return picture
