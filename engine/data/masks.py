"""Masks: finding them where other tools keep them, and reading the pixels that they exclude."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool
from torch import Tensor

from engine.data.decoding import SUFFIXES, decode
from engine.data.finding import entries, fold_name, get_adjacent_mask_stems

_MAX_LABEL = 32  # a mask with no larger 8-bit value holds class labels, not brightness
_SPLIT_NAMES = ("train", "val", "test")
# Words in a mask directory's name that do not change its meaning, as `sky` or `dynamic` would.
_NEUTRAL_WORD = re.compile(r"masks?|images?|png|jpg|binary|fg|foreground|object|\d*")


@dataclass(frozen=True, slots=True)
class Mask:
    """An image that says which pixels of a photo to learn from and score, at any resolution."""

    path: Path
    bright_is_used: bool = True
    orientation: int = 1
    uses_alpha: bool = False  # whether opacity takes the place of brightness
    is_discovered: bool = False  # found by its name, and not stated in the pose file
    problem: str = ""  # why a discovered mask cannot be used

    def compute_ignored(self, size: tuple[int, int]) -> Bool[Tensor, "height width"]:
        """Return the excluded pixels of an image of `size` (height, width)."""
        stored = decode(self.path, orientation=self.orientation, to_srgb=False)[0]
        is_lossy = self.path.suffix.lower() in (".jpg", ".jpeg")
        is_bright = torch.from_numpy(_threshold(stored, self.uses_alpha, is_lossy))
        resized = F.interpolate(is_bright[None, None].byte(), size, mode="nearest-exact")
        return resized[0, 0].bool() != self.bright_is_used

    def has_transparency(self) -> bool:
        stored = decode(self.path, to_srgb=False)[0]
        return stored.shape[-1] in (2, 4) and bool(stored[..., -1].min() < _get_white(stored) / 2)


@dataclass(frozen=True, slots=True)
class ValidRegion:
    """The part of an image that its lens fills. Lengths are fractions of its longer side."""

    radius: float | None = None  # of a circle about the image's centre
    border: float = 0.0

    def compute_ignored(self, size: tuple[int, int]) -> Bool[Tensor, "height width"]:
        """Return the pixels outside the region, for an image of `size` (height, width)."""
        height, width = (side / max(size) for side in size)
        y, x = ((torch.arange(n, device="cpu") + 0.5 - n / 2).abs() / max(size) for n in size)
        ignored = (y[:, None] > height / 2 - self.border) | (x > width / 2 - self.border)
        return ignored if self.radius is None else ignored | (y[:, None].hypot(x) > self.radius)


class MaskFinder:
    """Finds an image's mask beside it, or in a mask directory of it or of a parent."""

    def __init__(self, root: Path) -> None:
        """No directory above `root` is searched."""
        self._root = root.resolve()
        self._index_images = functools.cache(_index_images)
        self._list_search_directories = functools.cache(self._compute_search_directories)

    def find(self, image_path: Path) -> Mask | None:
        dynamic_stem, *stems = get_adjacent_mask_stems(image_path)
        adjacent = self._index_images(image_path.parent)
        if dynamic_stem in adjacent:  # instant-ngp's masks mark what to leave out
            return Mask(adjacent[dynamic_stem], bright_is_used=False, is_discovered=True)
        candidates = [(adjacent, stem) for stem in stems]
        for directory in self._list_search_directories(image_path.parent):
            index = self._index_images(directory)
            candidates += [(index, stem) for stem in (*stems, fold_name(image_path.stem))]
        path = next((index[stem] for index, stem in candidates if stem in index), None)
        return Mask(path, is_discovered=True) if path else None

    def _compute_search_directories(self, image_directory: Path) -> list[Path]:
        """For `images/cam0`: `images/cam0/masks`, `images/masks/cam0`, `masks/cam0` and so on."""
        # Not resolved, since a link's target has other neighbours.
        ancestors = [image_directory, *image_directory.parents][:4]
        directories = []
        for ancestor in ancestors:
            parts = image_directory.relative_to(ancestor).parts
            for candidate in (*entries(ancestor), ancestor / ".mask"):
                words = re.split(r"[\W_]+", candidate.name.lower())
                if {"mask", "masks"}.isdisjoint(words) or candidate in ancestors:
                    continue
                # `train_masks` is for `train`. Splits repeat file names, so none shares `masks`.
                owner = "_".join(word for word in words if not _NEUTRAL_WORD.fullmatch(word))
                if not owner:
                    directories.append(candidate.joinpath(*parts))
                first = parts[0].lower() if parts else None
                if first and (first == owner or not (owner or first in _SPLIT_NAMES)):
                    directories.append(candidate.joinpath(*parts[1:]))
            if ancestor.resolve() == self._root:
                break
        return directories


def _index_images(directory: Path) -> dict[str, Path]:
    paths = (path for path in entries(directory) if path.suffix.lower() in SUFFIXES)
    return {fold_name(path.stem): path for path in paths}


def _get_white(stored: np.ndarray) -> float:
    return 1.0 if stored.dtype.kind == "f" else np.iinfo(stored.dtype).max


def _threshold(stored: np.ndarray, uses_alpha: bool, is_lossy: bool) -> np.ndarray:
    """Return where a mask is set. It may hold 0 and 255, class labels, colours or JPEG noise."""
    white = _get_white(stored)
    channels = [stored[..., index] for index in range(3 if stored.shape[-1] > 2 else 1)]
    brightest, darkest = (functools.reduce(each, channels) for each in (np.maximum, np.minimum))
    peak = float(brightest.max())
    if uses_alpha and stored.shape[-1] in (2, 4):
        is_opaque = np.asarray(stored[..., -1] > white / 2)
        if not is_opaque.all() or brightest.min() == peak:
            return is_opaque
    if stored.dtype.kind != "f" and peak <= _MAX_LABEL:
        return np.asarray(brightest > (_MAX_LABEL if is_lossy else 0))
    # A label's colour, such as (128, 0, 0), can be dimmer than half of the brightest.
    return np.asarray((brightest > peak / 2) | (brightest - darkest > peak / 4))
