"""Parting a map into a few suns, which cast sharp shadows, and the soft light that is left."""

import functools
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from engine.lighting import maps
from engine.lighting.environment import Environment
from engine.lighting.lights import Source
from engine.lighting.sphere import SKY_ROWS, grid_directions, solid_angles

_RADIUS = math.radians(7)  # of the light that one sun gathers
_CEILING = 6.0  # times the map's mean radiance; what is dimmer stays soft
_LEAST_SHARE = 0.012  # of the map's light


@dataclass(frozen=True, slots=True)
class PartedMap:
    directions: Float[Tensor, "suns 3"]
    irradiances: Float[Tensor, "suns 3"]
    soft: Float[Tensor, "rows columns 3"]


@functools.lru_cache(maxsize=256)
def parted(source: Source, most: int) -> PartedMap:
    """At most this many suns. With the soft map they hold all of the light."""
    if isinstance(known := source[0], Environment):
        sky, times = known.sky.view(SKY_ROWS, -1, 3), maps.ROWS // SKY_ROWS
        enlarged = sky.repeat_interleave(times, 0).repeat_interleave(times, 1)
        return PartedMap(known.directions, known.irradiances, enlarged)
    picture = maps.small(source)
    directions = grid_directions(maps.ROWS, picture.device).view(-1, 3)
    angles = solid_angles(maps.ROWS, picture.device).reshape(-1)
    soft = picture.reshape(-1, 3).clone()
    grey = soft.mean(dim=-1)
    whole = float(grey @ angles)
    excess = (grey - _CEILING * whole / (4 * math.pi)).clamp_min(0)
    (bright,) = excess.nonzero(as_tuple=True)
    ways, powers = directions[bright], (excess * angles)[bright]
    near = (ways @ ways.T > math.cos(_RADIUS)).float()
    suns: list[Tensor] = []
    while len(suns) < most and len(bright):
        best, centre = (near @ powers).max(dim=0)
        if best < _LEAST_SHARE * whole:
            break
        (taken,) = (near[centre] * powers).nonzero(as_tuple=True)
        cells = bright[taken]
        light = soft[cells] * (excess[cells] / grey[cells])[:, None]
        way = F.normalize(powers[taken] @ ways[taken], dim=0)
        suns.append(torch.cat([way, angles[cells] @ light]))
        soft[cells] -= light
        powers[taken] = 0
    found = torch.stack(suns) if suns else soft.new_zeros(0, 6)
    return PartedMap(found[:, :3], found[:, 3:], soft.view(picture.shape))
