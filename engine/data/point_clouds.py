"""Depth ranges from a point cloud that does not say which images see each point."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from engine.data.dataset import Dataset, View
from engine.geometry.bounds import Depths, as_vector

_MAX_POINT_COUNT, _MAX_PROJECTION_COUNT = 20_000, 20_000_000
_MAX_PLY_BYTES = 2**30
_CELL_COUNT = 16  # of the depth buffer, along each side of the image
_MIN_CELL_COUNT = 8


def add_point_depths(dataset: Dataset, points: np.ndarray) -> Dataset:
    """Return the dataset with `depths` for each view that has none, from world `points` (n, 3)."""
    view_count = sum(map(len, dataset.splits.values()))
    max_count = min(_MAX_POINT_COUNT, _MAX_PROJECTION_COUNT // view_count)
    points = points[:: len(points) // max_count + 1]
    points = points[np.isfinite(points).all(axis=1)]
    return dataset.map_views(
        lambda view: view if view.depths else replace(view, depths=_measure_depths(view, points))
    )


def add_ply_depths(dataset: Dataset, path: Path) -> Dataset:
    """As `add_point_depths`, from a PLY file. One that cannot be read gives a warning."""
    import trimesh  # late: it takes half a second

    try:
        if path.stat().st_size > _MAX_PLY_BYTES:
            raise ValueError(f"it is over the limit of {_MAX_PLY_BYTES >> 30} GB")
        with path.open("rb") as file:
            points = trimesh.exchange.ply.load_ply(file, skip_materials=True)["vertices"]
        if not len(points := np.asarray(points, dtype=np.float64).reshape(-1, 3)):
            raise ValueError("it has no points")
    except (OSError, ValueError, TypeError, LookupError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        warning = (
            f"The point cloud {path} (ply_file_path) cannot be read, and is not used: {cause}."
        )
        return dataset.add_messages(warnings=[warning])
    dataset = add_point_depths(dataset, points)
    return dataset.add_messages(notes=[f"The scene's depth range is taken from {path.name}."])


def _measure_depths(view: View, points: np.ndarray) -> Depths | None:
    """Only each cell's nearest point counts. None supervises depth, since any may be occluded."""
    position = np.array(view.camera.pose)[:, 3]
    camera = view.camera.from_origin(as_vector(position)).resized(_CELL_COUNT, _CELL_COUNT)
    is_visible, pixels, depths = camera.framing(torch.from_numpy(points - position).float())
    column, row = pixels[is_visible].long().clamp(0, _CELL_COUNT - 1).T
    nearest = depths.new_full((_CELL_COUNT**2,), torch.inf)
    nearest.scatter_reduce_(0, row * _CELL_COUNT + column, depths[is_visible], "amin")
    nearest = nearest[nearest.isfinite()]
    if len(nearest) < _MIN_CELL_COUNT:
        return None
    return Depths(float(nearest.quantile(0.05)), float(nearest.median()))
