"""A run as a coloured mesh: fuse its depth, find the surface, paint it and write it."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from engine.apart.process import run_apart
from engine.errors import InputError
from engine.folders import drafted, require_new
from engine.geometry.cameras import Camera
from engine.geometry.crop import Crop
from engine.jobs import Job, Progress, aside, reporting, stage
from engine.meshing import SUFFIXES, fusion
from engine.meshing.painting import paint
from engine.models.protocol import Model, Relightable
from engine.rendering.pictures import to_bytes
from engine.scene import Scene

TRIANGLES, RESOLUTIONS = (100, 5_000_000), (16, 640)  # the least and the most
USUAL_TRIANGLES = 100_000
_USUAL_RESOLUTION = 256
_USUAL_SECONDS = 240  # for depth maps; a slow model gets fewer cells
_TEXELS_PER_CELL = 5  # along a side of the texture, for each cell along the box
_TEXELS_PER_FACE, _LARGEST_TEXTURE = 16, 4096
_OVERSIZED_CROP_RATIO = 3
_Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, slots=True)
class MeshOutput:
    path: Path
    triangles: int = USUAL_TRIANGLES  # at most
    resolution: int | None = None  # cells along the box's longest side; None to suit the model

    def check(self) -> None:
        if self.path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{self.path} is not a mesh's name. End it in {', '.join(SUFFIXES)}.")
        for name, value, (least, most) in (
            ("triangles", self.triangles, TRIANGLES),
            ("resolution", self.resolution, RESOLUTIONS),
        ):
            if value is not None and not least <= value <= most:
                raise InputError(
                    f"A mesh's {name} must be from {least} to {most:,}, not {value:,}."
                )
        require_new(self.path)


def export_mesh(
    model: Model, photos: Sequence[Camera], crop: Crop | None, output: MeshOutput
) -> Job[int]:
    """Returns the count of triangles. Only a cut-out can do without its `photos`' cameras."""
    output.check()
    scene, suffix = model.scene, output.path.suffix.lower()
    crop, resolution = (
        crop or scene.relit or scene.whole(),
        output.resolution or usual_resolution(model),
    )
    lattice = fusion.Lattice.over(crop, scene, resolution)
    if scene.has_alpha:
        cameras = fusion.cameras_around(crop, scene, resolution)
    else:
        cameras = fusion.cameras_among(photos, crop, resolution)
    with drafted(output.path) as draft, tempfile.TemporaryDirectory() as scratch:

        def apart(task: str, title: str, out: Path | None = None, **arrays: object) -> Job[_Arrays]:
            given, result = Path(scratch, "given.npz"), Path(scratch, "result.npz")
            yield from reporting(aside(lambda: _save(given, arrays)), Progress(title, 0))
            yield from run_apart(task, title, given, out or result)
            with np.load(result) as made:
                return {} if out else dict(made)

        fusing = fusion.fuse(model, cameras, crop, lattice)
        values, seen = yield from stage(fusing, "Finding the shape", 0, 0.4)
        seen = (seen | scene.has_alpha).cpu()
        job = apart(
            "polygonise",
            "Finding the surface",
            values=values.cpu(),
            seen=seen,
            triangles=output.triangles,
        )
        mesh = yield from stage(job, "Finding the surface", 0.4, 0.55)
        if not len(mesh["faces"]):
            raise InputError(_explain_empty_mesh(crop, scene, resolution))
        mesh["normals"] = mesh["normals"] @ lattice.axes
        mesh["vertices"] = lattice.points(torch.from_numpy(mesh["vertices"])).numpy()
        points, normals, width = mesh["vertices"], mesh["normals"], lattice.cell
        if suffix == ".glb":
            wanted = max(
                _TEXELS_PER_CELL * resolution, math.sqrt(_TEXELS_PER_FACE * len(mesh["faces"]))
            )
            side = min(2 ** round(math.log2(wanted)), _LARGEST_TEXTURE)
            mesh = yield from stage(
                apart("unwrap", "Unwrapping", None, side=side, **mesh), "Unwrapping", 0.55, 0.85
            )
            points, normals, width = mesh.pop("texel_points"), mesh.pop("texel_normals"), width / 2
        places, ways = torch.tensor(
            np.stack([points, normals]), dtype=torch.float32, device=model.device
        )
        painting = paint(
            model, places, ways, photos[:: len(photos) // 200 + 1], lattice.cell, width
        )
        colours = to_bytes((yield from stage(painting, "Painting", 0.85, 0.97))).cpu().numpy()
        mesh["paint"] = colours[mesh.pop("texels")] if suffix == ".glb" else colours
        facts = {"suffix": suffix, "origin": scene.origin, "lit": isinstance(model, Relightable)}
        facts |= {"up": scene.up, "is_closed": scene.has_alpha}
        yield from stage(apart("write", "Writing", draft, **mesh, **facts), "Writing", 0.97, 1)
    return len(mesh["faces"])


def _explain_empty_mesh(crop: Crop, scene: Scene, resolution: int) -> str:
    ratio = max(crop.sides) / max(scene.whole().sides)
    if ratio > _OVERSIZED_CROP_RATIO:
        return (
            f"There is no surface to export: the crop box is {ratio:,.0f} times as long as the "
            f"scene, so its {resolution} cells are too coarse. Make the crop box smaller."
        )
    return "There is no surface to export. Train for longer, or move or widen the crop box."


def usual_resolution(model: Model) -> int:
    """No finer than the photos, nor than a slow model can look at in a few minutes."""
    scene = model.scene
    rays = _USUAL_SECONDS / model.seconds_per_ray / fusion.VIEWS
    pixels = max(scene.whole().sides) / (scene.pixel_width * scene.scales[0])
    cells = min(_USUAL_RESOLUTION, math.sqrt(rays) / fusion.PIXELS_PER_CELL, 1.5 * pixels)
    return max(round(cells), RESOLUTIONS[0])


def _save(path: Path, arrays: dict[str, object]) -> None:
    np.savez(path, allow_pickle=False, **{name: np.asarray(each) for name, each in arrays.items()})
