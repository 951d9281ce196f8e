"""A solid, from depth maps (Curless and Levoy, 1996).

Density alone would give shells inside the object, where no photo ever looked. Here all that no
camera can see into counts as solid. And since it needs only depth, it serves every model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from engine.geometry.cameras import Camera
from engine.geometry.crop import Crop
from engine.geometry.orbit import Orbit
from engine.jobs import Job, Progress, stage
from engine.models.protocol import Model
from engine.rendering.frames import Sampling, render_frame
from engine.scene import Scene
from engine.sequences import GOLDEN_STEP

VIEWS = 48
PIXELS_PER_CELL = 1.5
_BAND = 3.0  # cells either side of a surface, within which a view states its distance
_ROUGHNESS = 4  # cells across one of the first pass's
_MARGIN = 2  # cells around the crop, which close the surface where it is cut
_AROUND = 2.5  # diagonals of the crop, from its centre to a camera of our own
_POINTS_AT_ONCE = 2**18


@dataclass(frozen=True, slots=True)
class Lattice:
    """Cubic cells along a crop's axes. Places are relative to the scene's origin, as cones are."""

    corner: Float[np.ndarray, "3"]  # of index (0, 0, 0)
    axes: Float[np.ndarray, "3 3"]
    cell: float
    shape: tuple[int, ...]

    @classmethod
    def over(cls, crop: Crop, scene: Scene, resolution: int) -> "Lattice":
        cell, axes = max(crop.sides) / resolution, np.array(crop.axes, dtype=float)
        counts = np.ceil((np.divide(crop.sides, cell) + 2 * _MARGIN) / _ROUGHNESS) * _ROUGHNESS
        corner = np.subtract(crop.centre, scene.origin) - cell * (counts - 1) / 2 @ axes
        return cls(corner, axes, cell, tuple(map(int, counts)))

    def points(self, indices: Float[Tensor, "points 3"]) -> Float[Tensor, "points 3"]:
        return indices @ indices.new_tensor(self.cell * self.axes) + indices.new_tensor(self.corner)


@dataclass(frozen=True, slots=True)
class _DepthMap:
    camera: Camera  # relative to the scene's origin
    depths: Float[Tensor, "height width"]  # infinite where it is clear


def cameras_around(crop: Crop, scene: Scene, resolution: int) -> list[Camera]:
    """From every side, beneath too, which closes the mesh of a cut-out."""
    diagonal, cameras = math.hypot(*crop.sides), []
    field_of_view = math.degrees(2 * math.asin(0.5 / _AROUND))
    side = round(PIXELS_PER_CELL * resolution * diagonal / max(crop.sides))
    for index in range(VIEWS):
        yaw, pitch = math.tau * GOLDEN_STEP * index, math.asin((2 * index + 1) / VIEWS - 1)
        orbit = Orbit(crop.centre, scene.up, yaw, pitch, _AROUND * diagonal, field_of_view)
        cameras.append(orbit.camera(side, side))
    return cameras


def cameras_among(photos: Sequence[Camera], crop: Crop, resolution: int) -> list[Camera]:
    """Some of a capture's own, since it is right only from near them."""
    chosen, cameras = np.linspace(0, len(photos) - 1, min(VIEWS, len(photos))).round(), []
    for camera in (photos[int(index)] for index in chosen):
        away = max(math.dist([row[3] for row in camera.pose], crop.centre), max(crop.sides) / 2)
        zoom = PIXELS_PER_CELL * resolution * away / max(crop.sides) / camera.focal[0]
        zoom = min(zoom, 3 * resolution / max(camera.width, camera.height))
        cameras.append(
            camera.resized(*(math.ceil(zoom * n) for n in (camera.width, camera.height)))
        )
    return cameras


def fuse(
    model: Model, cameras: Sequence[Camera], crop: Crop, lattice: Lattice
) -> Job[tuple[Float[Tensor, "x y z"], Bool[Tensor, "x y z"]]]:
    """The distance to the surface, from -1 inside to 1 outside; and where any view had a say."""
    maps, rays = [], Sampling(cone=0, divide=False, crop=crop)
    for index, camera in enumerate(cameras):
        shares = (0.6 * done / len(cameras) for done in (index, index + 1))
        pixels = yield from stage(render_frame(model, camera, "depth", rays), "Looking", *shares)
        depths = (pixels[..., 0] / pixels[..., 3]).where(pixels[..., 3] > 0.5, torch.inf)
        maps.append(_DepthMap(camera.from_origin(model.scene.origin), depths))

    # A rough pass finds the few cells that are near a surface.
    shape = [count // _ROUGHNESS for count in lattice.shape]
    indices = torch.ones(shape, device=model.device).nonzero() * _ROUGHNESS + (_ROUGHNESS - 1) / 2
    nearest = [replace(each, depths=_nearest_around(each.depths)) for each in maps]
    rough = _distances(nearest, lattice.points(indices), _BAND * _ROUGHNESS * lattice.cell)
    values, seen = (part.view(shape) for part in (yield from stage(rough, "Fusing", 0.6, 0.65)))
    unsure = F.max_pool3d(((values < 0.5) & seen)[None].float(), 3, stride=1, padding=1)[0] > 0

    values, seen, unsure = (_enlarged(part) for part in (values, seen, unsure))
    fine = _distances(maps, lattice.points(unsure.nonzero().float()), _BAND * lattice.cell)
    values[unsure], seen[unsure] = yield from stage(fine, "Fusing", 0.65, 1.0)
    return values.maximum(_outside(crop, lattice, model.device)), seen


def _distances(
    maps: Sequence[_DepthMap], points: Float[Tensor, "points 3"], band: float
) -> Job[tuple[Tensor, Tensor]]:
    sums, votes = points.new_zeros(2, len(points))
    for start in range(0, len(points), _POINTS_AT_ONCE):
        span = slice(start, start + _POINTS_AT_ONCE)
        for each in maps:
            framed, pixels, depths = each.camera.framing(points[span])
            column, row = pixels.nan_to_num().int().unbind(dim=-1)
            ahead = each.depths.view(-1).index_select(
                0, (row * each.camera.width + column) * framed
            )
            gaps = (ahead - depths) / band
            counts = framed & (gaps > -1)
            sums[span] += gaps.clamp(-1, 1) * counts
            votes[span] += counts
            yield Progress("Fusing", start / len(points))
    return (sums / votes).where(votes > 0, -1.0), votes > 0


def _nearest_around(depths: Tensor) -> Tensor:
    """So that a thin part cannot slip between the rough cells."""
    reach = math.ceil(_ROUGHNESS * PIXELS_PER_CELL / 2)
    for window in ((1, 2 * reach + 1), (2 * reach + 1, 1)):
        depths = -F.max_pool2d(-depths[None], window, 1, (window[0] // 2, window[1] // 2))[0]
    return depths


def _enlarged(rough: Tensor) -> Tensor:
    for axis in range(3):
        rough = rough.repeat_interleave(_ROUGHNESS, dim=axis)
    return rough


def _outside(crop: Crop, lattice: Lattice, device: torch.device) -> Float[Tensor, "x y z"]:
    """The distance to the crop's faces, in the same measure."""
    x, y, z = (
        ((torch.arange(count, device=device) - (count - 1) / 2).abs() - side / 2 / lattice.cell)
        / _BAND
        for count, side in zip(lattice.shape, crop.sides, strict=True)
    )
    return x[:, None, None].maximum(y[:, None]).maximum(z).clamp(-1, 1)
