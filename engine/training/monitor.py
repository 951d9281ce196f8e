"""An estimate of `eval`'s PSNR at the finest trained scale, for following training."""

from functools import partial
from statistics import fmean

import torch

from engine.data import images
from engine.data.pyramid import MASKED, Pyramid
from engine.jobs import Slices
from engine.models.protocol import Batch, Model, Relightable
from engine.rendering.chunks import in_fitting_parts
from engine.rendering.metrics import ImagePair
from engine.sequences import PLASTIC_STEPS
from engine.training.corrections import Corrections

_MAX_RAY_COUNT, _MIN_RAY_COUNT = 8192, 768
_TARGET_SECONDS = 0.12  # a slow model gets fewer rays
_MIN_RAYS_PER_GROUP = 256  # with fewer, a mean of PSNRs would be biased upwards


class Monitor:
    """Scores the same pixels each time, so its curve moves only when the model does."""

    def __init__(self, model: Model, pyramid: Pyramid) -> None:
        """Samples the pyramid's first scale, and keeps no reference to it."""
        self._model, self.scale, self.views = model, pyramid.scales[0], pyramid.views
        self._target_space = images.colour_space(pyramid.views[0].photo)
        ray_count = int(_TARGET_SECONDS / model.seconds_per_ray)
        ray_count, view_count = (
            min(max(ray_count, _MIN_RAY_COUNT), _MAX_RAY_COUNT),
            len(pyramid.views),
        )
        # A low-discrepancy sequence, of which each view gets one stretch.
        indices = torch.arange(ray_count, dtype=torch.float64, device=pyramid.device)
        views = (indices * (view_count / ray_count)).long()
        fractions = (0.5 + indices[:, None] * indices.new_tensor(PLASTIC_STEPS)) % 1
        pixels = (fractions * pyramid.sizes[views]).long()
        colours = pyramid.colours(views, pixels)
        is_used = colours[:, 3] != MASKED
        self._views, pixels, colours = views[is_used], pixels[is_used], colours[is_used]
        cones = pyramid.cones(self._views, pixels, model.scene.near)
        self._batch = Batch(
            cones, colours, torch.ones_like(cones.radii), pyramid.lights(self._views)
        )
        # `eval` averages each view's PSNR. With too few rays for that, neighbours are pooled.
        group_count = min(view_count, max(len(colours) // _MIN_RAYS_PER_GROUP, 1))
        self._group_sizes = torch.bincount(self._views * group_count // view_count).tolist()

    def estimate_psnr(self, corrections: Corrections | None = None) -> Slices[float | None]:
        """Return None if masks hide every sampled pixel."""
        batch = corrections.apply(self._batch, self._views) if corrections else self._batch
        pixels = torch.empty_like(batch.colours)
        yield from in_fitting_parts(self._model, 0, len(pixels), partial(self._draw, batch, pixels))
        return self._compute_mean_psnr(pixels if batch.gains is None else pixels * batch.gains)

    def compute_baseline_psnr(self) -> float | None:
        """Return the score of an image of one colour, the mean."""
        colours = self._batch.colours
        return self._compute_mean_psnr(colours.mean(dim=0).expand_as(colours))

    def _compute_mean_psnr(self, pixels: torch.Tensor) -> float | None:
        space = self._model.scene.colour_space
        groups = (each.cpu().split(self._group_sizes) for each in (pixels, self._batch.colours))
        pairs = (
            ImagePair.from_pixels(rendered, target, space, self._target_space)
            for rendered, target in zip(*groups, strict=True)
        )
        scores = [score for pair in pairs if (score := pair.compute_psnr()) is not None]
        return fmean(scores) if scores else None

    def _draw(self, batch: Batch, pixels: torch.Tensor, span: slice) -> Slices[None]:
        model, part = self._model, batch[span]
        if part.lights is not None and isinstance(model, Relightable):
            pixels[span] = yield from model.render_photos(part.cones, part.lights)
        else:
            pixels[span] = yield from model.render(part.cones, "colour")
