"""Scoring a model against photos, scale by scale."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from engine.data import images
from engine.data.dataset import View, get_unique_names
from engine.data.pyramid import check_scales
from engine.errors import InputError
from engine.export.images import write_png
from engine.folders import empty_folder, require_empty
from engine.jobs import Job, stage
from engine.lighting.staging import AS_TRAINED, Staging
from engine.models.protocol import Model, Relightable
from engine.rendering.frames import CONES, Sampling, render_frame
from engine.rendering.metrics import ImagePair
from engine.rendering.pictures import BACKGROUNDS, error_picture, to_picture


@dataclass(frozen=True, slots=True)
class Scores:
    psnr: float
    ssim: float
    seconds_per_frame: float


def evenly_spaced(views: Sequence[View], count: int | None) -> list[View]:
    if count is not None and count < 1:
        raise InputError(f"Cannot choose {count} views. Give 1 or more.")
    count = min(count or len(views), len(views))
    return [views[index * len(views) // count] for index in range(count)]


def evaluate(
    model: Model,
    views: Sequence[View],
    scales: Sequence[int],
    folder: Path | None = None,
    sampling: Sampling = CONES,
    errors_folder: Path | None = None,
    staging: Staging = AS_TRAINED,
) -> Job[dict[int, Scores]]:
    """Means over the views: sRGB on white, or linear light on black and tone-mapped.

    A view is lit by its own lights. With a folder, each render is also written as
    `folder/<scale>/<photo's stem>.png`, and likewise each error map. Where stems repeat, the
    photos' directories are kept.
    """
    check_scales([view.camera for view in views], scales)
    names = [name.with_suffix(".png") for name in get_unique_names(views)]
    _make_room([place for place in (folder, errors_folder) if place is not None], names, scales)
    space = model.scene.colour_space
    model.compile(training=False)
    rows: dict[int, list[tuple[float, float, float]]] = {scale: [] for scale in scales}
    done, whole = 0.0, len(views) * sum(scale**-2 for scale in scales)
    for view, name in zip(views, names, strict=True):
        own_space = images.colour_space(view.photo)
        if own_space != space and not isinstance(model, Relightable):
            raise InputError(f"{view.photo} is not {space} as the run is. Choose another --split.")
        photo = view.load(linear=space == "linear")
        lit = replace(staging, lights=view.lights)
        for scale in scales:
            started = time.perf_counter()
            job = render_frame(model, view.camera.shrunk(scale), "colour", sampling, lit)
            before, done = done, done + scale**-2 / whole
            pixels = (yield from stage(job, "Evaluating", before, min(done, 1))).cpu()
            seconds = time.perf_counter() - started
            target = photo.downscale(scale)
            pair = ImagePair.from_pixels(pixels, target.pixels, space, own_space, target.ignored)
            if (psnr := pair.compute_psnr()) is not None:
                rows[scale].append((psnr, pair.compute_ssim(), seconds))
            if errors_folder is not None:
                errors = error_picture(pair.image, pair.target)
                write_png(errors_folder / str(scale) / name, errors.numpy())
            if folder is not None:
                picture = to_picture(pixels, "colour", model.scene, BACKGROUNDS["white"])
                write_png(folder / str(scale) / name, picture.numpy())
    if empty := [scale for scale in scales if not rows[scale]]:
        raise InputError(
            f"Masks leave no pixel to score at scale {empty[0]}. Choose other --scales."
        )
    return {scale: Scores(*map(fmean, zip(*rows[scale], strict=True))) for scale in scales}


def _make_room(folders: Sequence[Path], names: Sequence[Path], scales: Sequence[int]) -> None:
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("Images and error maps have the same names. Give each its own folder.")
    ((name, count),) = Counter(names).most_common(1)
    if folders and count > 1:
        raise InputError(
            f"{count} frames of one directory have the stem '{name.stem}', so their renders would "
            "replace each other. Rename them, or leave out --images and --errors."
        )
    places = [folder / str(scale) for folder in folders for scale in scales]
    for place in places:
        require_empty(place, "Choose another.")
    for place in places:
        empty_folder(place)
