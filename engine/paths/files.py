"""Paths as JSON: our own files, and nerfstudio's."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from engine.data.dataset import Dataset
from engine.data.documents import parse_versioned, read_json, write_json
from engine.data.transforms import checked_pose
from engine.errors import InputError
from engine.geometry.bounds import as_vector
from engine.geometry.orbit import Orbit
from engine.lighting.rigs import parse_rig, rig_entries
from engine.paths.nerfstudio import read_nerfstudio
from engine.paths.path import (
    MAX_FRAMES,
    MAX_SECONDS,
    USUAL_SIZE,
    CameraPath,
    FieldOfView,
    Fps,
    Keyframe,
    Shot,
    Side,
)
from engine.scene import Scene

FORMAT_VERSION = 1
_Number = Annotated[float, Field(gt=-1e12, lt=1e12)]


class _Strict(BaseModel):
    # A mistyped optional key would otherwise be dropped without a word.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Keyframe(_Strict):
    time: float = Field(ge=0, le=MAX_SECONDS + 1)
    transform_matrix: list[list[float | None]]
    field_of_view: FieldOfView
    distance: float | None = Field(default=None, gt=1e-12, lt=1e12)
    cone: float = Field(default=1.0, ge=0, le=1e3)
    lights: list[Any] | None = None


class _Path(_Strict):
    format_version: Literal[1] = 1
    fps: Fps = 30
    width: Side = USUAL_SIZE[0]
    height: Side = USUAL_SIZE[1]
    loop: bool = False
    up: tuple[_Number, _Number, _Number] | None = None
    centre: tuple[_Number, _Number, _Number] | None = None
    keyframes: list[_Keyframe] = Field(min_length=1, max_length=MAX_FRAMES)


def read_path(file: Path, scene: Scene, dataset: Callable[[], Dataset] | None) -> CameraPath:
    """A file of nerfstudio's is in coordinates that follow from the `dataset`, if that is given."""
    document = read_json(file)
    if isinstance(document, dict) and "camera_path" in document:
        return read_nerfstudio(document, file, scene, dataset)
    if isinstance(document, dict) and "frames" in document:
        raise InputError(f"{file} is a transforms file, not a path. Give it to render --cameras.")
    if isinstance(document, dict) and "path" in document and "keyframes" not in document:
        raise InputError(
            f"{file} is an instant-ngp camera path, which is not read. Give a path that Conelight "
            "or nerfstudio saved, or a transforms file to render --cameras."
        )
    saved = parse_versioned(document, file, _Path, FORMAT_VERSION)
    up = np.array(saved.up if saved.up and any(saved.up) else scene.up)
    keyframes = []
    for index, each in enumerate(saved.keyframes):
        try:
            pose = checked_pose(each.transform_matrix)
            lights = None if each.lights is None else parse_rig(each.lights, file.parent)
        except ValueError as error:
            raise InputError(f"{file}, keyframe {index}: {error}. Fix or remove it.") from error
        distance = each.distance or scene.distance
        orbit = Orbit.through(
            pose, as_vector(up / np.linalg.norm(up)), distance, each.field_of_view
        )
        keyframes.append(Keyframe(each.time, Shot(orbit, each.cone, lights)))
    size = (saved.width, saved.height)
    path = CameraPath(saved.centre or scene.box.centre, (), saved.loop, saved.fps, size)
    return path.holding(keyframes)


def write_path(file: Path, path: CameraPath, replace: bool = False) -> None:
    if not path.keyframes:
        raise InputError("The path has no keyframes. Add one first.")
    keyframes = [
        _Keyframe(
            time=each.time,
            transform_matrix=np.vstack([each.shot.orbit.pose(), (0, 0, 0, 1)]).tolist(),
            field_of_view=each.shot.orbit.field_of_view,
            distance=each.shot.orbit.distance,
            cone=each.shot.cone,
            lights=None if each.shot.lights is None else rig_entries(each.shot.lights, file.parent),
        )
        for each in path.keyframes
    ]
    saved = _Path(
        fps=path.fps,
        width=path.size[0],
        height=path.size[1],
        loop=path.loop,
        up=path.keyframes[0].shot.orbit.up,
        centre=path.centre,
        keyframes=keyframes,
    )
    write_json(file, saved.model_dump(mode="json", exclude_none=True), replace)
