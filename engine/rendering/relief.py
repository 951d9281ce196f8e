"""A picture's depth as a coarse mesh, by which a shader can show it from nearby.

A vertex is (x, y, 1, nearness): its pixel on the screen, and a typical depth over its own. So what
is infinitely far needs no special case, and one matrix takes a vertex to any other camera.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch.nn.functional as F
from jaxtyping import Float, Float32, Int32
from torch import Tensor

from engine.geometry.cameras import Camera
from engine.geometry.crop import Crop
from engine.jobs import Job
from engine.models.protocol import Model
from engine.rendering.frames import Sampling, render_frame

FINEST_CELL = 8  # screen pixels; with software OpenGL, more triangles would cost the frame rate
_FAINTEST = 0.03
_SKIRT = 1.5  # pictures by which the edge is drawn out, for a camera that turns away


@dataclass(frozen=True, slots=True, eq=False)
class Relief:
    camera: Camera  # the screen's
    cell: int  # screen pixels between vertices
    depth: float  # a typical one
    nearness: Float32[np.ndarray, "rows columns"]  # at each vertex
    vertices: Float32[np.ndarray, "vertices 3"]  # x, y and nearness, with a skirt all round
    triangles: Int32[np.ndarray, "triangles 3"]  # none where there is only plain background

    def matrix_to(self, camera: Camera) -> Float[np.ndarray, "3 4"]:
        """From a vertex to (x, y, 1) in that camera, times its depth there over its depth here."""
        ours, theirs = np.array(self.camera.pose), np.array(camera.pose)
        rays = ours[:, :3] @ np.linalg.inv(_lens(self.camera))
        shift = (ours[:, 3:] - theirs[:, 3:]) / self.depth
        return _lens(camera) @ theirs[:, :3].T @ np.hstack([rays, shift])

    def baseline(self, camera: Camera) -> float:
        """The distance to that camera, in typical depths."""
        return _baseline(self.camera, camera, self.depth)


def stray(one: Camera, other: Camera, depth: float) -> float:
    """About how many radians lie between two views of something at this depth."""
    turn = np.linalg.norm(np.subtract(one.pose, other.pose)[:, :3]) / math.sqrt(2)
    zoom = abs(math.log(one.focal[0] / other.focal[0]))
    return max(_baseline(one, other, depth), float(turn), zoom)


def find_relief(
    model: Model, screen: Camera, cell: int, crop: Crop | None, filled: bool
) -> Job[Relief]:
    """A `filled` picture has a backdrop or a sky wherever the scene is clear."""
    columns, rows = math.ceil(screen.width / cell), math.ceil(screen.height / cell)
    camera = replace(screen.shrunk(cell), width=columns, height=rows)
    pixels = yield from render_frame(model, camera, "depth", Sampling(divide=False, crop=crop))
    weighted, _, _, opacity = pixels.cpu().unbind(dim=-1)
    solid = (opacity > _FAINTEST) & (weighted > 0)
    depths = weighted / opacity
    typical = float(depths[solid].median()) if solid.any() else model.scene.distance
    # A vertex goes with the nearest of its cells, so that outlines stay whole.
    nearness = _grown((typical / depths * (opacity if filled else 1)).where(solid, 0), 2)
    if not filled:
        nearness = nearness.where(nearness > 0, _grown(nearness, 3))
    skirted = np.pad(nearness.numpy(), 1, mode="edge")
    x, y = (
        np.array([-_SKIRT * count, *range(count + 1), (1 + _SKIRT) * count]) * cell
        for count in (columns, rows)
    )
    vertices = np.stack([*np.meshgrid(x, y), skirted], axis=-1).reshape(-1, 3).astype(np.float32)
    corners, below = np.arange(skirted.size).reshape(skirted.shape)[:-1, :-1], len(x)
    triangles = (corners.reshape(-1, 1) + (0, 1, below, 1, below + 1, below)).reshape(-1, 3)
    if not filled:
        triangles = triangles[(vertices[triangles, 2] > 0).all(axis=1)]
    return Relief(screen, cell, typical, nearness.numpy(), vertices, triangles.astype(np.int32))


def _grown(values: Float[Tensor, "rows columns"], reach: int) -> Tensor:
    return F.max_pool2d(values[None], reach, stride=1, padding=1)[0]


def _baseline(one: Camera, other: Camera, depth: float) -> float:
    return math.dist(*([row[3] for row in camera.pose] for camera in (one, other))) / depth


def _lens(camera: Camera) -> Float[np.ndarray, "3 3"]:
    (fx, fy), (cx, cy) = camera.focal, camera.centre
    return np.array([[fx, 0, -cx], [0, -fy, -cy], [0, 0, -1]])
