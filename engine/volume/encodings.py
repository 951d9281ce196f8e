"""Positional encodings: all the sines, then all the cosines, each by degree and then by axis."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

# Far below float32's precision, yet far above the subnormals that slow a processor to a crawl.
_LEAST_GAIN, _DEEPEST = 1e-15, -40.0


def encode(points: Float[Tensor, "*size 3"], degrees: int) -> Float[Tensor, "*size 3+6*degrees"]:
    """The points themselves, then their sines and cosines (NeRF, eq. 4, without its pi)."""
    angles = _by_degree(points, degrees, 2.0)
    return torch.cat([points, angles.sin(), angles.cos()], dim=-1)


def encode_gaussians(
    means: Float[Tensor, "*size 3"], variances: Float[Tensor, "*size 3"], degrees: int
) -> Float[Tensor, "*size 6*degrees"]:
    """The expected sines and cosines over each Gaussian (mip-NeRF, eq. 14)."""
    gains = damping(variances, degrees)
    # The sine of a huge angle is slow, and those are mostly damped away.
    angles = _by_degree(means, degrees, 2.0) * gains.sign()
    return torch.cat([angles.sin() * gains, angles.cos() * gains], dim=-1)


def damping(variances: Float[Tensor, "*size 3"], degrees: int) -> Float[Tensor, "*size 3*degrees"]:
    """What is left of each frequency after averaging over a Gaussian."""
    gains = _by_degree(-0.5 * variances, degrees, 4.0).clamp_min(_DEEPEST).exp()
    return F.threshold(gains, _LEAST_GAIN, 0.0)


def _by_degree(values: Tensor, degrees: int, base: float) -> Tensor:
    factors = base ** torch.arange(degrees, dtype=values.dtype, device=values.device)
    return (values[..., None, :] * factors[:, None]).flatten(-2)
