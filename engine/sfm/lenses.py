"""COLMAP's camera models as the lens keys of a transforms file."""

from typing import Any

import numpy as np
import pycolmap

# These are special cases of our own lens, whose terms have these other names.
_PERSPECTIVE = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
_FISHEYE = (
    "SIMPLE_FISHEYE",
    "FISHEYE",
    "SIMPLE_RADIAL_FISHEYE",
    "RADIAL_FISHEYE",
    "OPENCV_FISHEYE",
    "THIN_PRISM_FISHEYE",
)
_RENAMED = {"f": "fl_x", "fx": "fl_x", "fy": "fl_y", "k": "k1", "sx1": "s1", "sy1": "s2"}
_WORST_FIT = 0.5  # pixels
_GRID = 24


def lens_keys(camera: pycolmap.Camera) -> dict[str, Any]:
    """Raises ValueError for a lens that ours cannot follow."""
    name, size = camera.model.name, {"w": camera.width, "h": camera.height}
    if name == "EQUIRECTANGULAR":
        return size | {"camera_model": name}
    if name in _PERSPECTIVE + _FISHEYE:
        terms = zip(camera.params_info.split(", "), camera.params.tolist(), strict=True)
        model = {"camera_model": "OPENCV" if name in _PERSPECTIVE else "OPENCV_FISHEYE"}
        if name == "FULL_OPENCV":  # whose k4 to k6 are the denominator's
            model = {"camera_model": name}
        return size | model | {_RENAMED.get(term, term): value for term, value in terms}
    # The rest are fitted. A perspective lens is preferred, since depth is then along its axis.
    for fisheye in (False, True):
        error, keys = _fit(camera, fisheye)
        if error < (_WORST_FIT if fisheye else 0.1 * _WORST_FIT):
            return size | keys
    raise ValueError(f"its {name} lens cannot be followed to within {_WORST_FIT} pixels")


def _fit(camera: pycolmap.Camera, fisheye: bool) -> tuple[float, dict[str, Any]]:
    """The worst error in pixels, and the keys. A pixel is linear in all of our terms."""
    axes = (np.linspace(0, side, _GRID) for side in (camera.width, camera.height))
    pixels = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    rays = camera.cam_ray_from_img(pixels)
    valid = np.isfinite(rays).all(axis=-1)  # a fisheye's corners may see nothing
    pixels, rays = pixels[valid], rays[valid]
    if len(rays) < _GRID or (not fisheye and rays[:, 2].min() < 0.1):
        return np.inf, {}
    aside = np.hypot(*rays[:, :2].T).clip(1e-12)
    x, y = rays[:, :2].T * (np.arctan2(aside, rays[:, 2]) / aside if fisheye else 1 / rays[:, 2])
    r2, zero = x * x + y * y, np.zeros_like(x)
    terms = {
        "zoom": (x, y),
        **{f"k{power}": (x * r2**power, y * r2**power) for power in range(1, 5)},
        "p1": (2 * x * y, r2 + 2 * y * y),
        "p2": (r2 + 2 * x * x, 2 * x * y),
        "s1": (r2, zero),
        "s2": (zero, r2),
    }
    focal = np.array([camera.focal_length_x, camera.focal_length_y])
    cx, cy = camera.principal_point_x, camera.principal_point_y
    seen = ((pixels - (cx, cy)) / focal).T.ravel()
    basis = np.stack([np.concatenate(pair) for pair in terms.values()], axis=1)
    zoom, *others = solution = np.linalg.lstsq(basis, seen)[0]
    keys = {name: float(value / zoom) for name, value in zip([*terms][1:], others, strict=True)}
    fl_x, fl_y = (focal * zoom).tolist()
    model = "OPENCV_FISHEYE" if fisheye else "OPENCV"
    lens = {"camera_model": model, "fl_x": fl_x, "fl_y": fl_y, "cx": cx, "cy": cy}
    return float(np.abs(basis @ solution - seen).max() * focal.max()), lens | keys
