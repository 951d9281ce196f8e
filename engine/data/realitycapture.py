"""The "Internal/External camera parameters" CSV of RealityCapture, now called RealityScan."""

import csv
from typing import Any

import numpy as np

from engine.data.dataset import Dataset
from engine.data.decoding import UnreadableImageError, measure
from engine.data.documents import read_limited_bytes
from engine.data.finding import Finder
from engine.data.formats import Source
from engine.data.pairing import choose_image_prefix, read_named_frames
from engine.errors import InputError
from engine.jobs import Job

_SENSOR_WIDTH = 36.0  # millimetres: focal lengths are 35 mm equivalents, across the longer side
_REQUIRED_COLUMNS = ("x", "y", "alt", "heading", "pitch", "roll", "f")
_OPTIONAL_COLUMNS = ("px", "py", "k1", "k2", "k3", "k4", "t1", "t2")
_ALIASES = {"yaw": "heading", "z": "alt", "f_35mm": "f", "px_norm": "px", "py_norm": "py"}
_REMEDY = (
    'Export "Internal/External camera parameters" again, and do not save it from a spreadsheet.'
)


def read_realitycapture(source: Source) -> Job[Dataset]:
    rows = _read_rows(source)
    finder = Finder(source.folder, source.origin)
    prefix = choose_image_prefix(finder, [name for name, _ in rows])
    frames = [
        _make_frame(name, values, _measure_size(finder, prefix + name)) for name, values in rows
    ]
    return (yield from read_named_frames(source, frames, [], "not in the RealityCapture file"))


def _read_rows(source: Source) -> list[tuple[str, dict[str, float]]]:
    """Return each image's name, and its numbers by column."""
    path = source.origin
    try:
        lines = read_limited_bytes(path).decode("utf-8-sig").splitlines()
        # A spreadsheet may add rows above the header, and use its locale's delimiter.
        header_index = next((i for i, line in enumerate(lines) if "pitch" in line.lower()), 0)
        delimiter = max(",;\t", key=lines[header_index].count)
        reader = csv.reader(lines[header_index:], delimiter=delimiter)
        table = [(header_index + reader.line_num, row) for row in reader if "".join(row).strip()]
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not CSV text in UTF-8. {_REMEDY}") from error
    headings = [cell.strip().lower().removeprefix("#") for cell in table[0][1]]
    columns = [_ALIASES.get(heading, heading) for heading in headings]
    if missing := [name for name in ("name", *_REQUIRED_COLUMNS) if name not in columns]:
        raise InputError(f"{path} has no column {', '.join(missing)}. {_REMEDY}")
    rows = []
    for line_number, row in table[1:]:
        try:
            if any(row[len(columns) :]) or len(row) < len(columns):
                raise ValueError(f"it has {len(row)} values for {len(columns)} columns")
            cells = dict.fromkeys(_OPTIONAL_COLUMNS, "0") | dict(zip(columns, row, strict=False))
            values = {
                name: float(cells[name].replace(",", "."))
                for name in _REQUIRED_COLUMNS + _OPTIONAL_COLUMNS
            }
        except ValueError as error:
            raise InputError(f"{path}, line {line_number}: {error}. {_REMEDY}") from error
        rows.append((cells["name"].strip(), values))
    return rows


def _measure_size(finder: Finder, name: str) -> tuple[int, int]:
    """The file's lens is relative to the image's size. An unusable image is skipped later."""
    try:
        found = finder.find(name)
        return measure(found.path, verify=False).size(upright=False) if found else (1, 1)
    except UnreadableImageError:
        return 1, 1


def _make_frame(name: str, values: dict[str, float], size: tuple[int, int]) -> dict[str, Any]:
    from scipy.spatial.transform import Rotation  # late: it would slow every start

    # With all angles zero, the camera looks straight down with north at the top.
    angles = np.array([-values["heading"], values["pitch"], values["roll"]])
    rotation = Rotation.from_euler("ZXY", np.nan_to_num(angles), degrees=True).as_matrix()
    pose = np.column_stack([rotation + 0 * angles, [values[axis] for axis in ("x", "y", "alt")]])
    return {
        "file_path": name,
        "transform_matrix": pose.tolist(),
        "w": size[0],
        "h": size[1],
        "fl_x": values["f"] / _SENSOR_WIDTH * max(size),
        "cx": size[0] / 2 + values["px"] * max(size),
        "cy": size[1] / 2 + values["py"] * max(size),
        **{key: values[key] for key in ("k1", "k2", "k3", "k4")},
        # Its own OpenCV export lists the tangential terms as t2, t1.
        "p1": values["t2"],
        "p2": values["t1"],
    }
