"""Keys that other tools put in transforms files, and that change what a pose or a lens means."""

from typing import Any

import numpy as np

from engine.geometry.conventions import convert_poses

_UNDISTORT = "Undistort the photos, or state the lens with k1 to k4, p1 and p2"
# Keys that cannot be honoured if they are set, with the explanation.
_UNSUPPORTED = {
    "equirectangular": (
        "is instant-ngp's equal-area panorama, which is not supported. For an ordinary panorama, "
        'use "camera_model": "EQUIRECTANGULAR"'
    ),
    "orthographic": "is a lens that is not supported. Use perspective images",
    "normal_mts_args": "marks Mitsuba's axes. Remove it, and let the convention be detected",
    **{
        f"ftheta_p{power}": f"is an f-theta lens, which is not supported. {_UNDISTORT}"
        for power in range(5)
    },
    **dict.fromkeys(
        ("s3", "s4", "p3", "p4", "b1", "b2", "tau_x", "tau_y", "omega", "xi"),
        f"is a lens term that is not supported. {_UNDISTORT}",
    ),
}
_ALIASES = {
    "img_path": "file_path",
    "transform_matrix_start": "transform_matrix",
    "sx1": "s1",
    "sy1": "s2",
}
KEYS = (*_UNSUPPORTED, *_ALIASES, "latlong", "rolling_shutter", "kappa")


def translate_keys(frame: dict[str, Any]) -> dict[str, Any]:
    """Return the frame with this project's keys. Raises ValueError for an unsupported key."""
    for key, explanation in _UNSUPPORTED.items():
        # Beside phi and kappa, omega is an angle of the pose, which the matrix already holds.
        if frame.get(key) and not (key == "omega" and "kappa" in frame):
            raise ValueError(f"{key} {explanation}")
    frame = {own: frame[alias] for alias, own in _ALIASES.items() if alias in frame} | frame
    if frame.get("latlong"):
        frame["camera_model"] = "EQUIRECTANGULAR"
    start = frame.get("transform_matrix_start", frame.get("transform_matrix"))
    shutter = frame.get("rolling_shutter")
    if (
        frame.get("transform_matrix_end", start) != start
        and isinstance(shutter, list)
        and any(shutter)
    ):
        raise ValueError(
            "rolling_shutter with a different transform_matrix_end is not supported. Give one "
            "transform_matrix, for the middle of the exposure"
        )
    if "R_opt" in frame or "T_opt" in frame:
        frame["transform_matrix"] = _convert_optimised_pose(frame.get("R_opt"), frame.get("T_opt"))
    return frame


def _convert_optimised_pose(rotation: object, translation: object) -> list[list[float]]:
    """GS^3 stores a world-to-camera pose in OpenCV's axes, with its rotation transposed."""
    try:
        columns = (
            np.array(rotation, float).reshape(3, 3).T,
            np.array(translation, float).reshape(3),
        )
    except (TypeError, ValueError) as error:
        raise ValueError("R_opt must be 3x3, and T_opt three numbers") from error
    pose: list[list[float]] = convert_poses(np.column_stack(columns), "RDF-inverse").tolist()
    return pose
