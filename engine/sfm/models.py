"""COLMAP's models as transforms files."""

import json
import mmap
import re
import shutil
import struct
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pycolmap

from engine.errors import InputError
from engine.sfm.lenses import lens_keys

# Not rigs and frames: each image has its own pose too, and they go stale when one is removed.
_PARTS = ("cameras", "images", "points3D")
_POINT_RECORD = struct.Struct("<Q3d11xQ")  # ID, position, colour and error, and track length
_MAX_BYTES = 4 * 2**30
_MOST_POINTS, _ALL_POINTS = 300, 100_000  # that are kept of a photo's, and of a model's
_FEWEST_POINTS = 8
_NUMBERS = re.compile(r"[-+.\deE\s]*")
_NOWHERE = ["1", "0", "0", "0", "1e30", "0", "0"]  # pycolmap reads no NaN; this is skipped later

type _Points = dict[int, Any]


def read(model: Path, out: Path) -> None:
    """Write a model's frames to `out`, whose folder is scratch space.

    pycolmap is given no points, since it refuses a model whose tracks name a removed image.
    """
    suffix = ".bin" if (model / "cameras.bin").is_file() else ".txt"
    remedy = "Copy it again, or solve it again."
    try:
        _stage(model, suffix, out.parent)
        reconstruction = pycolmap.Reconstruction(out.parent)
        points, tracked_image_ids = _read_points(model / f"points3D{suffix}")
        frames = frames_in(reconstruction, points)
    except UnicodeError as error:
        raise InputError(f"{model} has a text file that is not UTF-8. Save it as that.") from error
    except (ValueError, IndexError, RuntimeError, MemoryError) as error:
        raise InputError(f"{model} is not a usable COLMAP model: {error}. {remedy}") from error
    if suffix == ".txt":
        frames = [frame | {"file_path": unquote(frame["file_path"])} for frame in frames]
    stale_count = len(tracked_image_ids - set(reconstruction.images))
    warning = (
        f"The points of {model} have tracks for {stale_count} image{'s' * (stale_count > 1)} that "
        "it no longer lists. Those tracks are dropped."
    )
    has_tracks = any("depths" in frame for frame in frames)
    untracked = [] if has_tracks else list(points.values())[:: len(points) // _ALL_POINTS + 1]
    document = {"frames": frames, "warnings": [warning] * bool(stale_count)}
    out.write_text(json.dumps(document | {"untracked_points": untracked}), encoding="utf-8")


def frames_in(model: pycolmap.Reconstruction, points: _Points) -> list[dict[str, Any]]:
    """Its registered photos, by name. `points` has the position of each 3D point, by its ID."""
    lenses = {key: lens_keys(camera) for key, camera in model.cameras.items()}
    max_count = min(_MOST_POINTS, max(_ALL_POINTS // (model.num_images() or 1), 2 * _FEWEST_POINTS))
    frames = []
    for image in sorted(model.images.values(), key=lambda image: image.name):
        if image.has_pose:
            # COLMAP's cameras look down z with y down.
            pose = image.cam_from_world().inverse().matrix() * (1, -1, -1, 1)
            matrix = [*pose.tolist(), [0, 0, 0, 1]]
            frame = {"file_path": image.name, "transform_matrix": matrix}
            frames.append(frame | lenses[image.camera_id] | _depths(image, points, max_count))
    return frames


def _depths(image: pycolmap.Image, all_points: _Points, max_count: int) -> dict[str, Any]:
    indices = image.get_observation_point2D_idxs()
    keys = (image.point2D(i).point3D_id for i in indices[:: len(indices) // max_count + 1])
    points = np.reshape([all_points[key] for key in keys if key in all_points], (-1, 3))
    depths = (points - image.projection_center()) @ image.viewing_direction()
    ahead = (depths > 0) & (depths < 1e12)
    if ahead.sum() < _FEWEST_POINTS:
        return {}
    return {
        "depths": np.quantile(depths[ahead], [0.01, 0.5]).tolist(),
        "points": points[ahead].tolist(),
    }


def _read_points(path: Path) -> tuple[_Points, set[int]]:
    """Return the points' positions by ID, and the IDs of the images that their tracks name."""
    points: _Points = {}
    image_ids: set[int] = set()
    if not path.is_file() or not path.stat().st_size:  # as in models made from known poses
        return points, image_ids
    if path.suffix == ".txt":
        with path.open(encoding="utf-8-sig") as lines:
            for fields in map(str.split, lines):
                if fields and not fields[0].startswith("#"):
                    x, y, z = map(float, fields[1:4])
                    points[int(fields[0])] = (x, y, z)
                    image_ids.update(map(int, fields[8::2]))
        return points, image_ids
    with path.open("rb") as file:
        for _ in range(int.from_bytes(file.read(8), "little")):
            point_id, x, y, z, track_length = _POINT_RECORD.unpack(file.read(_POINT_RECORD.size))
            points[point_id] = (x, y, z)
            image_ids.update(memoryview(file.read(8 * track_length)).cast("I")[::2])
    return points, image_ids


def _stage(model: Path, suffix: str, scratch: Path) -> None:
    """Check the model's files, and copy the cameras and images in a form that pycolmap accepts."""
    for part in _PARTS:
        path, copy = model / f"{part}{suffix}", scratch / f"{part}{suffix}"
        if not path.is_file():
            if part == "images":
                raise ValueError(f"it has no {path.name}")
        elif path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"{path.name} is over the limit of {_MAX_BYTES >> 30} GB")
        elif suffix == ".bin" and (path.stat().st_size or part != "points3D"):
            _check_lengths(path)
        if part == "points3D":
            copy.write_bytes(bytes(8 if suffix == ".bin" else 0))
        elif suffix == ".bin":
            shutil.copyfile(path, copy)
        else:
            _copy_text(path, copy)


def _copy_text(path: Path, copy: Path) -> None:
    """pycolmap takes no byte-order mark or fractional size, and ends a name at its first space."""
    with path.open(encoding="utf-8-sig") as lines, copy.open("w", encoding="utf-8") as out:
        awaits_points = False
        for line in lines:
            fields = line.strip().split(maxsplit=9)
            is_record = len(fields) > 4 and not fields[0].startswith("#")
            if path.stem == "cameras" and is_record:
                fields[2:4] = (str(round(float(side))) for side in fields[2:4])
                out.write(" ".join(fields) + "\n")
            # A photo's line ends in a name. The line of its points may have been left out.
            elif is_record and len(fields) == 10 and not _NUMBERS.fullmatch(fields[9]):
                if not np.isfinite(np.array(fields[1:8], dtype=float)).all():
                    fields[1:8] = _NOWHERE
                out.write("\n" * awaits_points + " ".join([*fields[:9], quote(fields[9])]) + "\n")
                awaits_points = True
            else:
                out.write(line)
                awaits_points = False
        out.write("\n")


def _check_lengths(path: Path) -> None:
    """Past the end of a file pycolmap reads on, and takes whatever it finds for a length."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            at = 8
            for _ in range(struct.unpack_from("<Q", data)[0]):
                at = _record_end(path.stem, data, at)
            whole = at <= len(data)
    except (struct.error, ValueError, OverflowError):
        whole = False
    if not whole:
        raise ValueError(f"{path.name} is cut short or damaged")


def _record_end(part: str, data: mmap.mmap, at: int) -> int:
    """A record is some fixed fields, and then a list."""
    if part == "cameras":
        model = pycolmap.CameraModelId(struct.unpack_from("<i", data, at + 4)[0])
        return at + 24 + 8 * len(pycolmap.Camera.create_from_model_id(0, model, 1, 1, 1).params)
    if part == "images":
        at = data.find(b"\0", at + 64) + 1 or len(data)  # past its name
        return at + 8 + 24 * int(struct.unpack_from("<Q", data, at)[0])
    return at + 51 + 8 * int(struct.unpack_from("<Q", data, at + 43)[0])
