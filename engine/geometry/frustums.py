"""Gaussians that stand for slices of a cone (mip-NeRF, section 3.1)."""

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from engine.geometry.cones import Cones


@dataclass(frozen=True, slots=True)
class Moments:
    """Gaussians in their cones' own frames."""

    mean: Float[Tensor, "rays samples"]  # of t
    along: Float[Tensor, "rays samples"]  # variance of t
    across: Float[Tensor, "rays samples"]  # variance along any one axis square to the cone's


def frustum_moments(
    edges: Float[Tensor, "rays samples+1"], radii: Float[Tensor, " rays"]
) -> Moments:
    """The moments of the solid between each pair of edges (eq. 7)."""
    # In the middle and the half length. Differences of the edges' powers would cancel.
    middle, half = (edges[:, 1:] + edges[:, :-1]) / 2, edges.diff(dim=-1) / 2
    m2, h2 = middle**2, half**2
    share = h2 / (3 * m2 + h2).clamp_min(1e-30)  # the clamp is for an empty slice at the apex
    return Moments(
        mean=middle + 2 * middle * share,
        along=h2 / 3 - 4 / 15 * share**2 * (12 * m2 - h2),
        across=radii[:, None] ** 2 * (m2 / 4 + 5 / 12 * h2 - 4 / 15 * h2 * share),
    )


def cylinder_moments(
    edges: Float[Tensor, "rays samples+1"], radii: Float[Tensor, " rays"]
) -> Moments:
    """The same for cylinders, which cones become in normalised device coordinates."""
    middle = (edges[:, 1:] + edges[:, :-1]) / 2
    return Moments(
        middle, edges.diff(dim=-1) ** 2 / 12, (radii[:, None] ** 2 / 4).expand_as(middle)
    )


def points_at(cones: Cones, t: Float[Tensor, "rays samples"]) -> Float[Tensor, "rays samples 3"]:
    return cones.origins[:, None] + t[..., None] * cones.directions[:, None]


def world_variances(cones: Cones, moments: Moments) -> Float[Tensor, "rays samples 3"]:
    """The diagonal of each Gaussian's covariance in the world (eq. 16)."""
    squares = cones.directions[:, None] ** 2
    sideways = 1 - squares / squares.sum(dim=-1, keepdim=True)
    return moments.along[..., None] * squares + moments.across[..., None] * sideways
