"""Drawing training rays, more of them where the picture is still wrong."""

import torch
from jaxtyping import Float
from torch import Tensor

from engine.data.pyramid import MASKED, Pyramid
from engine.models.protocol import Batch
from engine.settings import TrainingSettings
from engine.training.landmarks import find_landmarks

_TILE = 16  # pixels on a side that share one running error
_FIRST_ERROR = 0.01
_FIRST_ERROR_IF_EMPTY = 0.0005  # of a tile that is transparent at its centre
_LEAST_ERROR = 1e-5  # keeps every tile in the draw
# A ray drawn k times too often counts k to this power less. At 1 the loss would be unbiased;
# below it, hard pixels count for more, which reaches a given error sooner.
_COMPENSATION = 0.3


class RaySampler:
    """Keeps an error for each tile of each image, and draws from the tiles by it."""

    def __init__(self, pyramid: Pyramid, settings: TrainingSettings, near: float) -> None:
        self._pyramid, self._near = pyramid, near
        self._focus = 0.0 if settings.uniform_pixels else settings.focus
        grids = (pyramid.sizes + _TILE - 1) // _TILE
        counts = grids.prod(dim=-1)
        self._images = torch.repeat_interleave(counts)
        within = torch.arange(len(self._images), device=pyramid.device)
        within -= (counts.cumsum(0) - counts)[self._images]
        columns = grids[self._images, 0]
        self._corners = torch.stack([within % columns, within // columns], dim=-1) * _TILE
        self._sizes = (pyramid.sizes[self._images] - self._corners).clamp_max(_TILE)
        self._areas = self._sizes.prod(dim=-1).float()
        self._first_tiles, self._columns = counts.cumsum(0) - counts, grids[:, 0]
        self._landmarks = find_landmarks(pyramid) if settings.landmark_share else None
        self._landmark_share = settings.landmark_share
        self._tiles_per_scale = counts.view(len(pyramid.scales), -1).sum(dim=-1).tolist()
        pixels = pyramid.sizes.prod(dim=-1).view(len(pyramid.scales), -1).sum(dim=-1)
        self._shares, self._scale_weights = _share_out(pixels.double(), settings)
        alpha = pyramid.colours(self._images, self._corners + self._sizes // 2)[:, 3]
        self.errors = (alpha > 0) * (_FIRST_ERROR - _FIRST_ERROR_IF_EMPTY) + _FIRST_ERROR_IF_EMPTY

    def draw(self, batches: int, size: int, random: torch.Generator) -> tuple[Batch, Tensor]:
        """Several batches end to end, and the tile of each ray."""
        # How many times as often a tile's pixels are drawn as the mean pixel of their scale.
        boosts = (self.errors + _LEAST_ERROR) ** self._focus
        chances = boosts * self._areas
        by_scale = (part.split(self._tiles_per_scale) for part in (chances, boosts, self._areas))
        for chance, boost, areas, share in zip(*by_scale, self._shares, strict=True):
            boost *= areas.sum() / chance.sum()
            chance *= share / chance.sum()
        # In float64, or the smallest chances vanish in the running sum.
        bounds = chances.cumsum(0, dtype=torch.float64)
        count = batches * size
        noise = torch.rand(count, 3, generator=random, device=bounds.device)
        strata = torch.arange(count, dtype=torch.float64, device=bounds.device) + noise[:, 0]
        tiles = torch.searchsorted(bounds, strata * (bounds[-1] / count)).clamp_max(len(bounds) - 1)
        # Dealt out in turn, so that every batch covers all the images.
        tiles = tiles.view(size, batches).T.flatten()
        pixels = self._corners[tiles] + (noise[:, 1:] * self._sizes[tiles]).long()
        depths = self._add_landmarks(tiles, pixels, noise[:, 0])
        images = self._images[tiles]
        cones = self._pyramid.cones(images, pixels, self._near)
        levels = images // len(self._pyramid.views)
        weights = boosts[tiles] ** -_COMPENSATION * self._scale_weights[levels]
        colours = self._pyramid.colours(images, pixels)
        used = colours[:, 3] != MASKED
        lights = self._pyramid.lights(images)
        return Batch(cones, colours.clamp_min_(0), weights * used, lights, depths=depths), tiles

    def views_of(self, tiles: Tensor) -> Tensor:
        return self._images.index_select(0, tiles) % len(self._pyramid.views)

    def learn(self, tiles: Tensor, errors: Float[Tensor, " rays"]) -> None:
        """Average rays' errors into those of their tiles. The old error counts as one ray."""
        counts = torch.ones_like(self.errors).index_add_(0, tiles, torch.ones_like(errors))
        self.errors.index_add_(0, tiles, errors).div_(counts)

    def _add_landmarks(self, tiles: Tensor, pixels: Tensor, noise: Tensor) -> Tensor | None:
        """Put them in place of some of the rays, and give every ray's known depth, or 0."""
        if (landmarks := self._landmarks) is None:
            return None
        places = slice(None, None, round(1 / self._landmark_share))
        chosen = (noise[places].double() * len(landmarks.depths)).long()
        images, pixels[places] = landmarks.images[chosen], landmarks.pixels[chosen]
        column, row = (pixels[places] // _TILE).unbind(dim=-1)
        tiles[places] = self._first_tiles[images] + row * self._columns[images] + column
        depths = torch.zeros_like(noise)
        depths[places] = landmarks.depths[chosen]
        return depths


def _share_out(
    pixels: Float[Tensor, " scales"], settings: TrainingSettings
) -> tuple[list[float], Float[Tensor, " scales"]]:
    """Each scale's share of the rays, and the weight of its rays in the loss."""
    falloff = settings.scale_falloff ** torch.arange(len(pixels), device=pixels.device).double()
    drawn = pixels if settings.uniform_pixels else falloff
    in_loss = {True: torch.ones_like(pixels), False: pixels, None: drawn}[settings.area_loss]
    weights = in_loss / drawn
    return (drawn / drawn.sum()).tolist(), (weights / weights[0]).float()
