"""Showing a photo's camera on a screen, with rendered pixels exactly on the photo's."""

import math
from dataclasses import replace

from engine.geometry.cameras import Camera

_MOST_OVERHANG = 1.25  # a photo may be this much larger than the screen, and so lose its edges

Region = tuple[slice, slice]  # rows and columns


def frame_photo(photo: Camera, width: int, height: int, scale: int) -> tuple[Camera, int]:
    """The screen's camera, and the screen pixels across each rendered one.

    A small photo is magnified to fit, and a large one shrunk, always by a whole number.
    """
    ratio = max(photo.width / width, photo.height / height) / _MOST_OVERHANG
    shrinking, magnifying = math.ceil(ratio), max(math.floor(1 / (ratio * _MOST_OVERHANG)), 1)
    small, size = photo.shrunk(shrinking), magnifying * scale
    shown = small.resized(small.width * magnifying, small.height * magnifying)
    left, top = (
        round(spare / 2 / size) * size for spare in (width - shown.width, height - shown.height)
    )
    centre = (shown.centre[0] + left, shown.centre[1] + top)
    return replace(shown, width=width, height=height, centre=centre), size


def overlap(photo: Camera, picture: Camera) -> tuple[int, Region, Region] | None:
    """The photo's scale in a picture from its own pose, and the pixels of each that coincide."""
    scale = max(round(photo.focal[0] / picture.focal[0]), 1)
    small = photo.shrunk(scale)
    in_photo, in_picture = [], []
    for axis, photo_size, size in (
        (1, small.height, picture.height),
        (0, small.width, picture.width),
    ):
        shift = round(picture.centre[axis] - small.centre[axis])
        start, end = max(shift, 0), min(shift + photo_size, size)
        if end <= start:
            return None
        in_photo.append(slice(start - shift, end - shift))
        in_picture.append(slice(start, end))
    return scale, (in_photo[0], in_photo[1]), (in_picture[0], in_picture[1])
