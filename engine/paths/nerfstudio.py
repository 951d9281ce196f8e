"""nerfstudio's camera paths, which list every frame in that program's own coordinates."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, ValidationError

from engine.data.dataset import Dataset
from engine.data.transforms import checked_pose
from engine.errors import InputError, first_problem
from engine.geometry.bounds import as_vector
from engine.geometry.crop import Crop
from engine.geometry.orbit import Orbit
from engine.paths.path import (
    LEAST_FPS,
    MAX_FRAMES,
    MAX_SECONDS,
    MOST_FPS,
    CameraPath,
    FieldOfView,
    Fps,
    Keyframe,
    Shot,
    Side,
)
from engine.scene import Scene

# The formats that it moves. It leaves Blender's scenes alone, and never saw poses that we solved.
NORMALISED = ("transforms", "colmap", "metashape", "realitycapture", "polycam")
# What its importers first do to each format's world: the rotation, and the orientation method.
_Y_UP_TO_Z_UP = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]])
_IMPORTS = {
    "colmap": (np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]), "up"),
    "metashape": (_Y_UP_TO_Z_UP, "up"),
    "realitycapture": (np.eye(3), "none"),
    "polycam": (_Y_UP_TO_Z_UP, "none"),
}


_Coordinate = Annotated[float, Field(gt=-1e6, lt=1e6)]
_Length = Annotated[float, Field(gt=0, lt=1e6)]


def _flat(matrix: object) -> object:
    if isinstance(matrix, list) and all(isinstance(row, list) for row in matrix):
        return [value for row in matrix for value in row]
    return matrix


class _Frame(BaseModel):
    camera_to_world: Annotated[
        list[FiniteFloat], BeforeValidator(_flat), Field(min_length=12, max_length=16)
    ]
    fov: FieldOfView  # from top to bottom


class _Crop(BaseModel):
    crop_center: tuple[_Coordinate, _Coordinate, _Coordinate]
    crop_scale: tuple[_Length, _Length, _Length]
    crop_rot: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = (0, 0, 0)  # roll, pitch and yaw


class _Path(BaseModel):
    crop: _Crop | None = None
    camera_path: list[_Frame] = Field(min_length=1, max_length=MAX_FRAMES)
    render_width: Side
    render_height: Side
    camera_type: str = "perspective"
    seconds: float | None = Field(default=None, ge=0, le=MAX_SECONDS)
    fps: Fps = 24


def read_nerfstudio(
    document: dict[str, Any], file: Path, scene: Scene, dataset: Callable[[], Dataset] | None
) -> CameraPath:
    try:
        saved = _Path.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{file}: {first_problem(error)}. Export it again.") from error
    if saved.camera_type.lower() != "perspective":
        raise InputError(f"{file} is for a {saved.camera_type} camera. Export a perspective one.")
    turn, centre, scale = normalisation(dataset()) if dataset else (np.eye(3), np.zeros(3), 1.0)
    fps = min(len(saved.camera_path) / saved.seconds, MOST_FPS) if saved.seconds else saved.fps
    if fps < LEAST_FPS:
        raise InputError(f"{file} has too few frames for {saved.seconds:g} s. Export it again.")
    size = (saved.render_width, saved.render_height)
    keyframes = []
    for index, frame in enumerate(saved.camera_path):
        try:
            rows = [
                frame.camera_to_world[at : at + 4] for at in range(0, len(frame.camera_to_world), 4)
            ]
            matrix = turn.T @ checked_pose(rows)
        except ValueError as error:
            raise InputError(f"{file}, frame {index}: {error}. Export it again.") from error
        matrix[:, 3] = matrix[:, 3] / scale + centre
        half_view = math.tan(math.radians(frame.fov) / 2) * min(size) / size[1]
        field_of_view = math.degrees(2 * math.atan(half_view))
        orbit = Orbit.through(
            checked_pose(matrix.tolist()), scene.up, scene.distance, field_of_view
        )
        keyframes.append(Keyframe(index / fps, Shot(orbit)))
    crop = _convert_crop(saved.crop, turn, centre, scale) if saved.crop else None
    return CameraPath(scene.box.centre, fps=fps, size=size, crop=crop).holding(keyframes)


def _convert_crop(crop: _Crop, rotation: np.ndarray, centre: np.ndarray, scale: float) -> Crop:
    """Return the box in the dataset's coordinates, given the result of `normalisation`."""
    from scipy.spatial.transform import Rotation  # late: it would slow every start

    x, y, z = map(as_vector, Rotation.from_euler("xyz", crop.crop_rot).as_matrix().T @ rotation)
    position = rotation.T @ crop.crop_center / scale + centre
    return Crop(as_vector(position), as_vector(np.divide(crop.crop_scale, scale)), (x, y, z))


def normalisation(dataset: Dataset) -> tuple[Float[np.ndarray, "3 3"], np.ndarray, float]:
    """With its default options, nerfstudio puts a point x at `scale * turn @ (x - centre)`."""
    views = {view.photo: view for split in dataset.splits.values() for view in split}
    poses = np.array([view.camera.pose for view in views.values()])
    imported, method = _IMPORTS.get(
        dataset.source.format, (np.eye(3), dataset.orientation_override)
    )
    if method not in ("up", "none"):
        raise InputError(
            f"{dataset.source.origin} has the orientation_override '{method}', and only 'up' and "
            "'none' are supported. Export the path in the dataset's coordinates, and pass "
            "--path-coordinates dataset."
        )
    turn = imported
    if method == "up":
        from scipy.spatial.transform import Rotation  # late: it would slow every start

        # The shortest rotation that takes the cameras' mean up to z.
        up = imported @ poses[..., 1].mean(axis=0)
        turn = Rotation.align_vectors([0, 0, 1], up)[0].as_matrix() @ imported
    centre = poses[..., 3].mean(axis=0)
    return turn, centre, 1 / (np.abs((poses[..., 3] - centre) @ turn.T).max() or 1.0)
