"""Small grey upright copies of the photos, which is all that the solver needs."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from engine.apart.reporting import report
from engine.data.decoding import Header, UnreadableImageError, decode, measure
from engine.jobs import finish, in_threads
from engine.sfm.sharpness import sharpness, stretch_of

MOST_PHOTOS = 400  # mapping takes ever longer for each photo more
_LONGEST_SIDE = 1280


@dataclass(frozen=True, slots=True)
class Staged:
    photo: Path
    name: str  # the copy's
    header: Header
    size: tuple[int, int]  # the copy's
    sharpness: float


def stage(photos: list[Path], root: Path, scratch: Path) -> tuple[list[Staged], dict[str, str]]:
    """The photos to solve, and why each of the others is left out, by its path from `root`."""
    copying = in_threads(
        "Reading photos",
        lambda index: _copy(photos[index], scratch / f"{index:05d}.jpg"),
        range(len(photos)),
    )
    copies = finish(copying, lambda progress: report(progress.task, progress.share))
    staged = [each for each in copies if isinstance(each, Staged)]
    left_out = {
        photo.relative_to(root).as_posix(): each
        for photo, each in zip(photos, copies, strict=True)
        if isinstance(each, str)
    }
    count, chosen = len(staged), []
    for _, stretch in itertools.groupby(range(count), lambda i: stretch_of(i, count, MOST_PHOTOS)):
        *blurred, best = sorted((staged[i] for i in stretch), key=lambda each: each.sharpness)
        chosen.append(best)
        left_out |= {
            each.photo.relative_to(root).as_posix(): f"only the sharpest {MOST_PHOTOS} are used"
            for each in blurred
        }
    return chosen, left_out


def _copy(photo: Path, copy: Path) -> Staged | str:
    """A text is the reason why it cannot be read."""
    try:
        header = measure(photo, verify=False)
        width, height = header.size(upright=True)
        zoom = min(_LONGEST_SIDE / max(width, height), 1)
        scale = math.gcd(2 ** int(math.log2(1 / zoom)), width, height)
        stored = decode(photo, scale, header.orientation, to_srgb=False)[0]
    except UnreadableImageError as error:
        return error.reason
    if stored.dtype != np.uint8:
        values = np.nan_to_num(stored.astype(np.float32)).clip(0)
        values = (
            (values / (1 + values)) ** (1 / 2.2) if stored.dtype.kind == "f" else values / 65535
        )
        stored = (255 * values).round().astype(np.uint8)
    size = (max(round(width * zoom), 1), max(round(height * zoom), 1))
    colours = stored[..., :3] if stored.shape[-1] > 2 else stored[..., 0]
    grey = Image.fromarray(colours).convert("L").resize(size, Image.Resampling.LANCZOS)
    grey.save(copy, quality=97)
    return Staged(photo, copy.name, header, size, sharpness(np.asarray(grey)))
