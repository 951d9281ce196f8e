"""Which of a picture's pixels to render, and in what order."""

import math
from dataclasses import replace

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from engine.geometry.cameras import Camera
from engine.geometry.cones import RADIUS_PER_WIDTH
from engine.jobs import Slices
from engine.models.protocol import Model, Sparse

_BAND_ROWS = 96
_TILE = 8  # pixels on a side
_FEWEST_CHUNKS = 4  # in a smaller picture, looking for clear tiles costs what it saves


def pixels_to_render(model: Model, camera: Camera, cone: float) -> Slices[Int[Tensor, " pixels"]]:
    """Counted a row at a time. The rest are surely clear."""
    count = camera.width * camera.height
    indices = _in_bands(torch.arange(count, device=model.device).view(camera.height, -1))
    if count < _FEWEST_CHUNKS * model.chunk_size or not (isinstance(model, Sparse) and model.culls):
        return indices
    met = yield from _tiles_met(model, camera, cone)
    met = met.repeat_interleave(_TILE, dim=0).repeat_interleave(_TILE, dim=1)
    return indices[_in_bands(met[: camera.height, : camera.width])]


def _in_bands(picture: Tensor) -> Tensor:
    """A column of a band at a time. Chunks are then squarish, and read less of a model's grids."""
    return torch.cat([band.T.flatten() for band in picture.split(_BAND_ROWS)])


def _tiles_met(model: Sparse, camera: Camera, cone: float) -> Slices[Bool[Tensor, "rows columns"]]:
    counts = [math.ceil(side / _TILE) for side in (camera.height, camera.width)]
    places = torch.ones(counts, device=model.device).nonzero().flip(-1)
    caster, met = model.scene.caster(camera.shrunk(_TILE), model.device), []
    for some in places.split(model.chunk_size):
        tiles = caster.cast(some, model.scene.near)
        # A square that holds all of the tile's cones, however a lens stretches or skews it.
        widths = tiles.pixel_axes.norm(dim=-1).sum(dim=-1) * ((1 + cone / _TILE) / math.sqrt(2))
        met.append(model.may_meet(replace(tiles, radii=widths * RADIUS_PER_WIDTH)))
        yield
    return torch.cat(met).view(counts)
