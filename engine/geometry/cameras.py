"""Cameras, and the way between their pixels and the world.

A camera looks down its -z with y up. Pixel (column, row) covers [column, column + 1) by
[row, row + 1), row 0 on top.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from engine.geometry import lenses
from engine.geometry.cones import RADIUS_PER_WIDTH, Cones
from engine.geometry.lenses import Projection

Vector = tuple[float, float, float]
_Row = tuple[float, float, float, float]
Pose = tuple[_Row, _Row, _Row]  # camera to world: a rotation, then the position

_NUDGE = 2e-3  # on the image plane, for slopes by differences


@dataclass(frozen=True, slots=True)
class Camera:
    width: int
    height: int
    focal: tuple[float, float]  # in pixels
    centre: tuple[float, float]  # the principal point, in pixels
    pose: Pose
    distortion: tuple[float, ...] = ()  # the first of `lenses.COEFFICIENTS`
    projection: Projection = "perspective"

    def shrunk(self, scale: int) -> Self:
        """The camera of the `scale` x `scale` box average, which drops leftover pixels."""
        return replace(
            self,
            width=self.width // scale,
            height=self.height // scale,
            focal=(self.focal[0] / scale, self.focal[1] / scale),
            centre=(self.centre[0] / scale, self.centre[1] / scale),
        )

    def resized(self, width: int, height: int) -> Self:
        """The same view, drawn with another number of pixels."""
        x, y = width / self.width, height / self.height
        return replace(
            self,
            width=width,
            height=height,
            focal=(self.focal[0] * x, self.focal[1] * y),
            centre=(self.centre[0] * x, self.centre[1] * y),
        )

    def reframed(self, width: int, height: int) -> Self:
        """At another size and perhaps shape, with all of its own view still in the picture."""
        zoom = min(width / self.width, height / self.height)
        x, y = (
            at - side / 2 for at, side in zip(self.centre, (self.width, self.height), strict=True)
        )
        focal = (self.focal[0] * zoom, self.focal[1] * zoom)
        centre = (width / 2 + x * zoom, height / 2 + y * zoom)
        return replace(self, width=width, height=height, focal=focal, centre=centre)

    def from_origin(self, origin: Vector) -> Self:
        """With its position measured from there."""
        x, y, z = ((*row[:3], row[3] - at) for row, at in zip(self.pose, origin, strict=True))
        return replace(self, pose=(x, y, z))

    def framing(
        self, points: Float[Tensor, "points 3"], margin: float = 0.0
    ) -> tuple[Bool[Tensor, " points"], Float[Tensor, "points 2"], Float[Tensor, " points"]]:
        """Whether each is in a frame `margin` of its size larger all round; then as `project`."""
        pixels, depths = CameraBatch.of([self], points.device).project(points)
        shares = pixels / pixels.new_tensor([self.width, self.height])
        inside = (shares - 0.5).abs() < 0.5 + margin
        return (depths > 0) & inside[:, 0] & inside[:, 1], pixels, depths

    def rolled(self, quarters: int) -> "Camera":
        """With its picture turned clockwise so many times."""
        if not quarters:
            return self
        x, y, z = ((row[1], -row[0], row[2], row[3]) for row in self.pose)
        centre = (self.height - self.centre[1], self.centre[0])
        focal = (self.focal[1], self.focal[0])
        lens = lenses.rolled(self.distortion)
        turned = Camera(self.height, self.width, focal, centre, (x, y, z), lens, self.projection)
        return turned.rolled(quarters - 1)


@dataclass(frozen=True, slots=True)
class CameraBatch:
    """Cameras as tensors: one for all the points that it is used with, or one for each."""

    poses: Float[Tensor, "cameras 3 4"]
    focals: Float[Tensor, "cameras 2"]
    centres: Float[Tensor, "cameras 2"]
    distortions: Float[Tensor, "cameras terms"] | None
    projections: tuple[Projection, ...]  # those that occur
    kinds: Tensor | None  # each camera's index among them, if there are several

    @classmethod
    def of(cls, cameras: Sequence[Camera], device: torch.device) -> Self:
        def stack(values: Sequence[object]) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        count = len(lenses.COMMON_COEFFICIENTS)
        if any(len(camera.distortion) > count for camera in cameras):
            count = len(lenses.COEFFICIENTS)
        distortions = [(*camera.distortion, *[0] * count)[:count] for camera in cameras]
        projections = tuple(dict.fromkeys(camera.projection for camera in cameras))
        kinds = [projections.index(camera.projection) for camera in cameras]
        return cls(
            stack([camera.pose for camera in cameras]),
            stack([camera.focal for camera in cameras]),
            stack([camera.centre for camera in cameras]),
            stack(distortions) if any(map(any, distortions)) else None,
            projections,
            stack(kinds) if len(projections) > 1 else None,
        )

    def __getitem__(self, index: slice | Tensor) -> "CameraBatch":
        return CameraBatch(
            self.poses[index],
            self.focals[index],
            self.centres[index],
            None if self.distortions is None else self.distortions[index],
            self.projections,
            None if self.kinds is None else self.kinds[index],
        )

    def cast(self, pixels: Float[Tensor, "rays 2"], near: float, widen: float = 1.0) -> Cones:
        """Cones through the centres of (column, row) pixels, `widen` times a pixel wide."""
        plane, count = (pixels + 0.5 - self.centres) / self.focals, len(pixels)
        x_axis, y_axis, z_axis, origins = self.poses.unbind(dim=-1)
        if self.distortions is None and self.projections == ("perspective",):
            directions = plane[:, :1] * x_axis - plane[:, 1:] * y_axis - z_axis
            axes = torch.stack([x_axis, -y_axis], dim=1) / self.focals[..., None]
            width = self.focals.prod(dim=-1).rsqrt()
        else:
            local = self._through_lens(plane)
            world = (
                local[..., :1] * x_axis[:, None]
                - local[..., 1:2] * y_axis[:, None]
                - local[..., 2:] * z_axis[:, None]
            )
            directions, axes = world[:, 0].contiguous(), world[:, 1:] / self.focals[..., None]
            width = torch.linalg.cross(axes[:, 0], axes[:, 1]).norm(dim=-1).sqrt()
        return Cones(
            origins.expand(count, 3).contiguous(),
            directions,
            (width * (widen * RADIUS_PER_WIDTH)).expand(count).contiguous(),
            directions.new_full((count,), near),
            directions.new_full((count,), torch.finfo(torch.float32).max),
            axes.expand(count, 2, 3),
        )

    def project(
        self, points: Float[Tensor, "points 3"]
    ) -> tuple[Float[Tensor, "points 2"], Float[Tensor, " points"]]:
        """Image coordinates, and t as in `Cones`, in a single camera. t is negative behind it."""
        (pose,), (projection,) = self.poses, self.projections
        local = (points - pose[:, 3]) @ (pose[:, :3] * pose.new_tensor([1, -1, -1]))
        plane, depths = lenses.project(local, projection)
        if self.distortions is not None:
            seen = lenses.distort(plane, self.distortions)
            # Far outside its field a lens model folds back, and would bring points into view.
            folded = (seen * plane).sum(dim=-1) < 0.4 * plane.square().sum(dim=-1)
            plane = seen.where(~folded[:, None], plane)
        return plane * self.focals + self.centres, depths

    def _through_lens(self, seen: Float[Tensor, "rays 2"]) -> Float[Tensor, "rays 3 3"]:
        """Each direction in its camera, then its slopes rightwards and downwards."""
        plane, moves = seen, torch.eye(2, device=seen.device).expand(len(seen), 2, 2)
        if self.distortions is not None:
            plane, moves = lenses.undistort(seen, self.distortions)
        first, *others = (_with_slopes(plane, moves, each) for each in self.projections)
        for kind, other in enumerate(others, start=1):
            assert self.kinds is not None
            first = other.where(self.kinds[:, None, None] == kind, first)
        return first


def _with_slopes(plane: Tensor, moves: Tensor, projection: Projection) -> Tensor:
    here = lenses.unproject(plane, projection)[:, None]
    if projection == "perspective":
        return torch.cat([here, torch.nn.functional.pad(moves, (0, 1))], dim=1)
    ahead, behind = (
        lenses.unproject((plane[:, None] + nudge * moves).flatten(0, 1), projection)
        for nudge in (_NUDGE, -_NUDGE)
    )
    return torch.cat([here, (ahead - behind).view(-1, 2, 3) / (2 * _NUDGE)], dim=1)
