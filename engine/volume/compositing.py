"""From densities along rays to pixels."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

# Light this faint adds nothing, and its gradients would be subnormal, which is slow.
_DARKEST, _DEEPEST = 1e-12, 30.0


def ray_weights(
    density: Float[Tensor, "rays samples"],
    intervals: Float[Tensor, "rays samples"],
    directions: Float[Tensor, "rays 3"],
) -> Float[Tensor, "rays samples"]:
    """The chance that a ray stops at each sample, which covers an interval of t (NeRF, eq. 3)."""
    thickness = (density * intervals * directions.norm(dim=-1, keepdim=True)).clamp_max(_DEEPEST)
    # Shift rather than subtract: an opaque sample would swallow the sum before it.
    before = F.pad(thickness[:, :-1], (1, 0)).cumsum(dim=-1)
    return F.threshold(torch.exp(-before), _DARKEST, 0.0) * -torch.expm1(-thickness)


def composite(
    weights: Float[Tensor, "rays samples"], values: Float[Tensor, "rays samples 3"]
) -> Float[Tensor, "rays 4"]:
    """Premultiplied values, and alpha."""
    total = (weights[..., None] * values).sum(dim=1)
    return torch.cat([total, weights.sum(dim=1, keepdim=True)], dim=-1)


def onward_visibility(
    thickness: Float[Tensor, "rays samples"], t: Float[Tensor, "rays samples"]
) -> tuple[Float[Tensor, "rays samples"], Float[Tensor, "rays samples"]]:
    """From each sample on: the share of light that escapes, and the sum of weight x distance."""
    passing = torch.exp(-thickness.clamp_max(_DEEPEST))
    seen, depth = [torch.ones_like(t[:, 0])], [torch.zeros_like(t[:, 0])]
    # From the far end: sums from the near one would vanish behind the first solid.
    for index in range(t.shape[1] - 1, 0, -1):
        seen.append(F.threshold(seen[-1] * passing[:, index], _DARKEST, 0.0))
        gap = t[:, index] - t[:, index - 1]
        depth.append(passing[:, index] * depth[-1] + (1 - seen[-1]) * gap)
    return torch.stack(seen[::-1], dim=1), torch.stack(depth[::-1], dim=1)
