"""NeRF (Mildenhall et al., 2020): points along rays, through a coarse and a fine network."""

import torch
from torch import Tensor

from engine.geometry.cones import Cones
from engine.geometry.frustums import Moments
from engine.models.nerf_settings import NerfSettings
from engine.models.two_pass import Layout, Samples, TwoPassModel
from engine.scene import Scene
from engine.volume.encodings import encode
from engine.volume.sampling import invert_cdf, quantiles

_DEGREES = 10
_ENDLESS = 1e10
LEAST_MASS = 1e-5  # keeps every bin in the draw


class Nerf(TwoPassModel):
    def __init__(self, settings: NerfSettings, scene: Scene, device: torch.device) -> None:
        layout = Layout(
            networks=2,
            degrees=_DEGREES,
            position_values=3 + 6 * _DEGREES,
            coarse_knots=settings.coarse_samples,
            new_knots=settings.fine_samples,
            evaluations=2 * settings.coarse_samples + settings.fine_samples,
            coarse_loss=1.0,
        )
        super().__init__(settings, layout, scene, device)
        # The paper's last sample stands for all beyond it. Nothing lies beyond a cut-out's box.
        self._endless = settings.bounds == "fixed" or not scene.has_alpha

    def samples(self, cones: Cones, knots: Tensor) -> Samples:
        last = knots[:, -1:]
        rest = torch.full_like(last, _ENDLESS) if self._endless else cones.far[:, None] - last
        intervals = torch.cat([knots.diff(dim=-1), rest.clamp_min(0)], dim=-1)
        no_size = torch.zeros_like(knots)
        return Samples(Moments(knots, no_size, no_size), knots, intervals)

    def resample(self, knots: Tensor, weights: Tensor, noise: Tensor | None) -> Tensor:
        midpoints = (knots[:, 1:] + knots[:, :-1]) / 2
        shares = quantiles(knots, self.layout.new_knots, noise, stratified=False)
        new = invert_cdf(midpoints, weights[:, 1:-1] + LEAST_MASS, shares)
        return torch.cat([knots, new], dim=-1).sort(dim=-1).values

    def encode(self, points: Tensor, variances: Tensor) -> Tensor:
        return encode(points, _DEGREES)
