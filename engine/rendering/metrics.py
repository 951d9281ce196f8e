"""Image quality scores. `ImagePair.from_pixels` decides what every reported score is taken on."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from engine.colour import ColourSpace, clipped, scored

_WINDOW, _SIGMA = 11, 1.5
_C1, _C2 = 0.01**2, 0.03**2


@dataclass(frozen=True, slots=True)
class ImagePair:
    """A render and its target, from 0 to 1. They are equal wherever `is_scored` is false."""

    image: Float[Tensor, "*size 3"]
    target: Float[Tensor, "*size 3"]
    is_scored: Bool[Tensor, "*size"]

    @classmethod
    def from_pixels(
        cls,
        rendered: Float[Tensor, "*size 4"],
        target: Float[Tensor, "*size 4"],
        space: ColourSpace,
        target_space: ColourSpace,
        ignored: Bool[Tensor, "*size"] | None = None,
    ) -> Self:
        """Both are premultiplied, in `space`. `target_space` is that of the target's file.

        An sRGB file holds nothing brighter than white, so a linear render is clipped to match.
        """
        image = scored(rendered if target_space == space else clipped(rendered), space)
        expected = scored(target, space)
        if ignored is None:
            return cls(image, expected, torch.ones_like(image[..., 0], dtype=torch.bool))
        return cls(expected.where(ignored[..., None], image), expected, ~ignored)

    def compute_psnr(self) -> float | None:
        """Return the PSNR of the scored pixels, or None if there are none."""
        if not (scored_count := int(self.is_scored.count_nonzero())):
            return None
        return _to_decibels(float((self.image - self.target).square().sum()) / (3 * scored_count))

    def compute_ssim(self) -> float:
        """Return the SSIM of the scored pixels. The pair must have a height and a width."""
        return ssim(self.image, self.target, None if self.is_scored.all() else self.is_scored)


def psnr(image: Tensor, truth: Tensor) -> float:
    return _to_decibels(float((image - truth).square().mean()))


def ssim(
    image: Float[Tensor, "height width 3"],
    truth: Float[Tensor, "height width 3"],
    mask: Bool[Tensor, "height width"] | None = None,
) -> float:
    """Wang et al. 2004, with an unpadded Gaussian window; a smaller one on a tiny image.

    With a `mask`, a window's statistics are of the pixels in it, and the window counts by their
    weight.
    """
    size = min(_WINDOW, *image.shape[:2])
    taps = [math.exp(-(((tap - (size - 1) / 2) / _SIGMA) ** 2) / 2) for tap in range(size)]

    def blur(values: Tensor) -> Tensor:
        for axis in (0, 1):
            length = values.shape[axis] - size + 1
            total = torch.zeros_like(values.narrow(axis, 0, length))
            for offset, tap in enumerate(taps):
                total.add_(values.narrow(axis, offset, length), alpha=tap / sum(taps))
            values = total
        return values

    weights = None if mask is None else mask[..., None].to(image.dtype)
    coverage = image.new_ones(()) if weights is None else blur(weights).clamp_min(1e-20)

    def average(values: Tensor) -> Tensor:
        return blur(values) if weights is None else blur(values * weights) / coverage

    mean_a, mean_b = average(image), average(truth)
    squared_means, product = mean_a**2 + mean_b**2, mean_a * mean_b
    variances = average(image**2 + truth**2) - squared_means
    covariance = average(image * truth) - product
    similar = (2 * product + _C1) * (2 * covariance + _C2)
    scores = similar / ((squared_means + _C1) * (variances + _C2))
    return float((scores * coverage).mean() / coverage.mean())


def _to_decibels(mean_squared_error: float) -> float:
    """Capped at 100 dB, so that equal images have a score that JSON can hold."""
    return -10 * math.log10(max(mean_squared_error, 1e-10))
