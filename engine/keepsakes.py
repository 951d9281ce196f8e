"""What users add to a run. Each is a file of its own, so a viewer can write it beside a trainer."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from engine.data.documents import parse_versioned, read_json, write_json
from engine.geometry.crop import Crop

CROP_FILE, PATH_FILE, LIGHTS_FILE, VIEW_FILE = FILES = (
    "crop.json",
    "path.json",
    "lights.json",
    "view.json",
)


class _SavedCrop(BaseModel):
    format_version: Literal[1] = 1
    crop: Crop | None


def read_crop(run: Path) -> Crop | None:
    file = run / CROP_FILE
    return parse_versioned(read_json(file), file, _SavedCrop, 1).crop if file.exists() else None


def write_crop(run: Path, crop: Crop | None) -> None:
    write_json(run / CROP_FILE, _SavedCrop(crop=crop).model_dump(mode="json"), replace=True)
