"""Pairing a file's frames with their photos and masks, whatever format they came in."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from engine.data.dataset import Dataset, Skipped, View
from engine.data.decoding import Header, UnreadableImageError, measure
from engine.data.finding import IMAGES, Finder, Found, entries, is_image_directory, photos_in
from engine.data.formats import Source
from engine.data.images import AlphaEncoding
from engine.data.masks import Mask, MaskFinder, ValidRegion
from engine.data.transforms import Frame, frames_of
from engine.errors import InputError
from engine.geometry.bounds import Depths
from engine.geometry.cameras import Camera
from engine.jobs import Job, in_threads

_QUARTERS = {5: 1, 6: 1, 3: 2, 4: 2, 7: 3, 8: 3}  # clockwise turns, by EXIF orientation
_SHAPE_SLACK = 0.01  # of a photo's side; and a pixel more, since shrinking rounds it
_MAX_FIELD_OF_VIEW = 165.0  # degrees, of a perspective lens
_MAX_CENTRE_RATIO = 1.22  # between a principal point and the middle of an image of unstated size


@dataclass(frozen=True, slots=True)
class Paired:
    results: tuple[View | Skipped, ...]  # one for each frame
    doubts: tuple[str, ...] = ()

    @property
    def views(self) -> tuple[View, ...]:
        return tuple(each for each in self.results if isinstance(each, View))

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        return tuple(each for each in self.results if isinstance(each, Skipped))

    def require_most(self, source: Path) -> None:
        usable, skipped = len(self.views), self.skipped
        if not self.results:
            raise InputError(f"{source} has no frames. It must list the photos and their poses.")
        if usable < len(skipped):
            amount = f"only {usable} usable frames" if usable else "no usable frame"
            raise InputError(
                f"{source} has {amount} among its {len(self.results)}. The first left out is "
                f"{skipped[0].file}: {skipped[0].reason}. Fix the frames, or put the photos back."
            )


@dataclass(frozen=True, slots=True)
class _Files:
    photo: Found
    header: Header
    mask: tuple[Mask, Header] | None


def pair(frames: Sequence[Frame], source: Path, finder: Finder) -> Job[Paired]:
    if any(frame.file_path and not frame.has_lens for frame in frames):
        raise InputError(f"{source} gives no lens. Add camera_angle_x, in radians, or fl_x.")
    photos = finder.find_all([(frame.file_path or "", frame.file_ext) for frame in frames])
    mask_finder = MaskFinder(finder.root.parent if finder.root.name == IMAGES else finder.root)
    located = [_locate(*each, finder, mask_finder) for each in zip(frames, photos, strict=True)]
    for index in _find_conflicting_frames(frames, photos):
        located[index] = "frames with different poses name this one image"
    files = yield from in_threads("Checking photos", _measure, located)
    votes = [
        _made_for_upright(frame, each.header) if isinstance(each, _Files) else None
        for frame, each in zip(frames, files, strict=True)
    ]
    # One program posed them all, so photos whose size tells speak for those whose size cannot.
    usual = votes.count(True) > votes.count(False)
    results: list[View | Skipped] = []
    unsure = []
    for index, (frame, each, vote) in enumerate(zip(frames, files, votes, strict=True)):
        name = frame.file_path or f"{source.name}, frame {index}"
        try:
            if isinstance(each, str):
                raise ValueError(each)
            stated = usual or bool(frame.exif_rotation)
            results.append(_view(frame, each, stated if vote is None else vote))
        except ValueError as error:
            results.append(Skipped(name, str(error)))
            continue
        if each.header.orientation != 1 and frame.exif_rotation is None:
            unsure.append(name)
    if not unsure or votes.count(None) < len(votes):
        return Paired(tuple(results))
    doubt = (
        f"{len(unsure)} photos, such as {unsure[0]}, have an EXIF rotation, and {source.name} does "
        "not show whether its poses allow for that. The pixels are used as stored, as COLMAP does. "
        'If the poses are for the upright photos, add "exif_rotation": true to the file.'
    )
    return Paired(tuple(results), (doubt,))


def read_named_frames(
    source: Source, frames: list[dict[str, Any]], skipped: Sequence[Skipped], unlisted_reason: str
) -> Job[Dataset]:
    """Return the dataset of frames whose `file_path` is relative to an unstated image directory.

    Images beside theirs that neither they nor `skipped` name are skipped for `unlisted_reason`.
    """
    finder = Finder(source.folder, source.origin)
    prefix = choose_image_prefix(finder, [frame["file_path"] for frame in frames])
    prefixed = [frame | {"file_path": prefix + frame["file_path"]} for frame in frames]
    listed = frames_of({"frames": prefixed, "exif_rotation": False}, source.origin)
    paired = yield from pair(listed, source.origin, finder)
    paired.require_most(source.origin)
    names = [entry["file_path"] for entry in prefixed] + [prefix + each.file for each in skipped]
    paths = {found.path for name in names if (found := finder.find(name))}
    unlisted = [
        Skipped(Path(os.path.relpath(path, source.folder)).as_posix(), unlisted_reason)
        for directory in sorted({path.parent for path in paths})
        for path in photos_in(directory)
        if path not in paths
    ]
    return Dataset(source, {"train": paired.views}, (*paired.skipped, *skipped, *unlisted))


def choose_image_prefix(finder: Finder, names: Sequence[str]) -> str:
    """Return the directory, with a final slash unless it is empty, that has most of the images."""
    directories = [each.name for each in entries(finder.root) if is_image_directory(each)]
    usual_prefixes = (f"{IMAGES}/", "", "input/")
    sample = names[:: len(names) // 200 + 1]
    counts = {
        prefix: sum(bool(finder.find(prefix + name)) for name in sample)
        for prefix in dict.fromkeys((*usual_prefixes, *(f"{name}/" for name in directories)))
    }
    best, *tied = (prefix for prefix, count in counts.items() if count == max(counts.values()))
    if tied and best not in usual_prefixes:
        raise InputError(
            f"{finder.root} has the images' names in both {best} and {tied[0]}. Rename the "
            f"directory of the photos to {IMAGES}."
        )
    return best


def _find_conflicting_frames(frames: Sequence[Frame], photos: Sequence[Found | None]) -> list[int]:
    """Return the indices of the frames whose image is also given another pose."""
    poses = defaultdict(set)
    for frame, photo in zip(frames, photos, strict=True):
        poses[photo and photo.path].add(tuple(map(tuple, frame.transform_matrix or ())))
    return [index for index, photo in enumerate(photos) if photo and len(poses[photo.path]) > 1]


def _locate(
    frame: Frame, photo: Found | None, finder: Finder, mask_finder: MaskFinder
) -> tuple[Found, Mask | None] | str:
    """A text is the reason to skip the frame."""
    if not frame.file_path:
        return "it has no file_path"
    if photo is None:
        return "no such image"
    if frame.mask_path:
        mask = finder.find(frame.mask_path)
        if mask is None or mask.path == photo.path:
            return f"its mask, {frame.mask_path}, is missing"
        return photo, Mask(mask.path)
    return photo, mask_finder.find(photo.path)


def _measure(located: tuple[Found, Mask | None] | str) -> _Files | str:
    if isinstance(located, str):
        return located
    photo, mask = located
    try:
        header = measure(photo.path)
    except UnreadableImageError as error:
        return error.reason
    try:
        return _Files(photo, header, (mask, measure(mask.path)) if mask else None)
    except UnreadableImageError as error:
        if mask and mask.is_discovered:
            return _Files(photo, header, (replace(mask, problem=error.reason), header))
        return f"its mask: {error.reason}"


def _made_for_upright(frame: Frame, header: Header) -> bool | None:
    """Whether the lens is for the photo as EXIF turns it. None if its shape does not tell."""
    width, height = frame.w or frame.cx, frame.h or frame.cy
    if header.orientation <= 4 or header.width == header.height or not (width and height):
        return None
    return (width > height) != (header.width > header.height)


def _view(frame: Frame, files: _Files, upright: bool) -> View:
    header, shrunk = files.header, files.photo.shrunk
    size = header.size(upright)
    camera = frame.camera(size[0] * shrunk, size[1] * shrunk)
    if not _same_shape(size, (camera.width, camera.height)):
        stated = f"{camera.width}x{camera.height}"
        raise ValueError(f"it is {size[0]}x{size[1]}, but its lens is for the shape of {stated}")
    _check_lens(frame, camera)
    orientation, mask = header.orientation if upright else 1, None
    if files.mask is not None:
        mask, its = files.mask
        mask = replace(mask, orientation=its.orientation if upright else 1)
        if not _same_shape(its.size(upright), size):
            shape = f"{its.width}x{its.height}, which is another shape"
            if not mask.is_discovered:
                raise ValueError(f"its mask is {shape}")
            mask = replace(mask, problem=f"it is {shape} than its {size[0]}x{size[1]} image")
    quarters = 0 if upright else _QUARTERS.get(header.orientation, 0)
    depths = frame.depths and Depths(*frame.depths, frame.points)
    keys: dict[Literal[0, 1], bool] = {0: frame.black_transparent, 1: frame.white_transparent}
    radius = frame.fisheye_crop_radius if frame.projection == "fisheye" else None
    return View(
        files.photo.path,
        camera.resized(*size),
        frame.lights,
        mask,
        depths,
        orientation,
        quarters,
        alpha_encoding=AlphaEncoding(tuple(key for key in keys if keys[key]), frame.fix_premult),
        valid_region=ValidRegion(radius / max(camera.width, camera.height)) if radius else None,
    )


def _check_lens(frame: Frame, camera: Camera) -> None:
    """Raise ValueError if the intrinsics are for another image size, or in other units."""
    size = f"{camera.width}x{camera.height}"
    field_of_view = math.degrees(2 * math.atan(camera.width / (2 * camera.focal[0])))
    if frame.fl_x and camera.projection == "perspective" and field_of_view > _MAX_FIELD_OF_VIEW:
        raise ValueError(
            f"its fl_x of {frame.fl_x:g} gives the {size} photo a field of view of "
            f"{field_of_view:.0f} degrees. State the lens in pixels, not millimetres or fractions"
        )
    if frame.w and frame.h:
        return
    x, y = 2 * camera.centre[0] / camera.width, 2 * camera.centre[1] / camera.height
    is_outside = not (0 < x < 2 and 0 < y < 2)
    # A resize moves the principal point along the diagonal; a crop seldom does.
    is_rescaled = abs(x - y) < 0.1 * x and not 1 / _MAX_CENTRE_RATIO < x < _MAX_CENTRE_RATIO
    if is_outside or is_rescaled:
        position = "outside" if is_outside else "far from the middle of"
        raise ValueError(
            f"its principal point ({camera.centre[0]:.4g}, {camera.centre[1]:.4g}) lies {position} "
            f"the {size} photo, so the lens is probably for another size. Add w and h, the size "
            f"that fl_x, cx and cy refer to (about {2 * camera.centre[0]:.0f} and "
            f"{2 * camera.centre[1]:.0f})"
        )


def _same_shape(one: tuple[int, int], other: tuple[int, int]) -> bool:
    (width, height), (wide, high) = sorted([one, other])
    return abs(width * high / wide - height) <= 1 + high / wide + _SHAPE_SLACK * height
