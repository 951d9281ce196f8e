"""From a path to a Dataset, whatever its format."""

import contextlib
import sys
from pathlib import Path

from engine.data import images
from engine.data.colmap import read_colmap
from engine.data.dataset import Dataset
from engine.data.formats import Source, detect
from engine.data.llff import read_llff
from engine.data.metashape import read_metashape
from engine.data.point_clouds import add_ply_depths
from engine.data.polycam import read_polycam
from engine.data.pose_checks import mark_outliers, resolve_convention
from engine.data.realitycapture import read_realitycapture
from engine.data.splits import read_transforms
from engine.data.transparency import resolve_alpha, resolve_masks
from engine.data.unposed import read_unposed
from engine.errors import InputError
from engine.jobs import Job, finish
from engine.settings import TrainingSettings

_READERS = {
    "blender": read_transforms,
    "transforms": read_transforms,
    "colmap": read_colmap,
    "llff": read_llff,
    "metashape": read_metashape,
    "realitycapture": read_realitycapture,
    "polycam": read_polycam,
}
_DEFAULT_SETTINGS = TrainingSettings()


def load_dataset(path: Path, holdout: int | None = None) -> Dataset:
    """The dataset in a folder, or the one that a file belongs to."""
    return finish(reading(detect(path))).with_holdout(holdout)


def reading(
    source: Source, settings: TrainingSettings = _DEFAULT_SETTINGS, cameras: Path | None = None
) -> Job[Dataset]:
    """Read `source` as the light, alpha, mask and pose `settings` say. No holdout is applied.

    A source with no poses takes those in the file `cameras`, or else is solved.
    """
    job = _READERS[source.format](source) if source.has_poses else read_unposed(source, cameras)
    # OpenEXR prints its complaints to standard output, which belongs to --json.
    with contextlib.redirect_stdout(sys.stderr):
        dataset = (yield from job).add_messages(notes=source.notes)
    if len({images.colour_space(view.photo) for view in dataset.splits["train"]}) > 1:
        raise InputError(
            f"{source.origin} mixes EXR or float TIFF with other photos. Use one kind."
        )
    dataset = yield from resolve_masks(dataset, settings.masks)
    dataset = yield from resolve_alpha(dataset, settings.alpha)
    # The other formats define their own convention.
    if source.format in ("blender", "transforms"):
        dataset = yield from resolve_convention(dataset, settings.pose_convention)
    if dataset.point_cloud is not None:
        dataset = add_ply_depths(dataset, dataset.point_cloud)
    if not settings.keep_outliers:
        dataset = mark_outliers(dataset)
    return dataset if settings.light == "stated" else dataset.without_training_lights()
