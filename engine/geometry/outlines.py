"""Cameras drawn as small pyramids in another camera's picture."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float

from engine.geometry.bounds import working_origin
from engine.geometry.cameras import Camera, CameraBatch
from engine.geometry.frustums import points_at

_CPU = torch.device("cpu")
# One stroke through the apex (0) and the corners (1 to 4, clockwise) that covers all eight edges.
_STROKE = [0, 1, 2, 0, 3, 4, 0, 2, 3, 4, 1]


class Outlines:
    def __init__(self, cameras: Sequence[Camera], depth: float) -> None:
        """Each pyramid is `depth` deep."""
        self._origin, self._depth = working_origin(cameras), depth
        batch = CameraBatch.of([camera.from_origin(self._origin) for camera in cameras], _CPU)
        sizes = torch.tensor([(camera.width, camera.height) for camera in cameras], device=_CPU)
        t = batch.focals.new_full((len(cameras), 1), depth)
        corners = [
            points_at(batch.cast(sizes * sizes.new_tensor(corner) - 0.5, near=0), t)
            for corner in ((0, 0), (1, 0), (1, 1), (0, 1))
        ]
        self._points = torch.cat([batch.poses[:, None, :, 3], *corners], dim=1)

    def seen_by(self, viewer: Camera) -> dict[int, Float[np.ndarray, "points 2"]]:
        """The stroke of each camera that is well in front of the viewer, from its apex."""
        viewer = viewer.from_origin(self._origin)
        pixels, depths = CameraBatch.of([viewer], _CPU).project(self._points.flatten(0, 1))
        strokes = pixels.view(-1, 5, 2)[:, _STROKE].numpy()
        ahead = (depths.view(-1, 5) > 2 * self._depth).all(dim=-1).nonzero()[:, 0]
        return {index: strokes[index] for index in ahead.tolist()}


def seen_from(
    viewer: Camera, points: Float[np.ndarray, "points 3"]
) -> Float[np.ndarray, "points 2"]:
    """Their pixels; not a number for those behind the viewer."""
    x, y, z = (row[3] for row in viewer.pose)
    offsets = torch.tensor(points - (x, y, z), dtype=torch.float32, device=_CPU)
    _, pixels, depths = viewer.from_origin((x, y, z)).framing(offsets)
    return pixels.where(depths[:, None] > 0, torch.nan).numpy()


def lines_seen_from(
    viewer: Camera, ends: Float[np.ndarray, "lines 2 3"]
) -> Float[np.ndarray, "some 2 2"]:
    """The ends in pixels of the parts of these lines that are in front of the viewer."""
    _, _, back, eye = np.array(viewer.pose).T
    depths = (eye - ends) @ back
    nearest = 0.01 * np.abs(depths).max()
    ends, depths = (each[depths.max(axis=1) > nearest] for each in (ends, depths))
    lost = (nearest - depths).clip(0) / np.abs(np.diff(depths)).clip(1e-30)
    cut = ends + lost[..., None] * (ends[:, ::-1] - ends)
    return seen_from(viewer, cut.reshape(-1, 3)).reshape(-1, 2, 2)
