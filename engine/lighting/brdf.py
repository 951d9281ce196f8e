"""The material: GGX gloss with Schlick's Fresnel term, over a Lambertian base."""

import math
from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

LEAST_ROUGHNESS = 0.05
_HEAD_ON = 0.04  # the share that gloss reflects at normal incidence


@dataclass(frozen=True, slots=True)
class Cosines:
    light: Float[Tensor, "points beams"]  # of the normal with the direction to the light
    view: Float[Tensor, "points 1"]  # of the normal with the direction to the viewer
    between: Float[Tensor, "points beams"]  # of those two directions


def lobes(
    cosines: Cosines, roughness: Float[Tensor, "points 1"]
) -> tuple[Float[Tensor, "points beams"], Float[Tensor, "points beams"]]:
    """The BRDF times the light's cosine is `albedo * first + second`."""
    lit, viewed = cosines.light.relu(), cosines.view.clamp_min(1e-4)
    alpha = roughness.square()
    alpha2, k = alpha.square(), alpha / 2
    # The half vector is never formed: the two directions sum to a length of root(2 + 2 between).
    half_turn = (0.5 + 0.5 * cosines.between).clamp_min(1e-8)  # its squared cosine with either
    upright = ((cosines.light + cosines.view).square() / half_turn).clamp_max(4)  # 4 (n.h)^2
    glance = 1 - half_turn.sqrt()
    fresnel = glance.square().square() * glance * (1 - _HEAD_ON) + _HEAD_ON
    spread = (upright * ((alpha2 - 1) / 4) + 1).square() * (lit * (1 - k) + k)
    mirrored = lit * fresnel
    glossy = mirrored * (alpha2 / (4 * math.pi * (viewed * (1 - k) + k))) / spread
    return (lit - mirrored) / math.pi, glossy


def reflectance(albedo: Tensor, specular: Tensor | float = 1.0) -> Tensor:
    """About the share of light from all around that a surface sends on."""
    return albedo * (1 - _HEAD_ON) + _HEAD_ON * specular


def material(raw: Float[Tensor, "*size 4"]) -> tuple[Tensor, Tensor]:
    """A network's outputs as albedo and roughness."""
    values = raw.sigmoid()
    return values[..., :3], LEAST_ROUGHNESS + (1 - LEAST_ROUGHNESS) * values[..., 3]
