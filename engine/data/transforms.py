"""Transforms files: the JSON that lists frames with their poses and lenses."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError, model_validator

from engine.data import foreign_keys, frame_lights
from engine.data.decoding import MAX_PIXELS
from engine.data.documents import read_json
from engine.errors import InputError, first_problem
from engine.geometry.cameras import Camera, Pose
from engine.geometry.conventions import NATIVE, convert_pose
from engine.geometry.lenses import COEFFICIENTS, Projection, trim_coefficients
from engine.lighting.lights import Rig

MAX_FRAMES = 20_000

_Angle = Annotated[float, Field(gt=1e-6, lt=math.pi)]
_Focal = Annotated[float, Field(gt=1e-3, lt=1e9)]
_Degrees = Annotated[float, Field(gt=1e-4, lt=180)]
_Side = Annotated[float, Field(ge=1, le=MAX_PIXELS)]  # some tools write half of an odd size
_Depth = Annotated[float, Field(gt=0, lt=1e12)]
_PROJECTIONS: dict[str, Projection] = {
    **dict.fromkeys(
        ("OPENCV", "PERSPECTIVE", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL"),
        "perspective",
    ),
    "FULL_OPENCV": "perspective",
    **dict.fromkeys(
        ("OPENCV_FISHEYE", "FISHEYE", "RADIAL_FISHEYE", "SIMPLE_RADIAL_FISHEYE"), "fisheye"
    ),
    "EQUIRECTANGULAR": "equirectangular",
}
# Four forms of the horizontal focal length, and three of the vertical.
_FOCAL_KEYS = (
    *("fl_x", "camera_angle_x", "x_fov", "camera_intrinsics"),
    *("fl_y", "camera_angle_y", "y_fov"),
)


class Frame(BaseModel):
    """One frame, with the file's top-level keys filled in where it has none of its own."""

    transform_matrix: list[list[float | None]] | None  # JavaScript writes NaN as null
    file_path: str | None = None
    file_ext: str = ""
    mask_path: str | None = None
    exif_rotation: bool | None = None  # whether the lens and the pose are for the upright photo
    depths: tuple[_Depth, _Depth] | None = None  # of what it sees: the nearest, and a typical one
    points: tuple[tuple[FiniteFloat, FiniteFloat, FiniteFloat], ...] = ()  # on what it sees
    lights: Rig | None = None
    camera_intrinsics: tuple[FiniteFloat, FiniteFloat, _Focal, _Focal] | None = None
    camera_angle_x: _Angle | None = None
    camera_angle_y: _Angle | None = None
    x_fov: _Degrees | None = None
    y_fov: _Degrees | None = None
    fl_x: _Focal | None = None
    fl_y: _Focal | None = None
    cx: FiniteFloat | None = None
    cy: FiniteFloat | None = None
    w: _Side | None = None
    h: _Side | None = None
    k1: FiniteFloat = 0
    k2: FiniteFloat = 0
    k3: FiniteFloat = 0
    p1: FiniteFloat = 0
    p2: FiniteFloat = 0
    k4: FiniteFloat = 0
    s1: FiniteFloat = 0
    s2: FiniteFloat = 0
    k5: FiniteFloat = 0
    k6: FiniteFloat = 0
    d1: FiniteFloat = 0
    d2: FiniteFloat = 0
    d3: FiniteFloat = 0
    skew_x: FiniteFloat = 0
    skew_y: FiniteFloat = 0
    distortion_params: Annotated[list[FiniteFloat], Field(min_length=6, max_length=6)] | None = None
    camera_model: str = "OPENCV"
    is_fisheye: bool = False
    fisheye_crop_radius: _Focal | None = None  # in pixels, about the image's centre
    white_transparent: bool = False
    black_transparent: bool = False
    fix_premult: bool = False  # whether an EXR has straight alpha

    @model_validator(mode="after")
    def _spread_intrinsics(self) -> Self:
        if self.camera_intrinsics is not None and not (self.fl_x or self.fl_y):
            self.cx, self.cy, self.fl_x, self.fl_y = self.camera_intrinsics
        if self.distortion_params is not None:
            self.k1, self.k2, self.k3, self.k4, self.p1, self.p2 = self.distortion_params
        if self.k5 or self.k6 or self.camera_model.upper() == "FULL_OPENCV":
            if self.projection != "perspective":
                raise ValueError("k5 and k6 are not supported for a fisheye or panoramic lens")
            self.d1, self.d2, self.d3, self.k4 = self.k4, self.k5, self.k6, 0
        # instant-ngp prefers these to every other form.
        if self.x_fov:
            self.fl_x, self.camera_angle_x = None, math.radians(self.x_fov)
        if self.y_fov:
            self.fl_y, self.camera_angle_y = None, math.radians(self.y_fov)
        return self

    @property
    def projection(self) -> Projection:
        return "fisheye" if self.is_fisheye else _PROJECTIONS[self.camera_model.upper()]

    @property
    def has_lens(self) -> bool:
        stated = (self.fl_x, self.fl_y, self.camera_angle_x, self.camera_angle_y)
        return any(stated) or self.projection == "equirectangular"

    def camera(self, width: int, height: int) -> Camera:
        """The frame's camera, for the size that it states or else the size given."""
        stated_width, stated_height = self.w or width, self.h or height
        width, height = round(stated_width), round(stated_height)
        if self.projection == "equirectangular":
            focal, centre = (width / math.tau, height / math.pi), (width / 2, height / 2)
            return Camera(
                width,
                height,
                focal,
                centre,
                checked_pose(self.transform_matrix),
                (),
                self.projection,
            )
        focal_x = self.fl_x or _focal(stated_width, self.camera_angle_x)
        focal_y = self.fl_y or (None if self.fl_x else _focal(stated_height, self.camera_angle_y))
        either = focal_x or focal_y
        if either is None:
            raise ValueError("it has no lens (camera_angle_x or fl_x)")
        scale_x, scale_y = width / stated_width, height / stated_height
        return Camera(
            width,
            height,
            (scale_x * (focal_x or either), scale_y * (focal_y or either)),
            (
                width / 2 if self.cx is None else scale_x * self.cx,
                height / 2 if self.cy is None else scale_y * self.cy,
            ),
            checked_pose(self.transform_matrix),
            trim_coefficients([getattr(self, name) for name in COEFFICIENTS]),
            self.projection,
        )


def checked_pose(rows: Sequence[Sequence[float | None]] | None) -> Pose:
    """Raises ValueError, with the reason, unless the matrix places a camera."""
    if [len(row) for row in rows or ()] not in ([4] * 3, [4] * 4):
        raise ValueError("its transform_matrix is not 4x4 or 3x4")
    matrix = np.array(rows, dtype=float)
    if not (np.abs(matrix) < 1e12).all():
        raise ValueError("its transform_matrix is not finite")
    if matrix[3:, :3].any():
        raise ValueError("its transform_matrix does not end in the row 0 0 0 1 (transposed?)")
    # Blender puts an object's scale into its matrix; it has no effect on the view.
    matrix[:3, :3] /= np.linalg.norm(matrix[:3, :3], axis=0).clip(1e-30)
    if not np.allclose(matrix[:3, :3].T @ matrix[:3, :3], np.eye(3), atol=0.02):
        raise ValueError("its transform_matrix does not hold a rotation")
    x, y, z = (tuple(row) for row in matrix[:3].tolist())
    return x, y, z


def read_document(path: Path) -> dict[str, Any]:
    document = read_json(path)
    if not (isinstance(document, dict) and isinstance(document.get("frames"), list)):
        raise InputError(f'{path} has no "frames" list. Add one, with an entry for each camera.')
    return document


def frames_of(document: dict[str, Any], path: Path, with_lights: bool = True) -> list[Frame]:
    """The frames of what was read from `path`, in order. There may be none."""
    entries = document["frames"]
    if len(entries) > MAX_FRAMES:
        raise InputError(f"{path} has {len(entries)} frames. Keep at most {MAX_FRAMES}.")
    keys = {*Frame.model_fields, *frame_lights.KEYS, *foreign_keys.KEYS}
    shared = {key: value for key, value in document.items() if key in keys}
    return [
        _read_frame(path, index, shared, entry, with_lights) for index, entry in enumerate(entries)
    ]


def read_cameras(
    path: Path, default: Camera, with_lights: bool = True, convention: str = NATIVE
) -> list[tuple[Camera, Rig | None]]:
    """Every frame's camera and lights. Any size or lens that it leaves out is `default`'s."""
    cameras = []
    for index, frame in enumerate(frames_of(read_document(path), path, with_lights)):
        try:
            camera = _complete(frame, default)
            camera = replace(camera, pose=convert_pose(camera.pose, convention))
            cameras.append((camera, frame.lights))
        except ValueError as error:
            raise InputError(f"{path}, frame {index}: {error}. Fix or remove it.") from error
    if not cameras:
        raise InputError(f'{path} has no frames. Add at least one to its "frames" list.')
    return cameras


def _complete(frame: Frame, default: Camera) -> Camera:
    aspect = default.width / default.height
    width = max(round(frame.w or (frame.h or default.height) * aspect), 1)
    height = max(round(frame.h or width / aspect), 1)
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels")
    if not frame.has_lens:
        # Keep the horizontal field of view, and the shape of the pixels.
        zoom = width / default.width
        lens = {
            "fl_x": default.focal[0] * zoom,
            "fl_y": default.focal[1] * zoom,
            "cx": default.centre[0] * zoom,
            "cy": height / 2 + (default.centre[1] - default.height / 2) * zoom,
            "camera_model": default.projection,
            **dict(zip(COEFFICIENTS, default.distortion, strict=False)),
        }
        stated = frame.model_dump(exclude_unset=True, exclude_none=True)
        frame = frame.model_copy(update=lens | stated)
    return frame.camera(width, height)


def _read_frame(
    path: Path, index: int, shared: dict[str, Any], entry: object, with_lights: bool
) -> Frame:
    place = f"{path}, frame {index}"
    try:
        if isinstance(entry, dict):
            place += f" ({entry['file_path']})" if isinstance(entry.get("file_path"), str) else ""
            entry = foreign_keys.translate_keys(_inherit_keys(shared, entry))
            _check_names_and_units(entry)
            entry["lights"] = frame_lights.lights_of(entry, path.parent) if with_lights else None
        return Frame.model_validate(entry)
    except ValidationError as error:
        raise InputError(f"{place}: {first_problem(error)}. Fix it.") from error
    except ValueError as error:
        raise InputError(f"{place}: {error}. Fix it.") from error


def _inherit_keys(shared: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """A frame that states its focal length, in any form, replaces every form at the top."""
    if any(entry.get(key) is not None for key in _FOCAL_KEYS):
        # With only a vertical one, the horizontal one is still the file's.
        has_x = any(entry.get(key) is not None for key in _FOCAL_KEYS[:4])
        replaced = _FOCAL_KEYS if has_x else _FOCAL_KEYS[4:]
        shared = {key: value for key, value in shared.items() if key not in replaced}
    return shared | entry


def _check_names_and_units(entry: dict[str, Any]) -> None:
    if str(model := entry.get("camera_model", "OPENCV")).upper() not in _PROJECTIONS:
        raise ValueError(
            f"camera_model '{model}' is not supported. Undistort the photos, or use one of: "
            f"{', '.join(_PROJECTIONS)}"
        )
    for key in ("camera_angle_x", "camera_angle_y"):
        if isinstance(angle := entry.get(key), int | float) and math.pi <= angle < 360:
            raise ValueError(
                f"{key} is {angle:g}, but must be in radians: {angle:g} degrees is "
                f"{math.radians(angle):.4f}"
            )


def _focal(pixels: float, angle: float | None) -> float | None:
    return None if angle is None else pixels / (2 * math.tan(angle / 2))
