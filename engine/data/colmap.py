"""A COLMAP model, beside the photos that it was solved from."""

import tempfile
from pathlib import Path

import numpy as np

from engine.apart.process import run_apart
from engine.data.dataset import Dataset
from engine.data.formats import Source
from engine.data.pairing import read_named_frames
from engine.data.point_clouds import add_point_depths
from engine.data.transforms import read_document
from engine.errors import InputError
from engine.jobs import Job


def read_colmap(source: Source) -> Job[Dataset]:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            output_path = Path(scratch, "cameras.json")
            yield from run_apart("read", "Reading the COLMAP model", source.origin, output_path)
            document = read_document(output_path)
    except OSError as error:
        raise InputError(
            f"Cannot read {source.origin} through a temporary copy: {error.strerror or error}"
        ) from error
    dataset = yield from read_named_frames(
        source, document["frames"], [], "not in the COLMAP model"
    )
    if points := document["untracked_points"]:
        dataset = add_point_depths(dataset, np.array(points))
    return dataset.add_messages(warnings=document["warnings"])
