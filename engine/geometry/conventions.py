"""Conventions for pose matrices, named by where the camera's x, y and z axes point.

"RUB" is right, up and back, as in OpenGL and this project. "RDF" is right, down and forward, as in
OpenCV. A name that ends in "-inverse" is for world-to-camera matrices.
"""

import itertools

import numpy as np

from engine.geometry.cameras import Pose

NATIVE = "RUB"
_AXES = ("".join(letters) for letters in itertools.product("RL", "UD", "BF"))
# The common ones first, and mirrored axes last.
_ORDERED_AXES = dict.fromkeys(("RUB", "RDF", "LUF", "LDB", *_AXES))
CONVENTIONS = tuple(axes + suffix for axes in _ORDERED_AXES for suffix in ("", "-inverse"))


def convert_poses(matrices: np.ndarray, convention: str) -> np.ndarray:
    """Return matrices (..., 3, 4) of `convention` as camera-to-world ones with native axes."""
    rotations, translations = matrices[..., :3], matrices[..., 3:]
    if convention.endswith("-inverse"):
        rotations = rotations.swapaxes(-1, -2)
        translations = -rotations @ translations
    signs = [
        1 if letter == native else -1 for letter, native in zip(convention, NATIVE, strict=False)
    ]
    return np.concatenate([rotations * signs, translations], axis=-1)


def convert_pose(pose: Pose, convention: str) -> Pose:
    x, y, z = map(tuple, convert_poses(np.array(pose), convention).tolist())
    return x, y, z


def describe_convention(convention: str) -> str:
    direction = "world-to-camera" if convention.endswith("-inverse") else "camera-to-world"
    words = {"R": "right", "L": "left", "U": "up", "D": "down", "B": "back", "F": "forward"}
    axes = ", ".join(
        f"{axis} {words[letter]}" for axis, letter in zip("xyz", convention, strict=False)
    )
    return f"{direction} with {axes}" + " (OpenCV's axes)" * convention.startswith("RDF")
