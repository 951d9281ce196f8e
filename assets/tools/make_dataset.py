"""Path-trace a Blender-format dataset of the demo scene, or of any mesh.

    python -m assets.tools.make_dataset OUT [--mesh FILE] [--lighting moving|flash|fixed] [--exr]

With the defaults this makes the demo in `assets/demo`.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import imagecodecs
import mitsuba as mi
import numpy as np
import torch
from tqdm import tqdm

from assets.tools.fairground import fairground
from assets.tools.shapes import Shape, paint
from engine.colour import linear_to_srgb, straight
from engine.export.images import write_exr
from engine.folders import empty_folder
from engine.geometry.orbit import Orbit

_Light = dict[str, Any]

FIELD_OF_VIEW = 38.0  # degrees
DISTANCE = 4.2
_GOLDEN_TURN = math.pi * (3 - math.sqrt(5))
_LAMP_DISTANCE = 5.0
_DAY, _DUSK = [0.42, 0.46, 0.54], [0.18, 0.2, 0.24]
_SUN = {"type": "directional", "direction": [-0.45, 0.55, -0.8], "irradiance": [2.6, 2.3, 1.9]}


def mesh_shape(path: Path) -> Shape:
    """An OBJ or PLY mesh with z up, centred and scaled to fill the views."""
    shape = {"type": path.suffix[1:].lower(), "filename": str(path), "bsdf": paint((0.7, 0.6, 0.5))}
    bounds = mi.load_dict(shape).bbox()
    fit = mi.ScalarTransform4f().scale(2.6 / float(np.linalg.norm(bounds.extents())))
    return shape | {"to_world": fit.translate(-bounds.center())}


def spiral(count: int, offset: float) -> list[np.ndarray]:
    """Camera-to-world matrices spread evenly over the upper half of a sphere."""
    matrices = []
    for index in range(count):
        # The heights start part of the way up, so that the first view is a three-quarter one.
        height = 0.06 + 0.92 * (((index + offset) / count + 0.4) % 1)
        turn = _GOLDEN_TURN * index + 6 * offset - 1.0
        orbit = Orbit((0, 0, 0), (0, 0, 1), turn, math.asin(height), DISTANCE, FIELD_OF_VIEW)
        matrices.append(np.vstack([orbit.pose(), (0, 0, 0, 1)]))
    return matrices


def lights_for(lighting: str, matrix: np.ndarray, random: np.random.Generator) -> list[_Light]:
    """The lights of one view, in the form that a frame records them."""
    if lighting == "fixed":
        return [_SUN, {"type": "ambient", "radiance": _DAY}]
    if lighting == "flash":
        return [{"type": "point", "position": matrix[:3, 3].tolist(), "intensity": [40, 40, 40]}]
    height, turn = random.uniform((0.2, 0), (1, 2 * math.pi))
    lamp = Orbit((0, 0, 0), (0, 0, 1), turn, math.asin(height), _LAMP_DISTANCE, FIELD_OF_VIEW)
    position = [round(row[3], 4) for row in lamp.pose()]
    return [
        {"type": "point", "position": position, "intensity": [60, 60, 60]},
        {"type": "ambient", "radiance": _DUSK},
    ]


def trace(
    shapes: list[Shape], lights: list[_Light], matrix: np.ndarray, size: int, samples: int
) -> torch.Tensor:
    """Linear premultiplied RGBA."""
    parts = {f"part{index}": part for index, part in enumerate([*shapes, *map(_emitter, lights)])}
    sensor = {
        "type": "perspective",
        "fov": FIELD_OF_VIEW,
        # Mitsuba's cameras look down +z with x to the left.
        "to_world": mi.ScalarTransform4f((matrix @ np.diag([-1, 1, -1, 1])).tolist()),
        "sampler": {"type": "multijitter", "sample_count": samples},
        "film": {
            "type": "hdrfilm",
            "width": size,
            "height": size,
            "pixel_format": "rgba",
            "rfilter": {"type": "box"},
        },
    }
    tracer = {"type": "path", "max_depth": 5, "hide_emitters": True}
    scene = mi.load_dict({"type": "scene", "integrator": tracer, "sensor": sensor, **parts})
    return torch.from_numpy(np.array(mi.render(scene)))


def write_photo(path: Path, pixels: torch.Tensor, levels: int) -> None:
    stored = torch.cat([linear_to_srgb(straight(pixels)), pixels[..., 3:]], dim=-1)
    steps = pixels.new_tensor([levels - 1] * 3 + [255])
    stored = (stored.clamp(0, 1) * steps).round() * (255 / steps)
    # With few levels, the values themselves pack better than their differences.
    unfiltered = imagecodecs.PNG.FILTER.NONE
    path.write_bytes(
        imagecodecs.png_encode(stored.round().byte().numpy(), level=9, filter=unfiltered)
    )


def _emitter(light: _Light) -> dict[str, Any]:
    colours = {
        key: {"type": "rgb", "value": value}
        for key, value in light.items()
        if key in ("intensity", "radiance", "irradiance")
    }
    return light | colours | ({"type": "constant"} if light["type"] == "ambient" else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument("--mesh", type=Path, help="an OBJ or PLY file with z up")
    parser.add_argument(
        "--lighting",
        choices=("moving", "flash", "fixed"),
        default="moving",
        help="a lamp that each frame records; or, unrecorded, a flash or the sun",
    )
    parser.add_argument("--exr", action="store_true", help="linear EXR in place of 8-bit PNG")
    parser.add_argument("--train", type=int, default=52, help="training views")
    parser.add_argument("--test", type=int, default=4, help="test views")
    parser.add_argument("--size", type=int, default=400, help="pixels on a side")
    parser.add_argument("--samples", type=int, default=100, help="paths per pixel")
    parser.add_argument("--levels", type=int, default=64, help="per PNG channel; fewer pack better")
    parser.add_argument("--variant", default="scalar_rgb", help="Mitsuba's back end")
    options = parser.parse_args()

    mi.set_variant(options.variant)
    mi.set_log_level(mi.LogLevel.Error)
    empty_folder(options.out)
    shapes = [mesh_shape(options.mesh)] if options.mesh else fairground()
    random = np.random.default_rng(0)
    for split, count, offset in (("train", options.train, 0.0), ("test", options.test, 0.37)):
        (options.out / split).mkdir()
        frames = []
        for index, matrix in enumerate(tqdm(spiral(count, offset), desc=split)):
            name = f"{split}/{index:03d}.{'exr' if options.exr else 'png'}"
            frame = {"file_path": name, "transform_matrix": matrix.round(7).tolist()}
            lights = lights_for(options.lighting, matrix, random)
            if options.lighting == "moving":
                frame["lights"] = lights
            pixels = trace(shapes, lights, matrix, options.size, options.samples)
            if options.exr:
                write_exr(options.out / name, pixels)
            else:
                write_photo(options.out / name, pixels, options.levels)
            frames.append(frame)
        document = {"camera_angle_x": math.radians(FIELD_OF_VIEW), "frames": frames}
        (options.out / f"transforms_{split}.json").write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    main()
