"""The visual hull: the space that silhouettes leave for an object."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from engine.geometry.bounds import Box, as_vector
from engine.geometry.cameras import Camera, CameraBatch
from engine.geometry.subject import find_subject

Silhouette = tuple[Camera, Bool[Tensor, "height width"]]

_SEARCH_RESOLUTION = 48
_SEARCH_ROOM = 0.9  # around what the cameras frame, as a share of its size
# Shares of the views that must frame a cell, strictest first.
_FRAMED_SHARES = (0.97, 0.85, 0.7, 0.5, 0.25)
# One mask in this many may be wrong without cutting into the object.
_VIEWS_PER_MISTAKE = 40
_CHECKED_VIEWS = 32
_STRAY_PIXELS = 1e-4  # the share of the silhouettes that a box may miss


def widened(silhouette: Silhouette, angle: float) -> Silhouette:
    """Grown by this many radians each way."""
    camera, mask = silhouette
    reach = math.ceil(angle * max(camera.focal))
    for window in ((1, 2 * reach + 1), (2 * reach + 1, 1)) if reach else ():
        padding = (window[0] // 2, window[1] // 2)
        mask = F.max_pool2d(mask[None].float(), window, stride=1, padding=padding)[0] > 0
    return camera, mask


def carve(box: Box, resolution: float, silhouettes: Sequence[Silhouette]) -> Float[Tensor, "x y z"]:
    """The share of the views that frame each cell; 0 where the object cannot be."""
    device = silhouettes[0][1].device
    centres = box.cell_centres(resolution, device)
    half_diagonal = box.longest / resolution * math.sqrt(3) / 2
    points = centres.reshape(-1, 3)
    cells = torch.arange(len(points), device=device)
    # Per cell: the views that show background there, and the views that do not frame it.
    misses = torch.zeros(len(points), 2, dtype=torch.int32, device=device)
    views = len(silhouettes)
    allowed = misses.new_tensor(
        [views // _VIEWS_PER_MISTAKE, int(views * (1 - _FRAMED_SHARES[-1]))]
    )
    for index, (camera, mask) in enumerate(silhouettes):
        framed, covered = _look(camera, mask, points, half_diagonal)
        misses += torch.stack([framed & ~covered, ~framed], dim=-1)
        if index % 4 == 3 or index == views - 1:
            alive = (misses <= allowed).all(dim=-1).nonzero()[:, 0]
            points, cells, misses = points[alive], cells[alive], misses[alive]
    shares = centres.new_zeros(centres.shape[:3])
    shares.view(-1)[cells] = 1 - misses[:, 1] / views
    return shares


def box_from_silhouettes(silhouettes: Sequence[Silhouette]) -> Box | None:
    """The box around the object, or None if the silhouettes agree on no point.

    Space that few views frame is hardly carved, so the hull trails off under a table top.
    The box is that of the best-framed part that still accounts for the silhouettes.
    """
    if not silhouettes:
        return None
    box = find_subject([camera for camera, _ in silhouettes], [None] * len(silhouettes)).box
    box = box.padded(_SEARCH_ROOM * box.longest)
    checked = silhouettes[:: math.ceil(len(silhouettes) / _CHECKED_VIEWS)]
    for _ in range(2):
        shares = carve(box, _SEARCH_RESOLUTION, silhouettes)
        if not shares.any():
            return None
        centres = box.cell_centres(_SEARCH_RESOLUTION, shares.device)
        half_cell = box.longest / _SEARCH_RESOLUTION / 2
        for least in _FRAMED_SHARES:
            points = centres[shares >= min(least, float(shares.max()))]
            box = Box(as_vector(points.amin(dim=0)), as_vector(points.amax(dim=0))).padded(
                half_cell
            )
            if _share_missed(box, checked) <= _STRAY_PIXELS:
                break
    return box


def _share_missed(box: Box, silhouettes: Sequence[Silhouette]) -> float:
    """The share of the silhouettes' pixels whose rays pass the box by."""
    missed = []
    for camera, mask in silhouettes:
        rays = CameraBatch.of([camera], mask.device).cast(mask.nonzero().flip(-1), near=0)
        enters, leaves = box.span(rays.origins, rays.directions)
        missed.append(enters > leaves)
    return float(torch.cat(missed).float().mean())


def _look(camera: Camera, mask: Tensor, points: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """Whether each ball is centred in the frame, and whether it may touch the silhouette."""
    framed, pixels, depths = camera.framing(points)
    size = pixels.new_tensor([camera.width, camera.height])
    reach = (radius * max(camera.focal) / (depths - radius).clamp_min(1e-9))[:, None]
    left, top = (pixels - reach).clamp_min(0).minimum(size).long().unbind(dim=-1)
    right, bottom = (pixels + reach + 1).clamp_min(0).minimum(size).long().unbind(dim=-1)
    # A summed-area table counts the mask in a rectangle of any size with four reads.
    sums = F.pad(mask.cumsum(0).cumsum(1), (1, 0, 1, 0))
    top, bottom = top * sums.shape[1], bottom * sums.shape[1]
    below = sums.take(bottom + right) - sums.take(bottom + left)
    return framed, below > sums.take(top + right) - sums.take(top + left)
