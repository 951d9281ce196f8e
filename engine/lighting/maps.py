"""Environment maps: reading them, and looking into them."""

import contextlib
import functools
import re
import sys
from pathlib import Path
from typing import Literal

import imagecodecs
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from engine.data import decoding, images
from engine.lighting import skies
from engine.lighting.environment import Environment
from engine.lighting.lights import OWN, AmbientLight, MapLight, Rig, SkyName, Source
from engine.lighting.sphere import look_up, seamless, solid_angles, turned

ROWS = 96  # of the copy that lighting is worked out from
_MOST_ROWS = 1024  # of the copy that is shown
_MOST_SHARP = 4  # maps that are kept at that size
_HEADER_BYTES = 4096
_RADIANCE_SIZE = re.compile(rb"\n-Y (\d+) \+X (\d+)\s")
_BRIGHTEST = 1e12


def checked(light: MapLight) -> MapLight:
    """With its file as that is now. Raises ValueError, with the reason, unless it can be read."""
    try:
        version = light.file_path.stat().st_mtime_ns if light.file_path else 0
    except OSError as error:
        raise ValueError(f"the map {light.file_path} cannot be read: {error.strerror}") from error
    light = light.model_copy(update={"version": version})
    small(light.source)
    return light


@functools.lru_cache(maxsize=256)
def small(source: Source) -> Float[Tensor, "rows columns 3"]:
    """The map at `ROWS` rows, with its light kept. Shared: do not change it."""
    return resampled(_read(source[0]), ROWS)


def radiance(
    rig: Rig, directions: Float[Tensor, "rays 3"], angle: float
) -> Float[Tensor, "rays 3"]:
    """The distant light along unit directions, filtered for pixels `angle` radians apart."""
    total = torch.zeros_like(directions)
    sharp = sum(isinstance(light, MapLight) for light in rig) <= _MOST_SHARP
    for light in rig:
        if isinstance(light, AmbientLight):
            total += total.new_tensor(light.radiance)
        elif isinstance(light, MapLight):
            levels = _levels(light.source, sharp, directions.device)
            fine_enough = (level for level in levels if level.shape[2] * angle <= 1.5 * torch.pi)
            level = next(fine_enough, levels[-1])
            ways = turned(directions, -light.rotation_degrees)
            total += light.scale * look_up(level, ways[None])[0]
    return total


def resampled(picture: Float[Tensor, "h w 3"], rows: int) -> Float[Tensor, "rows 2*rows 3"]:
    """Each new cell holds the mean over its solid angle."""
    height, width, _ = picture.shape
    areas = solid_angles(height, picture.device)[:, 0]
    down, across = _overlaps(height, rows, picture) * areas, _overlaps(width, 2 * rows, picture)
    down, across = (part / part.sum(dim=1, keepdim=True) for part in (down, across))
    return across @ (down @ picture.flatten(1)).view(rows, width, 3)


def _overlaps(old: int, new: int, like: Tensor) -> Float[Tensor, "new old"]:
    olds, news = (torch.linspace(0, 1, count + 1, device=like.device) for count in (old, new))
    ends = torch.minimum(news[1:, None], olds[1:])
    return (ends - torch.maximum(news[:-1, None], olds[:-1])).clamp_min(0)


@functools.lru_cache(maxsize=_MOST_SHARP)
def _levels(source: Source, sharp: bool, device: torch.device) -> list[Tensor]:
    pictures = [small(source)]
    # The file may have gone since it was loaded, and then the small copy must do.
    with contextlib.suppress(ValueError):
        pictures = [_read(source[0])] if sharp else pictures
    while len(pictures[-1]) > 16:
        pictures.append(resampled(pictures[-1], len(pictures[-1]) // 2))
    return [seamless(each.permute(2, 0, 1)[None]).to(device) for each in pictures]


def _read(source: Path | SkyName | Literal["own"] | Environment) -> Tensor:
    if source == OWN:  # with no run to ask, as when a rig's brightness is judged
        return Environment.even().picture(ROWS)
    if isinstance(source, Environment):
        return source.picture()
    if not isinstance(source, Path):
        return skies.paint(source)
    if source.suffix.lower() not in (".hdr", ".exr"):
        raise ValueError(f"the map {source} is neither .hdr nor .exr")
    try:
        picture = _read_radiance(source) if source.suffix.lower() == ".hdr" else _read_exr(source)
    except (OSError, ValueError, RuntimeError) as error:
        raise ValueError(f"the map {source} cannot be read: {error}") from error
    picture = picture.nan_to_num(0.0).clamp(0, _BRIGHTEST)
    halvings = max(len(picture), picture.shape[1] // 2) // (_MOST_ROWS + 1) + 1
    return images.shrink(picture, min(halvings, *picture.shape[:2])).contiguous()


def _read_radiance(path: Path) -> Tensor:
    with path.open("rb") as file:
        size = _RADIANCE_SIZE.search(file.read(_HEADER_BYTES))
    if size is None:
        raise ValueError("it is not a Radiance picture with its top row first")
    if int(size[1]) * int(size[2]) > decoding.MAX_PIXELS:
        raise ValueError(f"it is over the limit of {decoding.MAX_PIXELS // 10**6} megapixels")
    return torch.from_numpy(imagecodecs.rgbe_decode(path.read_bytes()).astype(np.float32))


def _read_exr(path: Path) -> Tensor:
    try:
        # OpenEXR prints its complaints to standard output, which belongs to --json.
        with contextlib.redirect_stdout(sys.stderr):
            decoding.measure(path)
        return images.read_exr(path)[..., :3]
    except decoding.UnreadableImageError as error:
        raise ValueError(error.reason) from error
