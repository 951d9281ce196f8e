"""Scoring how well poses agree with their images, by a small plane sweep.

Geometry alone cannot tell a wrong convention: cameras that look outwards, or that all rotate about
one point, can also be right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from engine.data.dataset import View
from engine.geometry.cameras import Camera, CameraBatch
from engine.geometry.conventions import convert_pose
from engine.jobs import Job, in_threads

_REFERENCE_COUNT, _PATCH_COUNT, _PATCH_SIDE, _DEPTH_COUNT = 5, 10, 9, 32
_THUMBNAIL_SIDE = 64  # the longer side is from this to twice this
_NEIGHBOUR_ANGLE = math.radians(12)  # large enough for parallax, and small enough to match
_MAX_DISPARITY = 0.8  # baseline / depth
_MIN_GRADIENT = 0.003  # per pixel
_CPU = torch.device("cpu")


@dataclass(frozen=True, slots=True)
class Thumbnail:
    camera: Camera
    pixels: Float[Tensor, "4 height width"]


type ViewGroup = Sequence[Thumbnail]  # a reference view, and then its neighbours


def load_view_groups(views: Sequence[View]) -> Job[list[ViewGroup]]:
    """Return a few views with neighbours, chosen in a way that no convention changes."""
    rotations = np.array([view.camera.pose for view in views])[:, :, :3]
    groups = []
    for reference in np.unique(
        np.linspace(0, len(views) - 2, _REFERENCE_COUNT).round().astype(int)
    ):
        cosines = (np.einsum("ij,nij->n", rotations[reference], rotations) - 1) / 2
        costs = np.abs(np.arccos(cosines.clip(-1, 1)) - _NEIGHBOUR_ANGLE)
        costs += 1e-4 * np.abs(np.arange(len(views)) - reference)
        costs[[reference, reference + 1]] = np.inf
        groups.append([reference, reference + 1, *np.argsort(costs)[:2]])
    indices = sorted({index for group in groups for index in group})
    loading = in_threads("Checking poses", lambda index: _load_thumbnail(views[index]), indices)
    thumbnails = dict(zip(indices, (yield from loading), strict=True))
    return [[thumbnails[index] for index in group] for group in groups]


def score_convention(groups: Sequence[ViewGroup], convention: str) -> float:
    """Return the mean squared correlation of textured patches with neighbours, at the best depth.

    It is at most 1, and 0 if no image has any texture.
    """
    scores = torch.cat([_score_group(group, convention) for group in groups])
    return float(scores.mean()) if len(scores) else 0.0


def _load_thumbnail(view: View) -> Thumbnail:
    width, height = view.camera.width, view.camera.height
    scale = min(2 ** int(math.log2(max(max(width, height) / _THUMBNAIL_SIDE, 1))), width, height)
    pixels = view.read(scale=scale).clamp_max(2)
    return Thumbnail(view.camera.shrunk(scale), pixels.permute(2, 0, 1).contiguous())


def _score_group(group: ViewGroup, convention: str) -> Float[Tensor, " patches"]:
    cameras = [
        replace(each.camera, pose=convert_pose(each.camera.pose, convention)) for each in group
    ]
    positions = np.array([camera.pose for camera in cameras])[:, :, 3]
    baseline = float(np.median(np.linalg.norm(positions[1:] - positions[0], axis=-1))) or 1.0
    x, y, z = positions[0].tolist()
    reference, *neighbours = (camera.from_origin((x, y, z)) for camera in cameras)
    coordinates, patches = _select_patches(group[0].pixels)
    if not len(patches):
        return patches.new_zeros(0)
    directions = CameraBatch.of([reference], _CPU).cast(coordinates.flatten(0, 1), 0).directions
    disparities = torch.linspace(1e-3, _MAX_DISPARITY, _DEPTH_COUNT, device=_CPU)
    points = (baseline / disparities[:, None, None] * directions).flatten(0, 1)
    correlations = []
    for camera, thumbnail in zip(neighbours, group[1:], strict=True):
        is_visible, projected, _ = camera.framing(points)
        grid = (2 * projected / projected.new_tensor([camera.width, camera.height]) - 1).clamp(
            -2, 2
        )
        samples = F.grid_sample(thumbnail.pixels[None], grid[None, None], align_corners=False)
        warped = samples.view(4, _DEPTH_COUNT, len(patches), -1).movedim(0, 2)
        correlation = (_normalise_patches(warped) * patches).sum(dim=(-1, -2))
        correlations.append(correlation * is_visible.view(*correlation.shape, -1).all(dim=-1))
    # One neighbour may be occluded or look elsewhere.
    return torch.stack(correlations).topk(2, dim=0).values.mean(dim=0).amax(dim=0).relu().square()


def _select_patches(
    pixels: Float[Tensor, "4 height width"],
) -> tuple[Float[Tensor, "patches points 2"], Float[Tensor, "patches 4 points"]]:
    """Return the pixel coordinates and normalised values of the strongest corner patches."""
    rows, columns = (torch.arange(side, device=_CPU).float() for side in pixels.shape[1:])
    values = torch.cat([torch.stack(torch.meshgrid(columns, rows, indexing="xy")), pixels])
    if min(pixels.shape[1:]) < _PATCH_SIDE:
        return values.new_zeros(0, 1, 2), values.new_zeros(0, 4, 1)
    tiles = F.unfold(values[None], _PATCH_SIDE, stride=_PATCH_SIDE)[0].T.view(-1, 6, _PATCH_SIDE**2)
    # Shi and Tomasi's corner measure. A straight edge would match at some depth under any pose.
    images = tiles[:, 2:].unflatten(-1, (_PATCH_SIDE, _PATCH_SIDE))
    gradients = torch.stack(torch.gradient(images, dim=(-1, -2)), dim=1).flatten(2)
    strengths = torch.linalg.eigvalsh(gradients @ gradients.mT)[:, 0] / gradients.shape[-1]
    order = strengths.argsort(descending=True)[:_PATCH_COUNT]
    tiles = tiles[order[strengths[order] > _MIN_GRADIENT**2]]
    return tiles[:, :2].mT, _normalise_patches(tiles[:, 2:])


def _normalise_patches(patches: Float[Tensor, "*size 4 points"]) -> Tensor:
    centred = patches - patches.mean(dim=-1, keepdim=True)
    return centred * (centred.square().sum(dim=(-1, -2), keepdim=True) + 1e-4).rsqrt()
