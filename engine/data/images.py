"""Reading photos as premultiplied pixels, at their full depth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from engine.colour import ColourSpace, srgb_to_linear
from engine.data.decoding import decode, is_linear

_BAND_PIXELS = 2**19  # converted at a time, so that a large photo is never held whole as floats
_LARGEST_HALF = 65504


@dataclass(frozen=True, slots=True)
class AlphaEncoding:
    """How a pose file says that its images store alpha, where the files themselves cannot."""

    transparent_colours: tuple[Literal[0, 1], ...] = ()  # exact black (0) or white (1)
    is_straight: bool = False  # of floats, which are otherwise premultiplied


DEFAULT_ALPHA_ENCODING = AlphaEncoding()


@dataclass(frozen=True, slots=True)
class MaskedImage:
    pixels: Float[Tensor, "height width 4"]
    ignored: Bool[Tensor, "height width"] | None  # neither trained on nor scored

    def downscale(self, scale: int) -> "MaskedImage":
        """Return the box average. A pixel is ignored if any of those that it covers is."""
        return MaskedImage(shrink(self.pixels, scale), downscale_mask(self.ignored, scale))


def colour_space(path: Path) -> ColourSpace:
    return "linear" if is_linear(path) else "srgb"


def read(
    path: Path,
    linear: bool = False,
    scale: int = 1,
    orientation: int = 1,
    alpha_encoding: AlphaEncoding = DEFAULT_ALPHA_ENCODING,
) -> Float[Tensor, "height width 4"]:
    """Premultiplied RGBA, in the file's own colour space unless `linear` is set.

    A JPEG at a `scale` over 1 is within a level or so of the exact box average.
    """
    needs_exact_pixels = linear or bool(alpha_encoding.transparent_colours)
    stored, rest = decode(path, 1 if needs_exact_pixels else scale, orientation)
    rest = scale if needs_exact_pixels else rest
    rows = max(_BAND_PIXELS // (stored.shape[1] * rest), 1) * rest
    whole = stored[: len(stored) // rest * rest]

    def convert(band: np.ndarray) -> Tensor:
        if band.dtype.kind == "f":
            pixels, white = _radiance(band).clamp_max_(_LARGEST_HALF), 1
            if alpha_encoding.is_straight:
                pixels[..., :3] *= pixels[..., 3:].clone()
        else:
            pixels, white = _premultiplied(band, linear), np.iinfo(band.dtype).max
        for level in alpha_encoding.transparent_colours:
            colours = band[..., : 3 if band.shape[-1] > 2 else 1]
            pixels[torch.from_numpy((colours == level * white).all(axis=-1))] = 0
        return shrink(pixels, rest)

    return torch.cat([convert(whole[start : start + rows]) for start in range(0, len(whole), rows)])


def read_exr(path: Path) -> Float[Tensor, "height width 4"]:
    return _radiance(decode(path)[0])


def downscale_mask(
    mask: Bool[Tensor, "height width"] | None, scale: int
) -> Bool[Tensor, "h w"] | None:
    """Return whether any pixel of each `scale` x `scale` box is set."""
    return (
        mask if mask is None or scale == 1 else shrink(mask[..., None].float(), scale)[..., 0] > 0
    )


def shrink(pixels: Float[Tensor, "height width c"], scale: int) -> Float[Tensor, "h w c"]:
    """The `scale` x `scale` box average, dropping leftover rows and columns."""
    if scale == 1:
        return pixels
    return F.avg_pool2d(pixels[None].movedim(3, 1), scale).movedim(1, 3)[0]


def _radiance(stored: np.ndarray) -> Tensor:
    # Renderers leave the odd NaN or negative pixel.
    return _with_four_channels(stored, 1.0).nan_to_num_(0.0).clamp_min_(0)


def _premultiplied(stored: np.ndarray, linear: bool) -> Tensor:
    white = np.iinfo(stored.dtype).max
    pixels = _with_four_channels(stored, white).div_(white)
    if linear:
        pixels[..., :3] = srgb_to_linear(pixels[..., :3])
    if stored.shape[-1] in (2, 4):
        alpha = pixels[..., 3].clone()
        pixels *= alpha[..., None]
        pixels[..., 3] = alpha
    return pixels


def _with_four_channels(stored: np.ndarray, opaque: float) -> Tensor:
    pixels = torch.from_numpy(stored.astype(np.float32, order="C"))
    if pixels.shape[-1] in (1, 3):
        pixels = F.pad(pixels, (0, 1), value=opaque)
    return pixels if pixels.shape[-1] == 4 else pixels[..., [0, 0, 0, 1]]
