"""mip-NeRF (Barron et al., 2021): slices of cones as Gaussians, through one network twice."""

from dataclasses import replace

import torch
from torch import Tensor

from engine.geometry.cones import Cones
from engine.geometry.frustums import cylinder_moments, frustum_moments
from engine.models.nerf import LEAST_MASS
from engine.models.nerf_settings import MipNerfSettings
from engine.models.two_pass import Layout, Samples, TwoPassModel
from engine.scene import Scene
from engine.volume.encodings import encode_gaussians
from engine.volume.sampling import blurpool, invert_cdf, quantiles

_DEGREES = 16
_PADDING = 0.01
_COARSE_LOSS = 0.1


class MipNerf(TwoPassModel):
    def __init__(self, settings: MipNerfSettings, scene: Scene, device: torch.device) -> None:
        coarse, fine, two = settings.coarse_samples, settings.fine_samples, settings.two_mlps
        layout = Layout(
            networks=2 if two else 1,
            degrees=_DEGREES,
            position_values=6 * _DEGREES,
            coarse_knots=coarse + 1,
            new_knots=fine if two else fine + 1,
            evaluations=2 * coarse + fine if two else coarse + fine,
            coarse_loss=1.0 if two else _COARSE_LOSS,
        )
        super().__init__(settings, layout, scene, device)
        self._ipe, self._two_mlps = settings.ipe, two

    def samples(self, cones: Cones, knots: Tensor) -> Samples:
        moments = (cylinder_moments if self.ndc else frustum_moments)(knots, cones.radii)
        if not self._ipe:
            no_size = torch.zeros_like(moments.mean)
            moments = replace(moments, along=no_size, across=no_size)
        return Samples(moments, (knots[:, 1:] + knots[:, :-1]) / 2, knots.diff(dim=-1))

    def resample(self, knots: Tensor, weights: Tensor, noise: Tensor | None) -> Tensor:
        shares = quantiles(knots, self.layout.new_knots, noise, stratified=not self._two_mlps)
        if self._two_mlps:
            new = invert_cdf(knots, weights + LEAST_MASS, shares)
            return torch.cat([knots, new], dim=-1).sort(dim=-1).values
        return invert_cdf(knots, blurpool(weights) + _PADDING, shares)

    def encode(self, points: Tensor, variances: Tensor) -> Tensor:
        return encode_gaussians(points, variances, _DEGREES)
