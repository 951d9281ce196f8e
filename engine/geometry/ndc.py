"""Normalised device coordinates, for scenes whose cameras all face one way (NeRF, appendix C).

The frustum of their mean camera, from a near plane to infinity, becomes a cube from -1 to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from engine.geometry.bounds import Depths
from engine.geometry.cameras import Camera, Pose, Vector
from engine.geometry.cones import Cones

_NEAR_SHARE = 0.75  # of the least depth in any photo
_LEAST_COSINE = 0.8  # between each camera's line of sight and the mean
_LAST_SHARE = 0.999  # of the way to infinity, for depths


@dataclass(frozen=True, slots=True)
class Facing:
    pose: Pose  # the mean camera's
    near: float
    zoom: tuple[float, float]  # the focal length, in half widths and in half heights


def find_facing(cameras: Sequence[Camera], depths: Sequence[Depths | None]) -> Facing | None:
    """None unless the cameras stand together, look one way, and know how near the scene is."""
    first, poses = cameras[0], np.array([camera.pose for camera in cameras])
    nears = [each.near for each in depths if each]
    _, up, back, position = poses.mean(axis=0).T
    back = back / (np.linalg.norm(back) or 1)
    if not nears or first.projection != "perspective" or min(poses[..., 2] @ back) < _LEAST_COSINE:
        return None
    near, right = _NEAR_SHARE * min(nears), np.cross(up, back)
    if min((poses[..., 3] - position) @ back) < -near or np.linalg.norm(right) < 0.1:
        return None
    right /= np.linalg.norm(right)
    columns = np.stack([right, np.cross(back, right), back, position], axis=1)
    x, y, z = (tuple(row) for row in columns.tolist())
    zoom = (2 * first.focal[0] / first.width, 2 * first.focal[1] / first.height)
    return Facing((x, y, z), near, zoom)


class Ndc:
    """Along a warped ray, a *share* from 0 to 1 is linear in disparity."""

    def __init__(self, facing: Facing, origin: Vector, device: torch.device) -> None:
        pose = np.array(facing.pose)
        self._axes = torch.tensor(pose[:, :3], dtype=torch.float32, device=device)
        self._position = self._axes.new_tensor(pose[:, 3] - origin)
        self._near, self._zoom = facing.near, self._axes.new_tensor(facing.zoom)

    def reaches(self, cones: Cones) -> Tensor:
        """Whether each cone heads into the frustum's half of the world."""
        return F.normalize(cones.directions, dim=-1) @ self._axes[:, 2] < -0.05

    def warp(self, cones: Cones) -> Cones:
        """As cylinders, whose `radii` are constant, with shares for t."""
        origins, directions = self._local(cones.origins, cones.directions)
        start = self._on_near_plane(origins, directions)
        slopes = -self._zoom * directions[:, :2] / directions[:, 2:]
        # Pixels are as wide as their spacing on the near plane, and the cones may be wider.
        steps = (
            self._local(cones.origins, cones.directions + cones.pixel_axes[:, i]) for i in (0, 1)
        )
        spacing = sum((self._on_near_plane(*step) - start).norm(dim=-1) for step in steps) / 2
        pixels = cones.pixel_axes.norm(dim=-1).prod(dim=-1).sqrt().clamp_min(1e-20)
        first, last = (
            (origins[:, 2] + t * directions[:, 2]).clamp_max(-1) for t in (cones.near, cones.far)
        )
        return Cones(
            F.pad(start, (0, 1), value=-1.0),
            F.pad(slopes - start, (0, 1), value=2.0),
            spacing * cones.radii / pixels,
            1 + 1 / first,
            1 + 1 / last,
            cones.pixel_axes,
        )

    def depths(self, cones: Cones, shares: Float[Tensor, "rays samples"]) -> Tensor:
        """t along the unwarped cones."""
        origins, directions = self._local(cones.origins, cones.directions)
        return (1 / (shares.clamp_max(_LAST_SHARE) - 1) - origins[:, 2:]) / directions[:, 2:]

    def slopes_to_world(self, points: Tensor, slopes: Tensor) -> Tensor:
        """The direction in the world of a gradient that was taken at these warped points."""
        inward = (points * slopes).sum(dim=-1, keepdim=True) - slopes[..., 2:]
        return torch.cat([self._zoom * slopes[..., :2], inward], dim=-1) @ self._axes.T

    def _local(self, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """In the mean camera's axes, with the near plane at z = -1."""
        axes = self._axes / self._near
        return (origins - self._position) @ axes, directions @ axes

    def _on_near_plane(self, origins: Tensor, directions: Tensor) -> Float[Tensor, "rays 2"]:
        t = -(1 + origins[:, 2:]) / directions[:, 2:]
        return self._zoom * (origins + t * directions)[:, :2]
