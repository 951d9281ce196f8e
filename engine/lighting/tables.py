"""Rigs as tensors: a few lamps, and a sky on NeRV's 12 x 24 grid."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from engine.errors import InputError
from engine.lighting import maps
from engine.lighting.lights import AmbientLight, MapLight, Rig, point_lights
from engine.lighting.sphere import SKY_CELLS, SKY_ROWS, turned
from engine.lighting.suns import parted

if TYPE_CHECKING:  # a scene is made from a pyramid, which holds one of these
    from engine.scene import Scene

_CPU = torch.device("cpu")


class Lighting:
    """A lamp is a point light, or a sun taken from a map. Short rigs are filled with dark ones."""

    def __init__(
        self, rigs: Sequence[Rig], suns: int, scene: "Scene", device: torch.device
    ) -> None:
        """Each map gives at most `suns` lamps. Positions are measured from the scene's origin."""
        gain = scene.light_gain
        self.rigs = tuple(rigs)
        try:
            lamps = [_lamps(rig, suns, scene) for rig in rigs]
            distant = [tuple(each for each in rig if each.type != "point") for rig in rigs]
            skies = [
                _sky(lights, suns) for lights in distant[: 1 if len({*distant}) == 1 else None]
            ]
        except ValueError as error:  # a map was read once, and has gone since
            raise InputError(f"A light is broken: {error}.") from error
        table = pad_sequence(lamps, batch_first=True).to(device)
        # A place is a position followed by 1, or a direction followed by 0.
        self.places: Float[Tensor, "rigs lamps 4"] = table[..., :4].contiguous()
        self.powers: Float[Tensor, "rigs lamps 3"] = table[..., 4:] * gain
        radiances = torch.stack(skies)
        # There is only one if all the rigs share it.
        self.skies: Float[Tensor, "rigs cells 3"] | None = (
            (radiances * gain).to(device) if radiances.any() else None
        )


@dataclass(frozen=True, slots=True)
class RayLights:
    """The rig that lights each of some rays or points."""

    lighting: Lighting
    rigs: Int[Tensor, " rays"] | None = None  # None if there is only one

    def __getitem__(self, index: slice | Tensor) -> "RayLights":
        return self if self.rigs is None else RayLights(self.lighting, self.rigs[index])

    def own(self, table: Float[Tensor, "rigs count _"]) -> Float[Tensor, "*rays count _"]:
        """Each ray's row of one of the lighting's tables, or the one row that all share."""
        if self.rigs is None or len(table) == 1:
            return table[0]
        return table.index_select(0, self.rigs)


def _lamps(rig: Rig, suns: int, scene: "Scene") -> Float[Tensor, "lamps 7"]:
    points = [
        (*np.subtract(light.position, scene.origin), 1, *light.intensity)
        for light in point_lights(rig)
    ]
    rows = [torch.tensor(points, dtype=torch.float32, device=_CPU).view(-1, 7)]
    for light in rig:
        if isinstance(light, MapLight):
            found = parted(light.source, suns)
            places = F.pad(scene.from_sky(turned(found.directions, light.rotation_degrees)), (0, 1))
            rows.append(torch.cat([places, found.irradiances * light.scale], dim=-1))
    return torch.cat(rows)


def _sky(lights: Rig, suns: int) -> Float[Tensor, "cells 3"]:
    total = torch.zeros(SKY_CELLS, 3, device=_CPU)
    for light in lights:
        if isinstance(light, AmbientLight):
            total += total.new_tensor(light.radiance)
        elif isinstance(light, MapLight):
            total += light.scale * _on_grid(parted(light.source, suns).soft, light.rotation_degrees)
    return total


@functools.lru_cache(maxsize=256)
def _on_grid(picture: Tensor, degrees: float) -> Float[Tensor, "cells 3"]:
    whole, part = divmod(degrees % 360 / 360 * picture.shape[1], 1)
    before, after = (picture.roll(-int(whole) - more, dims=1) for more in (0, 1))
    return maps.resampled(torch.lerp(before, after, part), SKY_ROWS).reshape(-1, 3)
