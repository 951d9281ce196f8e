"""Where to sample along rays. `noise` is uniform from 0 to 1 in training, and None otherwise."""

import torch
from jaxtyping import Float
from torch import Tensor


def spaced(
    near: Float[Tensor, " rays"],
    far: Float[Tensor, " rays"],
    count: int,
    noise: Float[Tensor, "rays count"] | None = None,
) -> Float[Tensor, "rays count"]:
    """Evenly from near to far, each jittered between the midpoints to its neighbours."""
    places = torch.arange(count, dtype=near.dtype, device=near.device)
    if noise is not None:
        places = torch.lerp((places - 0.5).clamp_min(0), (places + 0.5).clamp_max(count - 1), noise)
    return near[:, None] + (far - near)[:, None] * (places / (count - 1))


def quantiles(
    like: Float[Tensor, "rays _"],
    count: int,
    noise: Float[Tensor, "rays count"] | None,
    stratified: bool,
) -> Float[Tensor, "rays count"]:
    """Values from 0 to 1: evenly spaced with no noise; else random, perhaps one to a stratum."""
    places = torch.arange(count, dtype=like.dtype, device=like.device)
    if noise is None:
        return (places / (count - 1)).expand(len(like), count)
    return (places + noise) / count if stratified else noise


def blurpool(weights: Float[Tensor, "rays bins"]) -> Float[Tensor, "rays bins"]:
    """A smooth upper envelope, so that thin things are not missed (mip-NeRF, eq. 18)."""
    padded = torch.cat([weights[:, :1], weights, weights[:, -1:]], dim=-1)
    peaks = torch.maximum(padded[:, :-1], padded[:, 1:])
    return (peaks[:, :-1] + peaks[:, 1:]) / 2


@torch.no_grad()
def invert_cdf(
    edges: Float[Tensor, "rays bins+1"],
    masses: Float[Tensor, "rays bins"],
    shares: Float[Tensor, "rays count"],
) -> Float[Tensor, "rays count"]:
    """Where a piecewise-constant density, not all zero, reaches these shares of its mass."""
    sums = masses.cumsum(dim=-1)
    cdf = torch.cat([torch.zeros_like(sums[:, :1]), sums / sums[:, -1:]], dim=-1)
    above = torch.searchsorted(cdf, shares.contiguous(), right=True).clamp_max(masses.shape[1])
    start, end = cdf.gather(1, above - 1), cdf.gather(1, above)
    # A bin's mass may round to nothing.
    within = ((shares - start) / (end - start).clamp_min(1e-30)).clamp(0, 1)
    return torch.lerp(edges.gather(1, above - 1), edges.gather(1, above), within)
