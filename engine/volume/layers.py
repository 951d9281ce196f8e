"""The one or two surfaces that a cone stops at.

A cone that an edge cuts in two has its mean depth in mid-air, and a mean normal that neither
surface has. So what lies before that depth and what lies behind it are shaded apart.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.volume.density import Picks, Trace

_APART = 1.5  # the mean gap between two of a cone's samples, in thicknesses of a surface


@dataclass(frozen=True, slots=True)
class Layers:
    cones: Int[Tensor, " layers"]  # the index of each one's cone
    picks: Picks
    depths: Float[Tensor, " layers"]
    weights: Float[Tensor, " layers"]  # a cone's sum to its opacity


def layers_of(trace: Trace, thickness: Float[Tensor, " rays"]) -> Layers:
    """`thickness` is that of a surface, in t. Weights and shares are differentiable."""
    picks, opacity, depth = trace.picks, trace.opacity, trace.depth.detach()
    deep = (trace.distortion > _APART * thickness * opacity.square()) & (picks.counts > 1)
    (single,), (double,) = (
        mask.nonzero(as_tuple=True) for mask in ((picks.counts > 0) & ~deep, deep)
    )
    cones = torch.cat([single, double, double])
    own, count = picks[cones], len(single)
    t, shares = own.t[count:], own.shares[count:]
    used = torch.arange(t.shape[1], device=t.device) < own.counts[count:, None]
    t = t.where(used, 0)
    # The first pick is always in front, and the last behind.
    middle = depth[cones[count:], None].clamp_max(t.amax(dim=1, keepdim=True)).maximum(t[:, 1:2])
    is_back = torch.arange(len(t), device=t.device)[:, None] >= len(double)
    shares = shares.where(used & ((t >= middle) == is_back), 0)
    totals = shares.sum(dim=1)
    shares = shares / totals[:, None].clamp_min(1e-12)
    return Layers(
        cones,
        Picks(own.counts, own.t, torch.cat([own.shares[:count], shares])),
        torch.cat([depth[single], (shares.detach() * t).sum(dim=1)]),
        opacity[cones] * torch.cat([torch.ones_like(depth[single]), totals]),
    )
