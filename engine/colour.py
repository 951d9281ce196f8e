"""Colour spaces. Pixels are premultiplied RGBA in the space of the photos they came from."""

from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

ColourSpace = Literal["srgb", "linear"]
_CLIPPED = 0.98  # of white; JPEG and shrinking leave a blown highlight a little under it


def linear_to_srgb(linear: Tensor) -> Tensor:
    curved = 1.055 * linear.clamp_min(0.0031308) ** (1 / 2.4) - 0.055
    return torch.where(linear <= 0.0031308, 12.92 * linear, curved)


def srgb_to_linear(encoded: Tensor) -> Tensor:
    curved = ((encoded.clamp_min(0.04045) + 0.055) / 1.055) ** 2.4
    return torch.where(encoded <= 0.04045, encoded / 12.92, curved)


def activate(raw: Tensor, space: ColourSpace) -> Tensor:
    """A network's output as a colour."""
    # An exponential can shoot up to where the tone-mapped loss has no slope left.
    return F.softplus(raw) if space == "linear" else raw.sigmoid()


def straight(pixels: Float[Tensor, "*size 4"]) -> Float[Tensor, "*size 3"]:
    """The values with their multiplication by alpha undone."""
    return pixels[..., :3] / pixels[..., 3:].clamp_min(1e-12)


def over(pixels: Float[Tensor, "*size 4"], background: Tensor | float) -> Float[Tensor, "*size 3"]:
    return pixels[..., :3] + (1 - pixels[..., 3:]) * background


def comparable(
    pixels: Float[Tensor, "*size 4"], space: ColourSpace, background: Tensor | float = 1.0
) -> Float[Tensor, "*size 3"]:
    """The values from 0 to 1 that errors are measured on. Linear light becomes x / (1 + x)."""
    colour = over(pixels, background)
    return colour if space == "srgb" else colour / (1 + colour)


def scored(pixels: Float[Tensor, "*size 4"], space: ColourSpace) -> Float[Tensor, "*size 3"]:
    """What a reported score is taken on: sRGB on white, or linear light on black."""
    return comparable(pixels, space, 1.0 if space == "srgb" else 0.0)


def decoded(pixels: Float[Tensor, "*size 4"]) -> Float[Tensor, "*size 4"]:
    """sRGB pixels in linear light."""
    alpha = pixels[..., 3:]
    return torch.cat([srgb_to_linear(straight(pixels)) * alpha, alpha], dim=-1)


def encoded(pixels: Float[Tensor, "*size 4"]) -> Float[Tensor, "*size 4"]:
    """Linear pixels in sRGB, with a slope that stays finite where they are clear."""
    alpha = pixels[..., 3:]
    colours = linear_to_srgb(pixels[..., :3] / alpha.clamp_min(1e-3))
    return torch.cat([colours * alpha, alpha], dim=-1)


def convert_space(
    pixels: Float[Tensor, "*size 4"], source: ColourSpace, target: ColourSpace
) -> Float[Tensor, "*size 4"]:
    if source == target:
        return pixels
    return decoded(pixels) if target == "linear" else encoded(clipped(pixels))


def clipped(pixels: Float[Tensor, "*size 4"]) -> Float[Tensor, "*size 4"]:
    """As an 8- or 16-bit file would hold them."""
    return pixels.minimum(pixels[..., 3:])


def at_limit(photos: Float[Tensor, "*size 4"]) -> Bool[Tensor, "*size 3"]:
    return (photos[..., :3] >= _CLIPPED * photos[..., 3:]) & (photos[..., 3:] > 0.5)


def unclipped(
    photos: Float[Tensor, "*size 4"], renders: Float[Tensor, "*size 4"]
) -> Float[Tensor, "*size 4"]:
    """Where a photo is at its brightest, any brighter render is as right as it can be."""
    colours, alpha = photos[..., :3], photos[..., 3:]
    raised = colours.maximum(renders.detach()[..., :3])
    return torch.cat([raised.where(at_limit(photos), colours), alpha], dim=-1)
