"""A camera that circles a target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from engine.geometry.bounds import Box, as_vector
from engine.geometry.cameras import Camera, Pose, Vector
from engine.geometry.upright import compass

_STEEPEST = math.radians(89.5)  # at straight down, a drag would turn the wrong way
_WIDEST = math.radians(40)  # of half the view that stands for a fisheye's
_HOME_PITCH = (math.radians(-35), math.radians(35))


@dataclass(frozen=True, slots=True)
class Orbit:
    target: Vector
    up: Vector
    yaw: float  # radians about up
    pitch: float  # radians above the target's horizon
    distance: float
    field_of_view: float  # degrees, across the picture's shorter side
    roll: float = 0.0  # radians, anticlockwise; only a camera path gives it one

    @classmethod
    def home(cls, box: Box, up: Vector, camera: Camera, distance: float) -> Self:
        """On the box's centre, from `camera`'s side and with its lens, but not from overhead."""
        yaw, pitch = _bearing(up, np.array(camera.pose)[:, 3] - box.centre)
        pitch = float(np.clip(pitch, *_HOME_PITCH))
        return cls(box.centre, up, yaw, pitch, distance, _field_of_view(camera))

    @classmethod
    def at(cls, camera: Camera, box: Box, up: Vector) -> Self:
        """As `camera` but level, and about the point ahead that is nearest the box's centre."""
        _, _, back, position = np.array(camera.pose).T
        distance = max(float((position - box.centre) @ back), box.longest / 4)
        target = as_vector(position - distance * back)
        return cls(target, up, 0, 0, distance, _field_of_view(camera)).turned(*_bearing(up, back))

    @classmethod
    def through(cls, pose: Pose, up: Vector, distance: float, field_of_view: float) -> Self:
        """Exactly this pose, about a point so far ahead of it."""
        right, _, back, position = np.array(pose).T
        target = as_vector(position - distance * back)
        level = cls(target, up, *_bearing(up, back), distance, field_of_view)
        along, above = right @ np.array(level.pose())[:, :2]
        return replace(level, roll=math.atan2(above, along))

    def facing(self, point: Vector) -> Self:
        """From the same place, and about this point."""
        offset = np.array(self.pose())[:, 3] - point
        aimed = replace(self, target=point, yaw=0, pitch=0, distance=math.hypot(*offset))
        return aimed.turned(*_bearing(self.up, offset))

    def magnified(self, times: float) -> Self:
        """With a lens this many times as long."""
        half_view = math.tan(math.radians(self.field_of_view) / 2) / times
        return replace(self, field_of_view=math.degrees(2 * math.atan(half_view)))

    def nearest(self, cameras: Sequence[Camera]) -> int:
        """Which of these cameras looks most nearly the same way from most nearly here."""
        _, _, back, position = np.array(self.pose()).T
        poses = np.array([camera.pose for camera in cameras])
        apart = np.linalg.norm(poses[..., 3] - position, axis=-1) / self.distance
        return int(np.argmin(apart + np.linalg.norm(poses[..., 2] - back, axis=-1)))

    def turned(self, yaw: float, pitch: float) -> Self:
        pitch = min(max(self.pitch + pitch, -_STEEPEST), _STEEPEST)
        return replace(self, yaw=self.yaw + yaw, pitch=pitch, roll=0.0)

    def looked(self, yaw: float, pitch: float) -> Self:
        """Turned about the camera, rather than about the target."""
        turned = self.turned(yaw, pitch)
        moved = np.array(turned.pose())[:, 3] - np.array(self.pose())[:, 3]
        return replace(turned, target=as_vector(self.target - moved))

    def flown(self, right: float, up: float, ahead: float) -> Self:
        """Moved by these lengths, target and all. `up` is the world's, and the others its own."""
        sideways, _, back, _ = np.array(self.pose()).T
        shift = right * sideways + up * np.array(self.up) - ahead * back
        return replace(self, target=as_vector(shift + self.target))

    def panned(self, right: float, up: float) -> Self:
        """Move sideways, by shares of what the picture's shorter side spans at the target."""
        span = 2 * self.distance * math.tan(math.radians(self.field_of_view) / 2)
        shift = np.array(self.pose())[:, :2] @ (right * span, up * span)
        return replace(self, target=as_vector(shift + self.target))

    def pose(self) -> Pose:
        east, north, up = compass(self.up)
        outward = math.cos(self.yaw) * east + math.sin(self.yaw) * north
        back = math.cos(self.pitch) * outward + math.sin(self.pitch) * up
        right = np.cross(up, outward)
        right = math.cos(self.roll) * right + math.sin(self.roll) * np.cross(back, right)
        columns = [right, np.cross(back, right), back, self.distance * back + self.target]
        x, y, z = (tuple(row) for row in np.stack(columns, axis=1).tolist())
        return x, y, z

    def camera(self, width: int, height: int) -> Camera:
        focal = min(width, height) / (2 * math.tan(math.radians(self.field_of_view) / 2))
        return Camera(width, height, (focal, focal), (width / 2, height / 2), self.pose())


def _bearing(up: Vector, direction: np.ndarray) -> tuple[float, float]:
    east, north, zenith = compass(up) @ direction
    return math.atan2(north, east), math.atan2(zenith, math.hypot(east, north))


def _field_of_view(camera: Camera) -> float:
    half_view = min(camera.width / camera.focal[0], camera.height / camera.focal[1]) / 2
    angle = math.atan(half_view) if camera.projection == "perspective" else min(half_view, _WIDEST)
    return math.degrees(2 * angle)
