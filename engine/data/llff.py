"""LLFF's format: `poses_bounds.npy`, with a row for each photo in order of name."""

import numpy as np

from engine.data.dataset import Dataset
from engine.data.finding import IMAGES, Finder, copies_of, photos_in
from engine.data.formats import Source
from engine.data.pairing import pair
from engine.data.transforms import MAX_FRAMES, frames_of
from engine.errors import InputError
from engine.jobs import Job

_FAR_SHARE = 0.75  # of the way from near to far, in disparity, at which LLFF puts its focus


def read_llff(source: Source) -> Job[Dataset]:
    path, rows = source.origin, _read_rows(source)
    copies = {copy.path: photos_in(copy.path) for copy in copies_of(source.folder / IMAGES)}
    photos = next((each for each in copies.values() if len(each) == len(rows)), None)
    if photos is None:
        counts = ", ".join(f"{folder.name} has {len(each)}" for folder, each in copies.items())
        raise InputError(
            f"{path} has {len(rows)} poses, but {counts or 'there is no images folder'}. "
            "It names none, so they cannot be matched. Put back exactly the photos that it is for."
        )
    frames = [
        {"file_path": f"{photo.parent.name}/{photo.name}", **_frame(row)}
        for photo, row in zip(photos, rows, strict=True)
    ]
    listed = frames_of({"frames": frames, "exif_rotation": False}, path)
    paired = yield from pair(listed, path, Finder(source.folder, path))
    paired.require_most(path)
    return Dataset(source, {"train": paired.views}, paired.skipped)


def _read_rows(source: Source) -> np.ndarray:
    try:
        rows = np.lib.format.open_memmap(source.origin, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"{source.origin} is not a whole array of numbers. Make it again."
        ) from error
    if rows.ndim != 2 or rows.shape[1] != 17 or rows.dtype.kind not in "fiu":
        raise InputError(f"{source.origin} has shape {rows.shape}. It needs 17 numbers a photo.")
    if len(rows) > MAX_FRAMES:
        raise InputError(f"{source.origin} has {len(rows)} poses. Keep at most {MAX_FRAMES}.")
    return np.array(rows, dtype=float)


def _frame(row: np.ndarray) -> dict[str, object]:
    if not np.isfinite(row[:15]).all():
        return {"transform_matrix": np.full((3, 4), np.nan).tolist(), "fl_x": 1}  # to be skipped
    down, right, back, position, (height, width, focal) = row[:15].reshape(3, 5).T
    near, far = row[15:]
    known = 0 < near <= far < np.inf
    return {
        "transform_matrix": np.stack([right, -down, back, position], axis=1).tolist(),
        "w": round(width),
        "h": round(height),
        "fl_x": focal,
        "depths": (near, 1 / ((1 - _FAR_SHARE) / near + _FAR_SHARE / far)) if known else None,
    }
