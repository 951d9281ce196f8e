"""Polycam's raw export: a JSON file for each keyframe, with an ARKit pose in which y is up."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from engine.data.dataset import Dataset, View
from engine.data.documents import read_json
from engine.data.finding import Finder, entries
from engine.data.formats import Source
from engine.data.masks import ValidRegion
from engine.data.pairing import pair
from engine.data.transforms import frames_of
from engine.errors import InputError
from engine.jobs import Job

# Undistortion leaves the corrected images a black border: up to 15 pixels of 1,024.
_CORRECTED_REGION = ValidRegion(border=15 / 1024)
_LENS_KEYS = {"fl_x": "fx", "fl_y": "fy", "cx": "cx", "cy": "cy", "w": "width", "h": "height"}


def read_polycam(source: Source) -> Job[Dataset]:
    directory = source.origin
    image_directory = directory.name.replace("cameras", "images")
    paths = [path for path in entries(directory) if path.suffix.lower() == ".json"]
    frames = [_read_frame(path) | {"file_path": f"{image_directory}/{path.stem}"} for path in paths]
    listed = frames_of({"frames": frames, "exif_rotation": False}, directory)
    paired = yield from pair(listed, directory, Finder(directory.parent, directory))
    paired.require_most(directory)
    region = _CORRECTED_REGION if directory.name.startswith("corrected") else None
    views = tuple(
        replace(view, valid_region=region, quarters=_count_quarter_turns(view))
        for view in paired.views
    )
    return Dataset(source, {"train": views}, paired.skipped)


def _read_frame(path: Path) -> dict[str, Any]:
    document = read_json(path)
    try:
        assert isinstance(document, dict)
        matrix = [[document[f"t_{row}{column}"] for column in range(4)] for row in range(3)]
        return {"transform_matrix": matrix} | {
            key: document[name] for key, name in _LENS_KEYS.items()
        }
    except (AssertionError, KeyError) as error:
        raise InputError(
            f"{path} is not a Polycam camera: it lacks {error or 'its keys'}. Export it again."
        ) from error


def _count_quarter_turns(view: View) -> int:
    """Images are stored as the sensor lies, however the phone was held."""
    return int(np.argmax([view.camera.rolled(count).pose[1][1] for count in range(4)]))
